"""A narrow dtype has so few values that a pointwise op's results for all of them are a table."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from refflow.core.dtypes import Array, DType, bfloat16, float32, named, of_array, uint8
from refflow.core.errors import OpError
from refflow.core.op import Attrs, Composite, Op
from refflow.core.traits import Role
from refflow.core.value import TensorType, Value
from refflow.engines.host import NumpyEngine
from refflow.engines.large import LARGE
from refflow.engines.loops.loop import Link, Loop
from refflow.ops.quantized.float8 import from_float8, to_float8


def _rounded_to_odd(bits: Any) -> Any:
    """The upper half of the bits then lies on the same side of every tie between float8s."""
    return (bits | ((bits & 0xFFFF) + 0xFFFF)) >> 16


def _as_they_are(bits: Any) -> Any:
    return bits


_KEYS: dict[tuple[Op[Any], DType], tuple[DType, Callable[[Any], Any]]] = {
    (to_float8, float32): (bfloat16, _rounded_to_odd),
    (from_float8, uint8): (uint8, _as_they_are),
}
"""What is looked up besides half precision: the dtype of the keys, and how bits become one."""


def has_table(op: Composite[Any], inputs: Sequence[Value]) -> bool:
    if not op.is_pointwise or len(inputs) != 1 or op.role(0) is Role.LIKE:
        return False
    return (inputs[0].dtype.is_half or (op, inputs[0].dtype) in _KEYS) and (inputs[0].size >= LARGE)


def looked_up(op: Composite[Any], x: Value, attrs: Attrs, engine: NumpyEngine) -> Value | None:
    """The bits that the formula gives, for an op that `has_table`."""
    if (loop := _loop(op, x.type, tuple(attrs.items()), repr(attrs), engine)) is None:
        return None
    (found,) = loop([x.array.view(f"u{x.dtype.bytes}")])
    return Value(found, TensorType(x.shape, of_array(found)))


@lru_cache(maxsize=128)
def _loop(
    op: Composite[Any], type: TensorType, attrs: Any, spelling: str, engine: NumpyEngine
) -> Loop | None:
    """The spelling of the attributes tells 0.0 from -0.0."""
    dtype, keyed = _KEYS.get((op, type.dtype), (type.dtype, _as_they_are))
    if (table := _table(op, dtype, attrs, spelling, engine)) is None:
        return None
    link = Link(lambda bits: keyed(bits).look_up(table), (0,), of_array(table()))
    unsigned = TensorType(type.shape, named(f"uint{8 * type.dtype.bytes}"))
    return Loop(type.shape, [unsigned], [link], [1], engine.compiler)


@lru_cache(maxsize=32)
def _table(
    op: Composite[Any], dtype: DType, attrs: Any, spelling: str, engine: NumpyEngine
) -> Callable[[], Array] | None:
    every = np.arange(256**dtype.bytes).astype(f"u{dtype.bytes}").view(dtype.numpy)
    try:
        found = engine.decompose(op, [Value(every, TensorType(every.shape, dtype))], dict(attrs))
    except OpError:  # it refuses some values, which the tensor may not have
        return None
    return None if isinstance(found, tuple) else lambda: found.array
