"""Faults that show only when a tensor is spread over ranks."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from conformance.cases.evaluate import Interpreter
from conformance.cases.pieces import gradient_layout
from conformance.faults._mutant import in_ops, in_steps
from refflow.core import dtypes
from refflow.core.dtypes import Array
from refflow.core.op import Attrs, Op
from refflow.core.registry import OPS
from refflow.core.sharding import B, P
from refflow.core.value import Value
from refflow.dist.layout import Layout, regions
from refflow.ops.shape.shaping import stop_gradient
from refflow.runtime.host import from_numpy, shards_of, to_numpy
from refflow.runtime.relayout import to_layout


def _line_axis(x: Value) -> int | None:
    """The axis that is split, if the mesh is a line."""
    return x.layout.sbp[0].axis if x.layout and len(x.layout.sbp) == 1 else None


def _is_split_along(x: Value, axis: int) -> bool:
    return bool(x.ndim) and _line_axis(x) == axis % x.ndim


def _with_pieces(y: Value, pieces: Mapping[int, Array], layout: Layout | None = None) -> Value:
    """y's place in the graph, with other pieces."""
    y = to_layout(y, layout) if layout else y
    data = {rank: np.asarray(piece, y.dtype.numpy) for rank, piece in pieces.items()}
    return Value(data, y.type, y.layout, y.node)


def _each(x: Value, function: Callable[[Array], Any]) -> dict[int, Array]:
    with np.errstate(all="ignore"):
        return {rank: function(piece) for rank, piece in shards_of(x).items()}


def _locally(op: Op[Any], x: Value, *others: Value, **attrs: Any) -> dict[int, Array]:
    return _each(
        x, lambda piece: to_numpy(op(from_numpy(piece), *others, **attrs)) if piece.size else piece
    )


def _as_whole(y: Value, array: Any) -> Value:
    whole = y.layout.placement.broadcast()
    return _with_pieces(y, dict.fromkeys(whole.placement.ranks, np.reshape(array, y.shape)), whole)


def _reduces_the_split(x: Value, axes: Any) -> bool:
    return any(_is_split_along(x, axis) for axis in (range(x.ndim) if axes is None else axes))


@in_ops("reduce_mean", sharded=True)
def mean_of_means(op: Op[Any], x: Value, axes: Any, keepdims: bool) -> Any:
    if _reduces_the_split(x, axes):
        y = op(x, axes=axes, keepdims=keepdims)
        means = _each(x, lambda piece: piece.sum(axes) / np.float32(piece.size / y.size))
        return _as_whole(y, np.mean(list(means.values()), 0))
    return None


@in_ops("reduce_mean", sharded=True)
def global_size_is_local_times_ranks(op: Op[Any], x: Value, axes: Any, keepdims: bool) -> Any:
    if _reduces_the_split(x, axes):
        return op(x, axes=axes, keepdims=keepdims) * (x.size / (x.shards[0].size * len(x.shards)))
    return None


@in_ops("reduce_max", sharded=True)
def empty_shard_offers_zero(op: Op[Any], x: Value, axes: Any, keepdims: bool) -> Any:
    if _reduces_the_split(x, axes) and not all(piece.size for piece in x.shards.values()):
        return OPS["relu"](op(x, axes=axes, keepdims=keepdims))
    return None


@in_ops("add", sharded=True)
def scalar_is_added_on_every_rank(op: Op[Any], a: Value, b: Value) -> Any:
    is_struck = b.is_literal and a.layout and P in a.layout.sbp
    return (
        _with_pieces(op(a, b), _each(a, lambda piece: piece + b.shards), a.layout)
        if is_struck
        else None
    )


@in_ops("relu exp", sharded=True)
def partial_value_is_not_reduced(op: Op[Any], x: Value) -> Any:
    return _with_pieces(op(x), _locally(op, x), x.layout) if P in x.layout.sbp else None


@in_ops("matmul", sharded=True)
def partial_product_is_taken_as_whole(op: Op[Any], a: Value, b: Value) -> Any:
    y = op(a, b)
    return _with_pieces(y, y.shards, gradient_layout(y.layout))


@in_ops("argmax", sharded=True)
def argmax_has_no_shard_offset(op: Op[Any], x: Value, axis: int) -> Any:
    if _is_split_along(x, axis):
        y = op(x, axis=axis)
        starts = np.array([region[axis][0] for region in regions(x.shape, x.layout).values()])
        found = to_numpy(y)
        return _as_whole(y, found - starts[np.searchsorted(starts, found, "right") - 1])
    return None


def _shard_by_shard(op: Op[Any], x: Value, axis: int) -> Any:
    return (
        _with_pieces(op(x, axis=axis), _locally(op, x, axis=axis), x.layout)
        if _is_split_along(x, axis)
        else None
    )


