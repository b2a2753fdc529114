"""Reductions, segment sums and orderings. A full reduction has the shape (1,)."""

from collections.abc import Callable, Sequence
from typing import Any

from refflow.core.dtypes import DType, int8, int32
from refflow.core.errors import require
from refflow.core.value import Value
from refflow.lazy.framework.job import is_tracing
from refflow.lazy.framework.tracing import static, traced
from refflow.ops import reductions as ops
from refflow.ops._shapes import normal_axis
from refflow.ops.index import indexing, ordering, scattering
from refflow.ops.nn import softmax
from refflow.ops.reductions import scans, statistics, vector_norms
from refflow.ops.reductions.integer_mean import integer_mean
from refflow.ops.shape.shaping import as_dtype, full, full_like

__all__ = [
    "argmax", "argsort", "elem_cnt", "in_top_k", "l2_normalize", "reduce_all", "reduce_any",
    "reduce_euclidean_norm", "reduce_logsumexp", "reduce_max", "reduce_mean", "reduce_min",
    "reduce_prod", "reduce_std", "reduce_sum", "reduce_variance", "reduced_shape_elem_cnt", "sort",
    "top_k", "two_stage_reduce_max", "two_stage_reduce_min", "unsorted_batch_segment_sum",
    "unsorted_segment_sum", "unsorted_segment_sum_like",
]  # fmt: skip

Name = str | None
Axis = int | Sequence[int] | None


def axes_of(axis: Axis) -> tuple[int, ...] | None:
    return None if axis is None else tuple(axis) if isinstance(axis, Sequence) else (int(axis),)


def _reduction(
    op: Callable[..., Value], name: str, dtype: DType | None = None, **options: bool
) -> Any:
    def reduced(x: Value, axis: Axis, keepdims: bool) -> Value:
        result = op(x, axes=axes_of(axis), keepdims=keepdims)
        return as_dtype(result, dtype or result.dtype)

    def function(*args: Any, **named: Any) -> Any:
        # OneFlow calls the first parameter by one of three names.
        first = [named.pop(key) for key in ("input_tensor", "input_blob", "x") if key in named]
        return call(*first, *args, **named)

    def call(x: Any, axis: Axis = None, keepdims: bool = False, name: Name = None) -> Any:
        is_full = axis is None or len(set(axes_of(axis) or ())) == len(x.shape)
        is_dynamic = x.is_dynamic and not is_full
        return traced(reduced, is_dynamic=is_dynamic, **options)(x, axis, keepdims)

    reduced.__name__ = function.__name__ = call.__qualname__ = name
    return function


def _mean(x: Value, axes: tuple[int, ...] | None, keepdims: bool) -> Value:
    mean = ops.reduce_mean if x.dtype.is_floating_point else integer_mean
    return mean(x, axes=axes or None, keepdims=keepdims)  # unlike to a sum, no axes are all


def _in_two_stages(op: Callable[..., Value], name: str) -> Any:
    def reduced(x: Value, **options: Any) -> Value:
        axis = x.layout.sbp[0].axis
        stages = {} if axis is None else {"split_axis": axis, "pieces": x.layout.placement.mesh[0]}
        return op(x, **options, **stages)

    return _reduction(reduced, name)


reduce_sum = _reduction(ops.reduce_sum, "reduce_sum", carries_integers=True)
reduce_mean = _reduction(_mean, "reduce_mean")
reduce_max = _reduction(ops.reduce_max, "reduce_max")
reduce_min = _reduction(ops.reduce_min, "reduce_min")
reduce_prod = _reduction(scans.reduce_prod, "reduce_prod")
reduce_any = _reduction(ops.reduce_any, "reduce_any", int8)
reduce_all = _reduction(ops.reduce_all, "reduce_all", int8)
reduce_variance = _reduction(statistics.variance, "reduce_variance")
reduce_std = _reduction(statistics.std, "reduce_std")
reduce_logsumexp = _reduction(softmax.logsumexp, "reduce_logsumexp")
reduce_euclidean_norm = _reduction(vector_norms.vector_norm, "reduce_euclidean_norm")
two_stage_reduce_max = _in_two_stages(ops.two_stage_reduce_max, "two_stage_reduce_max")
two_stage_reduce_min = _in_two_stages(ops.two_stage_reduce_min, "two_stage_reduce_min")


@static
def reduced_shape_elem_cnt(
    input_blob: Value, axis: Axis = None, dtype: DType | None = None, name: Name = None
) -> Value:
    return full((1,), ops.reduced_count(input_blob.shape, axes_of(axis)), dtype or int32)


def elem_cnt(inputs: Any, dtype: DType | None = None, name: Name = None) -> Any:
    return reduced_shape_elem_cnt(inputs, None, dtype)


@traced
def l2_normalize(
    input: Value, axis: Axis = None, epsilon: float = 1e-12, name: Name = None
) -> Value:
    return vector_norms.l2_normalize(input, axes=axes_of(axis), epsilon=epsilon)


@traced
def unsorted_segment_sum(
    data: Value, segment_ids: Value, num_segments: int, axis: int = 0, name: Name = None
) -> Value:
    axis = normal_axis(axis, data.ndim)
    return indexing.segment_sum(data, segment_ids, size=int(num_segments), axis=axis)


@traced
def unsorted_segment_sum_like(
    data: Value, segment_ids: Value, like: Value, axis: int = 0, name: Name = None
) -> Value:
    return indexing.segment_sum_like(data, segment_ids, like, axis=normal_axis(axis, like.ndim))


@traced
def unsorted_batch_segment_sum(
    data: Value, segment_ids: Value, num_segments: int, name: Name = None
) -> Value:
    return scattering.batch_segment_sum(data, segment_ids, size=int(num_segments))


@traced
def argmax(input: Value, axis: int = -1, name: Name = None) -> Value:
    return ordering.argmax(input, axis=axis)


@traced
def top_k(
    input: Value, axis: int = -1, k: int = 1, sorted: bool = True, name: Name = None
) -> Value:
    """The positions only. A k beyond the axis gives all of them."""
    k = min(k, input.shape[normal_axis(axis, input.ndim)])
    return ordering.top_k(input.with_node(None), k=k, axis=axis)[1]


@traced
def in_top_k(targets: Value, predictions: Value, k: int, name: Name = None) -> Value:
    if is_tracing() and predictions.ndim == 2 and targets.ndim == 1:
        return full_like(targets, 0, int8)  # the upper bounds of dynamic shapes need not agree
    return as_dtype(ordering.in_top_k(predictions, targets, k=k), int8)


def _is_descending(direction: str) -> bool:
    require(direction in ("ASCENDING", "DESCENDING"), f"{direction!r} is no direction")
    return direction == "DESCENDING"


@traced
def sort(input: Value, axis: int = -1, direction: str = "ASCENDING", name: Name = None) -> Value:
    return ordering.sort(input, axis=axis, descending=_is_descending(direction))[0]


@traced
def argsort(input: Value, axis: int = -1, direction: str = "ASCENDING", name: Name = None) -> Value:
    positions = ordering.argsort(input, axis=axis, descending=_is_descending(direction))
    return as_dtype(positions, int32)
