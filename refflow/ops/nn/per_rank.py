"""Ops whose result depends on how their input is split, because no rank looks past its own shard.

Each is the ordinary op on one device. Per-rank batch statistics and sampling are built on them.
"""

import math
from typing import Any

from refflow.core.axes import EACH
from refflow.core.cases import Case, Cases, Extent, distinct, indices, uniform
from refflow.core.dtypes import NUMBERS
from refflow.core.op import composite
from refflow.core.registry import OPS
from refflow.core.sharding import Shard, Signature, split, splits
from refflow.core.traits import FLOAT32, FOLLOWS, Family, Index, Like, Result
from refflow.core.value import TensorType, Value
from refflow.ops._shapes import replaced
from refflow.ops.index.indexing import gather, segment_sum
from refflow.ops.reductions import reduce_max, reduce_sum
from refflow.ops.shape.shaping import broadcast_to, full

_FAMILY = Family("per_rank", FOLLOWS)


def laid_out_as(x: Value, other: Value) -> Value:
    """x split as `other` is, so that a gradient meets the groups that the forward pass made."""
    if other.layout is None or x.layout == other.layout:
        return x
    moved: Value = OPS["relayout"](x, **other.layout.placement._asdict(), sbp=other.layout.sbp)
    return moved


@composite(family=_FAMILY, axes=EACH, precision=FLOAT32, dtypes=NUMBERS, is_rank_dependent=True)
def own_rows_sum(x: Value) -> Value:
    """In place of each row, the sum of all the rows that its rank holds."""
    return broadcast_to(reduce_sum(x, axes=(0,), keepdims=True), shape=x.shape)


own_rows_sum.shards_by_axes()


@own_rows_sum.vjp("x")
def own_rows_sum_gradient(dy: Value, y: Result) -> Value:
    return own_rows_sum(laid_out_as(dy, y))


@own_rows_sum.cases
def own_rows_sum_cases(n: Extent) -> Cases:
    yield Case("matrix", uniform(n(5), n(3)))


@composite(family=_FAMILY, axes="... n -> ... copies", is_rank_dependent=True)
def own_max(x: Value, *, copies: int) -> Value:
    """Copies of the largest element along the last axis. Each rank fills its share with its own."""
    shape = replaced(x.shape, -1, copies)
    if not x.shape[-1]:
        return full(shape, -math.inf, x.dtype)
    return broadcast_to(reduce_max(x, axes=(-1,), keepdims=True), shape=shape)


@own_max.sharding
def own_max_sharding(x: TensorType, *, copies: int) -> list[Signature]:
    return splits([range(x.ndim)], range(x.ndim))


@own_max.on_shard
def own_max_on_shard(shard: Shard, x: Value, *, copies: int) -> Value:
    return own_max(x, copies=shard.outputs[0].shape[-1])


@own_max.cases
def own_max_cases(n: Extent) -> Cases:
    yield Case("matrix", distinct(n(5), n(3)), copies=2).values_only()


@composite(family=_FAMILY, axes="rows [*width], picks -> picks *width", is_rank_dependent=True)
def own_gather(x: Value, index: Index) -> Value:
    """The rows of x that the indices name. Each rank's indices must name rows that it holds."""
    return gather(x, index)


@own_gather.vjp("x")
def own_gather_gradient(dy: Value, index: Value, x: Value) -> Value:
    return own_segment_sum(laid_out_as(dy, index), index, x)


@own_gather.on_shard
def own_gather_on_shard(shard: Shard, x: Value, index: Value) -> Value:
    return gather(x, index - shard.inputs[0].start[0])


@composite(
    family=_FAMILY, axes="picks [*width], picks, rows *width -> rows *width", is_rank_dependent=True
)
def own_segment_sum(x: Value, index: Index, like: Like) -> Value:
    """Adds each row of x at its index, in the shape of `like`: `own_gather`'s adjoint."""
    return segment_sum(x, index, size=like.shape[0])


@own_segment_sum.vjp("x")
def own_segment_sum_gradient(dy: Value, index: Value) -> Value:
    return own_gather(laid_out_as(dy, index), index)


@own_segment_sum.on_shard
def own_segment_sum_on_shard(shard: Shard, x: Value, index: Value, like: Value) -> Value:
    return own_segment_sum(x, index - shard.outputs[0].start[0], like)


@own_gather.sharding
@own_segment_sum.sharding
def own_gather_and_own_segment_sum_sharding(*inputs: TensorType, **_: Any) -> list[Signature]:
    return [Signature((split(0),) * len(inputs), (split(0),))]


@own_gather.cases
def own_gather_cases(n: Extent) -> Cases:
    yield Case("rows", uniform(n(5), n(3)), indices(n(4), below=n(5)))


@own_segment_sum.cases
def own_segment_sum_cases(n: Extent) -> Cases:
    yield Case("rows", uniform(n(4), n(3)), indices(n(4), below=n(5)), uniform(n(5), n(3)))
