"""Sums, extremes, moments and scans over dimensions."""

from collections.abc import Callable
from typing import Any

from refflow.core.dtypes import DType
from refflow.core.errors import require
from refflow.core.op import Op
from refflow.core.value import Value
from refflow.eager.functions.joining import stack
from refflow.eager.functions.viewing import broadcast_tensors
from refflow.eager.tensors import Tensor, method
from refflow.eager.tensors.promotion import floating, summing
from refflow.eager.tensors.sizes import as_axis, as_ints
from refflow.ops import reductions
from refflow.ops.nn import softmax
from refflow.ops.reductions import scans, statistics
from refflow.ops.shape import shaping
from refflow.ops.shape.shaping import as_dtype

DTypeRule = Callable[[DType], DType]


def axes_of(dim: Any, ndim: int) -> tuple[int, ...] | None:
    """None stands for all axes, as do an empty list and the one axis of a 0-d tensor."""
    if dim is None:
        return None
    axes = tuple([as_axis(axis, ndim) for axis in as_ints(dim)])
    return axes if axes and ndim else None


def _unchanged(dtype: DType) -> DType:
    return dtype


def _only_floating(dtype: DType) -> DType:
    require(dtype.is_floating_point, f"expected a floating dtype, not {dtype}")
    return dtype


def _reduction(op: Op[Value], name: str, rule: DTypeRule = _unchanged) -> Callable[..., Tensor]:
    # The gradient of a sum keeps its input only to be split alike.
    is_linear = op in (reductions.reduce_sum, reductions.reduce_mean)

    def function(
        input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: DType | None = None
    ) -> Tensor:
        value = input.value.unwatched() if is_linear else input.value
        value = as_dtype(value, dtype or rule(value.type.dtype))
        return input.wrap(op(value, axes=axes_of(dim, value.ndim), keepdims=bool(keepdim)))

    function.__name__, function.__doc__ = name, op.definition
    return method(name)(function)


sum = _reduction(reductions.reduce_sum, "sum", summing)
nansum = _reduction(reductions.nansum, "nansum", summing)
prod = _reduction(scans.reduce_prod, "prod", lambda x: x if x.kind != "bool" else summing(x))
mean = _reduction(reductions.reduce_mean, "mean", _only_floating)
amax = _reduction(reductions.reduce_max, "amax")
amin = _reduction(reductions.reduce_min, "amin")
all = _reduction(reductions.reduce_all, "all")
any = _reduction(reductions.reduce_any, "any")
logsumexp = _reduction(softmax.logsumexp, "logsumexp", floating)


def _spread(op: Op[Value], name: str) -> Callable[..., Tensor]:
    def function(
        input: Tensor, dim: Any = None, unbiased: bool | None = True, keepdim: bool | None = False
    ) -> Tensor:
        if isinstance(dim, bool):
            dim, unbiased = None, dim
        _only_floating(input.dtype)
        options = {"correction": int(unbiased is not False), "keepdims": bool(keepdim)}
        return input.wrap(op(input.value, axes=axes_of(dim, input.ndim), **options))

    return method(name)(function)


var = _spread(statistics.variance, "var")
std = _spread(statistics.std, "std")


def _scan(op: Op[Value]) -> Callable[..., Tensor]:
    def function(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
        value, axis = as_dtype(input.value, dtype or summing(input.dtype)), as_axis(dim, input.ndim)
        return input.wrap(op(value, axis=axis) if input.ndim else shaping.identity(value))

    return method(op.name)(function)


cumsum = _scan(scans.cumsum)
cumprod = _scan(scans.cumprod)


@method()
def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    return logsumexp(stack(broadcast_tensors(input, other)), 0)
