"""Pooling over the one to three spatial axes of x[N, C, *space]."""

import math
from typing import Any

from refflow.core.cases import Case, Cases, Extent, distinct, given, indices, uniform
from refflow.core.dtypes import int8, int16, int32, int64
from refflow.core.errors import require
from refflow.core.op import composite
from refflow.core.traits import FOLLOWS, Family, Index
from refflow.core.value import Shape, TensorType, Value
from refflow.ops._axes import (
    by_plane,
)
from refflow.ops._either import either
from refflow.ops.elementwise.arithmetic import maximum, minimum
from refflow.ops.index.indexing import scatter_sum_along
from refflow.ops.index.scattering import scatter_along, unrepeated
from refflow.ops.logic import equal, not_equal, where
from refflow.ops.nn.windows import Sizes, channels_first, in_layout, reach, window_counts, windows
from refflow.ops.reductions import reduce_max, reduce_min, reduce_sum
from refflow.ops.shape.positions import iota
from refflow.ops.shape.shaping import as_dtype, full, reshape, transpose
from refflow.ops.shape.slicing import Pads, padded

_FAMILY = Family("pooling", FOLLOWS)


def _overhang(
    x: Value, kernel: Sizes, strides: Sizes, pads: Pads, dilations: Sizes, ceil_mode: bool
) -> Pads:
    """How far the last window passes the padding. It counts only if it starts before that."""
    require(x.ndim == len(kernel) + 2 == len(pads) + 2, "it needs a size and pads per spatial axis")
    require(min(map(min, pads)) >= 0, "the padding cannot be negative")
    if not ceil_mode:
        return ((0, 0),) * len(pads)
    extents = [size + sum(both) for size, both in zip(x.shape[2:], pads, strict=True)]
    room = tuple(extent + stride - 1 for extent, stride in zip(extents, strides, strict=False))
    counts = window_counts(room, kernel, strides, dilations)
    spans = zip(counts, strides, extents, pads, strict=True)
    counts = tuple(n - (n > 1 and (n - 1) * s >= size - after) for n, s, size, (_, after) in spans)
    needed = reach(counts, kernel, strides, dilations)
    return tuple((0, max(need - extent, 0)) for need, extent in zip(needed, extents, strict=True))


def _taps(
    x: Value, fill: float, kernel: Sizes, strides: Sizes, dilations: Sizes, *pads: Pads
) -> Value:
    """The windows as [taps, N, C, *places], so that pooling combines whole arrays."""
    total = tuple(
        (sum(p[0] for p in each), sum(p[1] for p in each)) for each in zip(*pads, strict=True)
    )
    x = padded(x, ((0, 0), (0, 0), *total), fill)
    patches = windows(x, kernel=kernel, strides=strides, dilations=dilations)
    end = 2 + len(kernel)
    patches = transpose(patches, perm=(*range(2, end), 0, 1, *range(end, patches.ndim)))
    return reshape(patches, shape=(math.prod(kernel), *patches.shape[len(kernel) :]))


def _lowest(x: Value) -> float:
    return -math.inf if x.dtype.is_floating_point else x.dtype.limits.min


@composite(family=_FAMILY, axes=by_plane)
def max_pool(
    x: Value,
    *,
    kernel: Sizes,
    strides: Sizes,
    pads: Pads,
    dilations: Sizes,
    ceil_mode: bool = False,
    channels_last: bool = False,
) -> Value:
    """The largest element of each window, or NaN if it has one. Padding is never the largest.

    The first of equal elements gets the whole gradient. With `ceil_mode`, a last window may pass
    the end if it starts inside x or the padding before it.
    """
    x = channels_first(x, channels_last)
    overhang = _overhang(x, kernel, strides, pads, dilations, ceil_mode)
    taps = _taps(x, _lowest(x), kernel, strides, dilations, pads, overhang)
    return in_layout(reduce_max(taps, axes=(0,)), channels_last)


max_pool.shards_by_axes()


def _countdown(extents: Shape) -> Value:
    """Each place's distance from the end, as [1, 1, *extents] in the narrowest fit dtype."""
    size = math.prod(extents)
    dtype = next(dtype for dtype in (int8, int16, int32, int64) if size <= dtype.limits.max)
    return reshape(as_dtype(size - iota(size=size), dtype), shape=(1, 1, *extents))


