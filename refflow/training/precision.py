"""Mixed precision: on a GPU, each op takes its inputs in the precision that it declares."""

import functools
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from refflow.core import dtypes
from refflow.core.context import context, using
from refflow.core.dtypes import DType
from refflow.core.op import Attrs, Composite, Op, as_tuple
from refflow.core.traits import FOLLOWS, HALF, Role
from refflow.core.value import Value, literal
from refflow.ops.shape.shaping import as_dtype

_CASTABLE = dtypes.float16, dtypes.bfloat16, dtypes.float32


@dataclass(frozen=True)
class _Casting:
    half: DType

    def run(self, op: Op[Any], inputs: tuple[Any, ...], attrs: Attrs) -> Any:
        """Gradients are left alone, since they follow the casts of the forward pass."""
        if context.phase != "forward" or not any(map(_is_on_gpu, inputs)):
            return op(*inputs, **attrs)
        result = op(*self._cast(op, inputs), **attrs)
        for y in as_tuple(result):
            y.is_on_gpu = True
        return result

    def _cast(self, op: Op[Any], inputs: tuple[Any, ...]) -> list[Any]:
        floats = {
            at: x
            for at, x in enumerate(inputs)
            if isinstance(x, Value) and x.dtype in _CASTABLE and op.role(at) is not Role.LIKE
        }
        parameters = [at for at in floats if op.role(at) is Role.PARAMETER]
        leading = [x.dtype for at, x in floats.items() if not (x.is_literal or at in parameters)]
        if not leading:
            return list(inputs)
        if op.precision is FOLLOWS:
            dtype = functools.reduce(dtypes.promote, leading)
            if dtype.is_half and isinstance(op, Composite) and op.widens:
                floats = {at: x for at, x in floats.items() if at not in parameters}
        else:
            dtype = self.half if op.precision is HALF else dtypes.float32
        return [_as(x, dtype) if at in floats else x for at, x in enumerate(inputs)]


def _is_on_gpu(x: object) -> bool:
    """A local value is marked by the tensor that it is read from, or by the op that made it."""
    if not isinstance(x, Value):
        return False
    return x.is_on_gpu if x.layout is None else x.layout.placement.device != "cpu"


def _as(x: Value, dtype: DType) -> Value:
    return literal(x.number, dtype) if x.is_literal else as_dtype(x, dtype)


def half_dtype() -> DType | None:
    return context.casting.half if isinstance(context.casting, _Casting) else None


def casting_to(dtype: DType | None) -> AbstractContextManager[None]:
    if dtype is not None and not dtype.is_half:
        raise ValueError(f"mixed precision uses float16 or bfloat16, not {dtype}")
    return using(casting=dtype and _Casting(dtype))