@in_ops("cumsum", sharded=True)
def scan_is_not_carried(op: Op[Any], x: Value, axis: int) -> Any:
    return _shard_by_shard(op, x, axis)


@in_ops("softmax", sharded=True)
def softmax_is_local(op: Op[Any], x: Value, axis: int) -> Any:
    return _shard_by_shard(op, x, axis)


@in_ops("tril", sharded=True)
def tril_has_no_shard_offset(op: Op[Any], x: Value, **attrs: Any) -> Any:
    is_struck = _line_axis(x) is not None
    return _with_pieces(op(x, **attrs), _locally(op, x, **attrs), x.layout) if is_struck else None


@in_ops("slice", sharded=True)
def slice_is_clamped_on_each_shard(op: Op[Any], x: Value, **attrs: Any) -> Any:
    if (axis := _line_axis(x)) is None:
        return None
    wanted = [
        start + step * np.arange(size) for start, size, step in zip(*attrs.values(), strict=True)
    ]
    wanted[axis] = (
        np.minimum(wanted[axis], x.shards[0].shape[axis] - 1)
        if attrs["starts"][axis]
        else wanted[axis]
    )
    return _as_whole(op(x, **attrs), to_numpy(x)[np.ix_(*wanted)])


@in_ops("gather", sharded=True)
def foreign_rows_are_not_masked(op: Op[Any], x: Value, index: Value, axis: int) -> Any:
    if not _is_split_along(x, axis) or not all(piece.size for piece in x.shards.values()):
        return None
    places = to_numpy(index)
    pieces = _each(x, lambda piece: np.take(piece, places, axis, mode="clip"))
    return _with_pieces(op(x, index, axis=axis), pieces, Layout(x.layout.placement, (P,)))


@in_ops("cross_entropy", sharded=True)
def smoothing_uses_the_local_class_count(
    op: Op[Any], logits: Value, *others: Value, **attrs: Any
) -> Any:
    if not _is_split_along(logits, 1):
        return None
    smoothing = attrs["label_smoothing"] * logits.shape[1] / logits.shards[0].shape[1]
    return op(logits, *others, **attrs | {"label_smoothing": min(smoothing, 1.0)})


@in_ops("nll_loss", sharded=True)
def loss_is_divided_by_the_local_count(
    op: Op[Any], x: Value, labels: Value, *weight: Value, **attrs: Any
) -> Any:
    if attrs["reduction"] != "mean" or _line_axis(x) != 0 or _line_axis(labels) != 0:
        return None
    whole = [from_numpy(to_numpy(w)) for w in weight]
    pieces = [[from_numpy(v.shards[rank]) for v in (x, labels)] for rank in x.shards]
    losses = [to_numpy(op(*own, *whole, **attrs)) for own in pieces if own[0].size]
    return _as_whole(op(x, labels, *weight, **attrs), np.nanmean(losses))


@in_ops("global_norm", sharded=True)
def norm_counts_a_copy_on_every_rank(op: Op[Any], *tensors: Value, order: float) -> Any:
    counts = [len(x.shards) if set(x.layout.sbp) == {B} else 1 for x in tensors]
    return op(
        *(x * count ** (1 / order) for x, count in zip(tensors, counts, strict=True)), order=order
    )


@in_ops("batch_norm_training", sharded=True)
def batch_norm_is_synchronised(op: Op[Any], *inputs: Value, **attrs: Any) -> Any:
    return OPS["sync_batch_norm"](*inputs, **attrs)


@in_ops("dropout", sharded=True)
def every_shard_has_the_same_mask(op: Op[Any], x: Value, key: Value, **attrs: Any) -> Any:
    if _line_axis(x) is None:
        return None
    ones = Value(_each(x, np.ones_like), x.type, x.layout)
    return x * _with_pieces(ones, _locally(op, ones, from_numpy(to_numpy(key)), **attrs))


@in_ops("random_uniform", sharded=True)
def every_rank_has_its_own_seed(op: Op[Any], like: Value, key: Value, **attrs: Any) -> Any:
    y = op(like, key, **attrs)
    return _with_pieces(
        y,
        {
            r: to_numpy(op(from_numpy(piece), from_numpy(r), **attrs))
            for r, piece in y.shards.items()
        },
    )


@in_ops("random_normal", sharded=True)
def every_rank_has_the_same_seed(op: Op[Any], like: Value, key: Value, **attrs: Any) -> Any:
    y = op(like, key, **attrs)
    return _with_pieces(y, _locally(op, y, from_numpy(to_numpy(key)), **attrs))


