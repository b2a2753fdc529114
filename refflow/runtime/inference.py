"""The types of an op's results, without running it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from refflow.core.context import using
from refflow.core.errors import OpError
from refflow.core.op import Attrs, Op, Primitive, as_tuple
from refflow.core.value import TensorType, Value
from refflow.engines.shapes import SHAPES

AttrItems = tuple[tuple[str, Any], ...]

_MAX_KNOWN_TYPES = 4096


def learn_type(op: Primitive, types: tuple[TensorType, ...], attrs: Attrs, key: Any) -> TensorType:
    """Asks a primitive's type rule, and keeps the answer among its `known_types`."""
    result = op.type_rule(*types, **attrs)
    if len(op.known_types) >= _MAX_KNOWN_TYPES:
        op.known_types.clear()
    op.known_types[key] = result
    return result


class ResultTypes(tuple[TensorType, ...]):
    is_tuple: bool

    def packed(self, results: Sequence[Value]) -> Any:
        """Results of these types, as the op returns them."""
        return tuple(results) if self.is_tuple else results[0]


@lru_cache(maxsize=_MAX_KNOWN_TYPES)
def result_types(op: Op[Any], types: tuple[TensorType, ...], attrs: AttrItems) -> ResultTypes:
    with using(engine=SHAPES, tracer=None, casting=None):
        result = op(*(Value(None, type) for type in types), **dict(attrs))
    found = ResultTypes(y.type for y in as_tuple(result))
    found.is_tuple = isinstance(result, tuple)
    return found


def describe_call(error: OpError, op: Op[Any], inputs: Sequence[Value], attrs: Attrs) -> None:
    """Names the call in an error. The outermost op, which the user called, has the last word."""
    operands = [f"{op.input_name(position)} is {x!r}" for position, x in enumerate(inputs)]
    error.op = op.name
    error.operands = ", ".join(operands + [f"{name}={value}" for name, value in attrs.items()])
