"""Reading and writing at indices and under masks."""

from collections.abc import Sequence
from typing import Any

from refflow.core import dtypes
from refflow.core.dtypes import DType
from refflow.core.errors import require
from refflow.core.value import Value
from refflow.eager.base import Tensor, call, in_place, leader
from refflow.eager.base.inspection import on_host
from refflow.eager.base.promotion import as_number, as_operand, promoted
from refflow.eager.base.sizes import as_axis, as_ints
from refflow.eager.functions.indexing import refuse_in_graph
from refflow.ops import logic
from refflow.ops._shapes import replaced
from refflow.ops.index import indexing, scattering, selection
from refflow.ops.shape import shaping, slicing
from refflow.ops.shape.shaping import as_dtype
from refflow.runtime.views import Pick

__all__ = [
    "argwhere", "batch_gather", "bincount", "gather", "gather_nd", "index_add", "index_add_",
    "index_select", "masked_fill", "masked_fill_", "masked_select", "nms", "nonzero", "scatter",
    "scatter_add", "scatter_nd", "tensor_scatter_nd_update", "unique", "where",
]  # fmt: skip


def _dimensional(x: Value) -> Value:
    return x if x.ndim else shaping.reshape(x, shape=(1,))


def _shaped_as(result: Value, like: Tensor) -> Value:
    return result if like.ndim else shaping.reshape(result, shape=())


def _mask(mask: Tensor) -> Value:
    return as_dtype(mask.value, dtypes.bool_)


def gather(input: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    """On the other dimensions, the index may be smaller than the input."""
    require(not sparse_grad, "gather: sparse gradients are not built")
    x, positions = _dimensional(input.value), _dimensional(index.value)
    axis = as_axis(dim, x.ndim)
    require(x.ndim == positions.ndim, "gather: the index and the input differ in dimensions")
    sizes = replaced(positions.shape, axis, x.shape[axis])
    if sizes != x.shape:
        x = slicing.slice_(x, starts=(0,) * x.ndim, sizes=sizes, steps=(1,) * x.ndim)
    result = indexing.gather_along(x, positions, axis=axis)
    return leader(input, index).wrap(_shaped_as(result, index))


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    require(index.ndim <= 1, "index_select(): Index is supposed to be a vector")
    pick = Pick(as_axis(dim, input.ndim), 1, _dimensional(index.value))
    return leader(input, index).wrap(_shaped_as(pick.read(_dimensional(input.value)), input))


def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any = 1) -> Tensor:
    require(index.ndim <= 1, "index_add(): Index is supposed to be a vector")
    addend = source if as_number(alpha) == 1 else (source * alpha).to(source.dtype)
    operands = (_dimensional(x.value) for x in (input, index, addend))
    result = scattering.index_add(*operands, axis=as_axis(dim, input.ndim))
    return leader(input, index, source).wrap(_shaped_as(result, input))


def scatter(
    input: Tensor, dim: int, index: Tensor, src: Any, *, reduce: str | None = None
) -> Tensor:
    updates = src.value if isinstance(src, Tensor) else as_operand(src, input.dtype)
    x, positions = _dimensional(input.value), _dimensional(index.value)
    axis = as_axis(dim, x.ndim)
    result = scattering.scatter_along(x, positions, updates, axis=axis, reduce=reduce or "none")
    return leader(input, index, src).wrap(_shaped_as(result, input))


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Any) -> Tensor:
    return scatter(input, dim, index, src, reduce="add")


def masked_fill(input: Tensor, mask: Tensor, value: Any) -> Tensor:
    fill = as_operand(value, input.dtype)
    return leader(input, mask, value).wrap(logic.where(_mask(mask), fill, input.value))


index_add_ = in_place(index_add)
masked_fill_ = in_place(masked_fill)


def gather_nd(input: Tensor, index: Tensor) -> Tensor:
    return call(scattering.gather_nd, input, index)


def batch_gather(input: Tensor, indices: Tensor) -> Tensor:
    return call(scattering.batch_gather, input, indices)


def scatter_nd(index: Tensor, update: Tensor, shape: Sequence[int]) -> Tensor:
    return call(scattering.scatter_nd, update, index, shape=as_ints(shape))


def tensor_scatter_nd_update(tensor: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return call(scattering.scatter_nd_update, tensor, indices, updates)


def where(condition: Tensor, x: Any = None, y: Any = None) -> Any:
    """As in OneFlow, the method is that of the condition."""
    if x is None and y is None:
        return nonzero(condition, as_tuple=True)
    return leader(condition, x, y).wrap(logic.where(_mask(condition), *promoted(x, y)))


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    refuse_in_graph("masked_select")
    return leader(input, mask).wrap(selection.masked_select(input.value, _mask(mask)))


def argwhere(input: Tensor, dtype: DType = dtypes.int32) -> Tensor:
    refuse_in_graph("argwhere")
    return input.wrap(as_dtype(selection.argwhere(input.value), dtype))


def nonzero(input: Tensor, as_tuple: bool = False) -> Any:
    if as_tuple:
        return argwhere(input if input.ndim else input.reshape(1), dtypes.int64).unbind(1)
    return argwhere(input, dtypes.int64)


def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dtype: DType = dtypes.int32,
) -> Any:
    refuse_in_graph("unique")
    values, inverse, counts = call(selection.unique, input.detach(), ascending=sorted)
    extras = [inverse] * return_inverse + [counts] * return_counts
    return (values, *(x.to(dtype) for x in extras)) if extras else values


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int | None = None) -> Tensor:
    require(input.ndim == 1, "bincount only supports 1-d non-negative integral inputs")
    require(not minlength or minlength > 0, "bincount: minlength should be >= 0")
    size = max(int(on_host(input).max(initial=-1)) + 1, minlength or 0)
    return call(selection.bincount, input, weights, size=size)


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    return call(selection.nms, boxes.detach(), scores.detach(), threshold=iou_threshold)


class SelectingMethods:
    gather = gather
    index_select = index_select
    index_add = index_add
    scatter = scatter
    scatter_add = scatter_add
    masked_fill = masked_fill
    where = where
    masked_select = masked_select
    argwhere = argwhere
    nonzero = nonzero
    unique = unique
    bincount = bincount
    nms = nms
    index_add_ = index_add_
    masked_fill_ = masked_fill_
    scatter_ = in_place(scatter)
    scatter_add_ = in_place(scatter_add)
