"""Pooling to a given size. Of m windows over n elements, window i spans i n / m to (i + 1) n / m.

Both ends are rounded outward, so windows may overlap and may differ in size.
"""

import math

from refflow.core.cases import Case, Cases, Extent, distinct, given
from refflow.core.dtypes import bool_, int32, int64
from refflow.core.errors import require
from refflow.core.op import composite
from refflow.core.traits import FOLLOWS, Family
from refflow.core.value import Shape, Value
from refflow.ops._axes import (
    by_plane,
)
from refflow.ops.elementwise.arithmetic import minimum
from refflow.ops.elementwise.division import floor_divide
from refflow.ops.index.indexing import gather
from refflow.ops.logic import where
from refflow.ops.nn.pooling import first_largest, flat_space, max_pool_gradient
from refflow.ops.reductions import reduce_max, reduce_mean, reduce_sum
from refflow.ops.shape.positions import positions_along
from refflow.ops.shape.shaping import as_dtype, full, move_axis, reshape

_FAMILY = Family("adaptive_pooling", FOLLOWS)


def _places(x: Value, extents: Shape) -> tuple[Value, Value]:
    """The flat place of each tap, as [taps, 1, 1, *extents], and whether its window has that tap.

    A short window repeats its last place.
    """
    rank = len(extents)
    require(x.ndim == rank + 2, "it needs one size per spatial axis")
    require(min(x.shape[2:] + extents) > 0, "a spatial axis is empty")
    flat, is_inside = full((), 0, int64), full((), True, bool_)
    for axis, (size, count) in enumerate(zip(x.shape[2:], extents, strict=True)):
        window = positions_along(rank + axis, count, 2 * rank)
        first, last = (
            floor_divide(window * size, count),
            floor_divide((window + 1) * size - 1, count),
        )
        longest = -(-size // count) + (size % count > 0)
        place = first + positions_along(axis, longest, 2 * rank)
        flat, is_inside = flat * size + minimum(place, last), is_inside & (place <= last)
    shape = (math.prod(flat.shape[:rank]), 1, 1, *extents)
    return reshape(flat, shape=shape), reshape(is_inside, shape=shape)


def _taps(x: Value, places: Value) -> Value:
    places = reshape(places, shape=places.shape[:1] + places.shape[3:])
    return move_axis(gather(flat_space(x), places, axis=2), 2, 0)


@composite(family=_FAMILY, axes=by_plane, widens=True)
def adaptive_avg_pool(x: Value, *, extents: Shape) -> Value:
    """The mean of each window of x[N, C, *space], giving [N, C, *extents]."""
    places, is_inside = _places(x, extents)
    if max(extents) == 1:
        return reduce_mean(x, axes=tuple(range(2, x.ndim)), keepdims=True)
    counts = reduce_sum(as_dtype(is_inside, int32), axes=(0,))
    return reduce_sum(where(is_inside, _taps(x, places), 0), axes=(0,)) / as_dtype(counts, x.dtype)


adaptive_avg_pool.shards_by_axes(linear_in=["x"], offered="batch channels")


@composite(family=_FAMILY, axes=by_plane)
def adaptive_max_pool(x: Value, *, extents: Shape) -> Value:
    """The largest element of each window, or NaN. The first of equal ones gets the gradient."""
    return reduce_max(_taps(x, _places(x, extents)[0]), axes=(0,))


adaptive_max_pool.shards_by_axes()


@composite(family=_FAMILY, axes=by_plane)
def adaptive_max_pool_indices(x: Value, *, extents: Shape) -> Value:
    """Where `adaptive_max_pool` finds each result, in the row-major order of the spatial axes."""
    places, size = _places(x, extents)[0], math.prod(x.shape[2:])
    return first_largest(_taps(x, places), size - places, size)


adaptive_max_pool_indices.shards_by_axes()


@adaptive_max_pool.vjp("x")
def adaptive_max_pool_gradient(dy: Value, x: Value, extents: Shape) -> Value:
    return max_pool_gradient(dy, adaptive_max_pool_indices(x, extents=extents), extents=x.shape[2:])


@adaptive_avg_pool.cases
@adaptive_max_pool.cases
@adaptive_max_pool_indices.cases
def adaptive_pool_cases(n: Extent) -> Cases:
    yield Case("overlapping", distinct(n(2), n(3), 5, 4), extents=(3, 2))
    yield Case("global", distinct(2, 2, n(3), 4), extents=(1, 1))
    yield Case("1d-growing", distinct(1, 2, 3), extents=(5,))
    yield Case("3d", distinct(1, 1, 3, 4, 5), extents=(2, 1, 2))
    yield Case("nan", given([[[1, math.nan, 3, 2]]]), extents=(2,)).values_only()
    yield Case("empty-axis", distinct(1, 1, 0), extents=(2,)).refused()