def first_largest(taps: Value, countdowns: Value, size: int) -> Value:
    """The first place at which the taps along axis 0 are largest, or NaN.

    That is the one furthest from the end. A tap of padding counts down to zero, so it is only
    chosen, as `size`, if its window holds nothing else.
    """
    is_largest = equal(taps, reduce_max(taps, axes=(0,))) | not_equal(taps, taps)
    furthest = reduce_max(as_dtype(is_largest, countdowns.dtype) * countdowns, axes=(0,))
    furthest = either(  # some frameworks take the last NaN
        furthest, lambda: reduce_min(where(equal(taps, taps), furthest, countdowns), axes=(0,))
    )
    return as_dtype(size - furthest, int64)


@composite(family=_FAMILY, axes=by_plane)
def max_pool_indices(
    x: Value,
    *,
    kernel: Sizes,
    strides: Sizes,
    pads: Pads,
    dilations: Sizes,
    ceil_mode: bool = False,
    channels_last: bool = False,
) -> Value:
    """Where `max_pool` finds each result, as a place in the row-major order of the spatial axes.

    A window that holds nothing but padding gives the place just past the last.
    """
    x = channels_first(x, channels_last)
    overhang = _overhang(x, kernel, strides, pads, dilations, ceil_mode)
    geometry = kernel, strides, dilations, pads, overhang
    countdowns = _taps(_countdown(x.shape[2:]), 0, *geometry)
    index = first_largest(_taps(x, _lowest(x), *geometry), countdowns, math.prod(x.shape[2:]))
    return in_layout(index, channels_last)


max_pool_indices.shards_by_axes()


def flat_space(x: Value) -> Value:
    return reshape(x, shape=(*x.shape[:2], math.prod(x.shape[2:])))


@composite(family=_FAMILY, axes=by_plane)
def max_pool_gradient(dy: Value, index: Index, *, extents: Shape) -> Value:
    """Zeros of those spatial extents, with each element of dy added at the place that it names."""
    require(dy.ndim == index.ndim == len(extents) + 2, "it needs one size per spatial axis")
    places = flat_space(index)
    total = scatter_sum_along(flat_space(dy), places, axis=2, size=math.prod(extents))
    return reshape(total, shape=(*dy.shape[:2], *extents))


max_pool_gradient.shards_by_axes(linear_in=["dy"], offered="batch channels")


@max_pool.vjp("x")
def max_pool_x_gradient(
    dy: Value, x: Value, pads: Pads, channels_last: bool, attrs: dict[str, Any]
) -> Value:
    index = channels_first(max_pool_indices(x, **attrs), channels_last)
    dy, extents = channels_first(dy, channels_last), channels_first(x, channels_last).shape[2:]
    if any(map(any, pads)):  # a window may hold nothing but padding
        last = math.prod(extents) - 1
        dy, index = where(index > last, 0, dy), minimum(index, last)
    return in_layout(max_pool_gradient(dy, index, extents=extents), channels_last)


@composite(family=_FAMILY, axes=by_plane)
def max_unpool(x: Value, index: Index, *, extents: Shape) -> Value:
    """Zeros of those spatial extents, with each element of x at the place that it names."""
    require(x.shape == index.shape and x.ndim == len(extents) + 2, "it needs one index per element")
    zeros = full((*x.shape[:2], math.prod(extents)), 0, x.dtype)
    filled = scatter_along(zeros, flat_space(index), flat_space(x), axis=2)
    return reshape(filled, shape=(*x.shape[:2], *extents))


max_unpool.shards_by_axes(linear_in=["x"], offered="batch channels")


@composite(family=_FAMILY, axes=by_plane, widens=True)
def avg_pool(
    x: Value,
    *,
    kernel: Sizes,
    strides: Sizes,
    pads: Pads,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
    channels_last: bool = False,
) -> Value:
    """The sum of each window, over `divisor` or else over the number of its elements.

    Padding is zero, and counts with `count_include_pad`. What a window passes the padding by,
    under `ceil_mode`, never counts.
    """
    require(divisor != 0, "the divisor cannot be zero")
    x, ones = channels_first(x, channels_last), (1,) * len(kernel)
    overhang = _overhang(x, kernel, strides, pads, ones, ceil_mode)
    total = reduce_sum(_taps(x, 0, kernel, strides, ones, pads, overhang), axes=(0,))
    if divisor is not None:
        return in_layout(total / divisor, channels_last)
    counted = padded(
        full((1, 1, *x.shape[2:]), 1, int32), ((0, 0), (0, 0), *pads), count_include_pad
    )
    counts = reduce_sum(_taps(counted, 0, kernel, strides, ones, overhang), axes=(0,))
    return in_layout(total / as_dtype(maximum(counts, 1), x.dtype), channels_last)


