"""Mixed precision: products in half precision, and what is sensitive to rounding in float32."""

import functools
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

from refflow.core import dtypes
from refflow.core.dtypes import DType
from refflow.core.op import Attrs, Op
from refflow.core.origin import origin
from refflow.core.value import Value
from refflow.ops.shaping import as_dtype
from refflow.runtime.dispatch import apply

_HALF_FAMILIES = {"convolution"}
_HALF_OPS = {"matmul", "linear", "bias_add", "prelu"}
_FULL_FAMILIES = {"losses", "softmax", "normalization", "norms", "reductions", "powers", "scans"}
_FULL_OPS = {"exp", "expm1", "log", "log1p"}

half_dtype: ContextVar[DType | None] = ContextVar("half_dtype", default=None)


def is_autocast_enabled() -> bool:
    return half_dtype.get() is not None


def _is_eligible(operand: object) -> bool:
    is_tensor = isinstance(operand, Value) and not operand.is_literal
    return is_tensor and getattr(operand, "dtype", None) in dtypes.FLOATS[:-1]


def _dispatch(op: Op[Any], inputs: tuple[Any, ...], attrs: Attrs) -> Any:
    """Gradients follow the casts of the forward pass, and so do the ops inside a composite."""
    half = half_dtype.get()
    found = [x.dtype for x in inputs if _is_eligible(x)]
    if half is None or origin.phase != "forward" or not found:
        return apply(op, inputs, attrs)
    if op.family in _HALF_FAMILIES or op.name in _HALF_OPS:
        dtype = half
    elif op.family in _FULL_FAMILIES or op.name in _FULL_OPS:
        dtype = dtypes.float32
    else:
        dtype = functools.reduce(dtypes.promote, found)
    with casting_to(None):
        return apply(op, tuple(as_dtype(x, dtype) if _is_eligible(x) else x for x in inputs), attrs)


@contextmanager
def casting_to(dtype: DType | None) -> Iterator[None]:
    if dtype is not None and not dtype.is_half:
        raise ValueError(f"mixed precision uses float16 or bfloat16, not {dtype}")
    token, previous = half_dtype.set(dtype), Op.dispatch
    Op.dispatch = apply if dtype is None else _dispatch
    try:
        yield
    finally:
        Op.dispatch = previous
        half_dtype.reset(token)


def autocast(
    device_type: str,
    dtype: DType | None = None,
    enabled: bool = True,
    cache_enabled: bool | None = None,
) -> AbstractContextManager[None]:
    """A context, or a decorator."""
    if device_type not in ("cuda", "cpu"):
        raise RuntimeError(f"autocast's device_type is 'cuda' or 'cpu', not {device_type!r}")
    if enabled and device_type == "cpu":
        warnings.warn("as in OneFlow, autocast('cpu') changes nothing", stacklevel=2)
    return casting_to((dtype or dtypes.float16) if enabled and device_type == "cuda" else None)