@in_steps("multiply")
class CachedPlanKeepsTheFirstScalar(Interpreter):
    first: Value | None = None

    def apply(self, op: str, inputs: list[Value], attrs: Attrs) -> tuple[Value, ...]:
        if self.layouts and inputs[-1].is_literal:
            self.first = inputs[-1] if self.first is None else self.first
            inputs = [*inputs[:-1], self.first]
        return super().apply(op, inputs, attrs)


def _changes(x: Value, layout: Layout) -> list[tuple[str, str]]:
    """The letters of each mesh axis's SBP before and after, if the placement stays."""
    if x.layout is None or x.layout.placement != layout.placement:
        return []
    return [
        (old[0], new[0]) for old, new in zip(x.layout.sbp, layout.sbp, strict=True) if old != new
    ]


@in_steps("boxing")
class ExchangeAssumesEqualShards(Interpreter):
    def convert(self, x: Value, layout: Layout) -> Value:
        y = super().convert(x, layout)
        if _changes(x, layout) != [("S", "S")] or (axis := _line_axis(x)) is None:
            return y
        evenly = x.shape[axis] // len(x.shards) * len(x.shards)
        is_sent = np.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - axis - 1)) < evenly
        return _with_pieces(y, _each(y, lambda piece: piece * is_sent))


@in_steps("boxing")
class CopiesAreSummed(Interpreter):
    def convert(self, x: Value, layout: Layout) -> Value:
        y = super().convert(x, layout)
        return _with_pieces(y, x.shards) if _changes(x, layout) == [("B", "P")] else y


@in_steps("boxing")
class CollectiveRunsOverTheWrongAxis(Interpreter):
    def convert(self, x: Value, layout: Layout) -> Value:
        is_struck = _changes(x, layout) == [("P", "B")] and set(x.layout.sbp) == {P, B}
        swapped = (
            Value(x.shards, x.type, Layout(layout.placement, x.layout.sbp[::-1]), x.node)
            if is_struck
            else x
        )
        return super().convert(swapped, layout)


@in_steps("boxing")
class ReductionAverages(Interpreter):
    def convert(self, x: Value, layout: Layout) -> Value:
        y = super().convert(x, layout)
        is_struck = _changes(x, layout) == [("P", "B")]
        return _with_pieces(y, _each(y, lambda piece: piece / len(x.shards))) if is_struck else y


@in_steps("boxing")
class ReductionIsSentAsBfloat16(Interpreter):
    def convert(self, x: Value, layout: Layout) -> Value:
        if ("P", "B") in _changes(x, layout) and x.dtype is dtypes.float32:
            x = _with_pieces(x, _each(x, lambda piece: piece.astype(dtypes.bfloat16.numpy)))
        return super().convert(x, layout)


@in_steps("boxing")
class LastRanksTakeTheExtraRows(Interpreter):
    def convert(self, x: Value, layout: Layout) -> Value:
        y = super().convert(x, layout)
        if (axis := _line_axis(y)) is None:
            return y
        pieces = np.array_split(np.flip(to_numpy(y), axis), len(y.shards), axis)[::-1]
        return _with_pieces(
            y, {r: np.flip(piece, axis) for r, piece in zip(y.shards, pieces, strict=True)}
        )


@in_steps("boxing")
class OnlyTheFirstCopyIsFilled(Interpreter):
    def convert(self, x: Value, layout: Layout) -> Value:
        y = super().convert(x, layout)
        is_struck = _changes(x, layout) == [("S", "B")] and set(layout.sbp) == {B}
        return (
            _with_pieces(y, {r: piece * (r == 0) for r, piece in y.shards.items()})
            if is_struck
            else y
        )


@in_steps("boxing")
class CollectiveHasNoBackward(Interpreter):
    def convert(self, x: Value, layout: Layout) -> Value:
        return super().convert(
            stop_gradient(x) if _changes(x, layout) == [("S", "B")] else x, layout
        )


@in_steps("boxing")
class GradientIsCutAsIfSplitOnTheFirstAxis(Interpreter):
    def gradients(self, seeds: list[tuple[Value, Value]]) -> dict[str, Value]:
        return {
            k: self._scrambled(dx) if _line_axis(dx) else dx
            for k, dx in super().gradients(seeds).items()
        }

    def _scrambled(self, dx: Value) -> Value:
        ends = np.cumsum([piece.size for piece in dx.shards.values()])
        runs = np.split(to_numpy(dx).ravel(), ends[:-1])
        return _with_pieces(
            dx, {r: run.reshape(dx.shards[r].shape) for r, run in zip(dx.shards, runs, strict=True)}
        )


@in_steps("matmul")
class WeightGradientIsNotReduced(Interpreter):
    def convert(self, x: Value, layout: Layout) -> Value:
        y = super().convert(x, layout)
        return _with_pieces(y, x.shards) if _changes(x, layout) == [("P", "B")] else y