avg_pool.shards_by_axes(linear_in=["x"], offered="batch channels")


@avg_pool.judged
def pads_half_a_window_at_most(x: TensorType, *, kernel: Sizes, pads: Pads, **_: Any) -> bool:
    return all(2 * max(both) <= size for both, size in zip(pads, kernel, strict=True))


@max_pool.judged
@max_pool_indices.judged
def has_an_element_in_each_window(x: TensorType, *, dilations: Sizes, **attrs: Any) -> bool:
    """Taps that lie further apart than an axis is long may step over all of it."""
    space = x.shape[1:-1] if attrs["channels_last"] else x.shape[2:]
    spans = zip(space, dilations, attrs["pads"], strict=True)
    is_met = all(gap <= size or not before for size, gap, (before, _) in spans)
    return is_met and pads_half_a_window_at_most(x, **attrs)


def _geometry(kernel: Sizes, strides: Sizes, *pads: int) -> dict[str, Any]:
    both = tuple((size, size) for size in pads or (0,) * len(kernel))
    return {"kernel": kernel, "strides": strides, "pads": both}


def _pooling_cases(n: Extent, takes_dilations: bool) -> Cases:
    def case(name: str, shape: Shape, geometry: dict[str, Any], **own: Any) -> Case:
        dilations = {"dilations": (1,) * (len(shape) - 2)} if takes_dilations else {}
        return Case(name, distinct(*shape, low=-3, high=1), **geometry, **dilations, **own)

    yield case("2d", (n(2), n(3), 4, 5), _geometry((2, 2), (2, 2)))
    yield case("2d-overlapping-padded", (1, 2, 4, 5), _geometry((3, 2), (2, 1), 1, 1))
    yield case("ceil-mode", (1, 2, 3, 6), _geometry((2, 3), (2, 2)), ceil_mode=True)
    yield case("ceil-mode-padded", (1, 1, 5, 4), _geometry((2, 3), (2, 2), 1, 1), ceil_mode=True)
    yield case("nhwc", (n(2), 4, 3, n(3)), _geometry((2, 2), (2, 1)), channels_last=True)
    yield case("1d", (2, 2, n(7)), _geometry((3,), (2,), 1))
    yield case("3d", (1, 2, 3, 4, 3), _geometry((2, 2, 2), (1, 2, 1)))
    yield case("zero-stride", (1, 1, 4), _geometry((2,), (0,))).refused()


@max_pool.cases
@max_pool_indices.cases
def max_pool_and_max_pool_indices_cases(n: Extent) -> Cases:
    yield from _pooling_cases(n, takes_dilations=True)
    yield Case("dilated", distinct(1, 2, 5, 5), dilations=(2, 3), **_geometry((2, 2), (1, 1)))
    pairs = _geometry((2,), (2,)) | {"dilations": (1,)}
    yield Case("ties", given([[[1, 1, 0, 2, 3, 3]]]), **pairs).at_kink()
    specials = given([[[1, math.nan, math.nan, 2, -math.inf, -math.inf]]])
    yield Case("specials", specials, **pairs).values_only()


@avg_pool.cases
def avg_pool_cases(n: Extent) -> Cases:
    yield from _pooling_cases(n, takes_dilations=False)
    x, geometry = uniform(n(2), 1, 4, 4), _geometry((3, 3), (2, 2), 1, 1)
    yield Case("padding-not-counted", x, count_include_pad=False, ceil_mode=True, **geometry)
    yield Case("divisor", x, divisor=5, **geometry)


@max_pool_gradient.cases
def max_pool_gradient_cases(n: Extent) -> Cases:
    index = given([[[[0, 4], [4, 5]], [[3, 3], [3, 1]]]], int64)
    yield Case("repeats", uniform(1, 2, 2, 2), index, extents=(2, 3))
    shape = n(2), n(3), n(4)
    yield Case("drawn", uniform(*shape), indices(*shape, below=n(7)), extents=(n(7),))


@max_unpool.cases
def max_unpool_cases(n: Extent) -> Cases:
    yield Case("1d", uniform(n(2), n(3), 3), unrepeated(n(2), n(3), 3, below=6), extents=(6,))
    index = given([[[[7, 2]]]], int64)
    yield Case("2d", uniform(1, 1, 1, 2), index, extents=(2, 4))
    yield Case("past-the-end", uniform(1, 1, 1, 2), index, extents=(2, 3)).refused()
