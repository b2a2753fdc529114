"""Mixed precision: products in half precision, and what is sensitive to rounding in float32."""

import functools
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from refflow.core import dtypes
from refflow.core.context import context, using
from refflow.core.dtypes import DType
from refflow.core.op import Op
from refflow.core.value import Value
from refflow.ops.shape.shaping import as_dtype

_HALF_FAMILIES = {"convolution"}
_HALF_OPS = {"matmul", "linear", "bias_add", "prelu"}
_FULL_FAMILIES = {"losses", "softmax", "normalization", "norms", "reductions", "powers", "scans"}
_FULL_OPS = {"exp", "expm1", "log", "log1p"}


@dataclass(frozen=True)
class _Casting:
    half: DType

    def __call__(self, op: Op[Any], inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """Gradients follow the casts of the forward pass."""
        found = [x.dtype for x in inputs if _is_eligible(x)]
        if context.phase != "forward" or not found:
            return inputs
        if op.family in _HALF_FAMILIES or op.name in _HALF_OPS:
            dtype = self.half
        elif op.family in _FULL_FAMILIES or op.name in _FULL_OPS:
            dtype = dtypes.float32
        else:
            dtype = functools.reduce(dtypes.promote, found)
        return tuple(as_dtype(x, dtype) if _is_eligible(x) else x for x in inputs)

    def run(self, op: Op[Any], inputs: tuple[Any, ...], attrs: dict[str, Any]) -> Any:
        return op(*self(op, inputs), **attrs)


def _is_eligible(operand: object) -> bool:
    is_tensor = isinstance(operand, Value) and not operand.is_literal
    return is_tensor and getattr(operand, "dtype", None) in dtypes.FLOATS[:-1]


def half_dtype() -> DType | None:
    return context.casting.half if isinstance(context.casting, _Casting) else None


def casting_to(dtype: DType | None) -> AbstractContextManager[None]:
    if dtype is not None and not dtype.is_half:
        raise ValueError(f"mixed precision uses float16 or bfloat16, not {dtype}")
    return using(casting=dtype and _Casting(dtype))
