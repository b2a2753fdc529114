"""Pooling to a size, unpooling and sampling grids."""

import math
from typing import Any

import numpy as np

from conformance.backends.formulas._arrays import Arrays, formula, fused
from conformance.backends.tables import Ints, Tensor, overhung, require


def _planes(xp: Arrays, x: Tensor) -> Tensor:
    return xp.shaped(x, *x.shape[:2], math.prod(x.shape[2:]))


def _bins(size: int, count: int) -> tuple[Any, Any]:
    """The first place of each of `count` windows, and the place past its last."""
    require(size and count, "a spatial axis is empty")
    return np.arange(count) * size // count, -(np.arange(1, count + 1) * -size // count)


@fused
def adaptive_avg_pool(xp: Arrays, x: Tensor, extents: Ints) -> Tensor:
    counts = np.ones(())
    for axis, count in enumerate(extents, 2):
        first, past = _bins(x.shape[axis], count)
        places = first[:, None] + np.arange(max(past - first))
        is_inside = (places < past[:, None]).reshape(places.shape + (1,) * (x.ndim - axis - 1))
        taps = xp.gather(x, np.minimum(places, x.shape[axis] - 1), axis=axis)
        x, counts = (
            xp.sum(xp.where(is_inside, taps, 0), [axis + 1]),
            counts[..., None] * (past - first),
        )
    return xp.divide(x, counts)


def _first_largest(xp: Arrays, x: Tensor, places: Any) -> Tensor:
    """Of the flat `places` along the last axis, the first that holds their largest, or NaN."""
    taps = xp.gather(_planes(xp, x), places, axis=2)
    has_nan = xp.reduce_any(xp.isnan(taps), axes=[-1], keepdims=True)
    is_largest = (xp.equal(taps, xp.max(taps, [-1], keepdims=True)) & ~has_nan) | xp.isnan(taps)
    return xp.min(xp.where(is_largest, places, np.array(math.prod(x.shape[2:]))), [-1])


def _crossed(rows: list[Any], sizes: Any) -> Any:
    """From each axis's [window, tap] places, the flat places as [*windows, taps]."""
    flat, rank = np.zeros((), np.int64), len(rows)
    for axis, (places, size) in enumerate(zip(rows, sizes, strict=True)):
        others = [other for other in range(2 * rank) if other % rank != axis]
        flat = flat * size + np.expand_dims(places, others)
    return flat.reshape(*flat.shape[:rank], -1)


@formula
def adaptive_max_pool_indices(xp: Arrays, x: Tensor, extents: Ints) -> Tensor:
    bins = [_bins(size, count) for size, count in zip(x.shape[2:], extents, strict=True)]
    rows = [np.minimum(a[:, None] + np.arange(max(b - a)), b[:, None] - 1) for a, b in bins]
    return _first_largest(xp, x, _crossed(rows, x.shape[2:]))


@fused
def adaptive_max_pool(xp: Arrays, x: Tensor, extents: Ints) -> Tensor:
    index = _planes(xp, xp.adaptive_max_pool_indices(x, extents=extents))
    return xp.shaped(xp.gather_along(_planes(xp, x), index, axis=2), *x.shape[:2], *extents)


@formula
def max_pool_indices(
    xp: Arrays, x: Tensor, pads: list[Ints], ceil_mode: bool, channels_last: bool, **window: Ints
) -> Tensor:
    """A tap in the padding reads the window's nearest tap outside it instead."""
    require(min(window["strides"]) > 0, "a stride is not positive")
    x, rows = xp.moved(x, -1, 1) if channels_last else x, []
    pads = overhung(x.shape[2:], pads=pads, **window) if ceil_mode else pads
    geometry = (window[name] for name in ("kernel", "strides", "dilations"))
    for size, (before, after), k, s, d in zip(x.shape[2:], pads, *geometry, strict=True):
        places = np.arange(-before, size + after - (k - 1) * d, s)[:, None] + np.arange(k) * d
        is_inside = (places >= 0) & (places < size)
        if not is_inside.any(1).all():
            raise NotImplementedError("a window holds nothing but padding")
        rows.append(np.where(is_inside, places, np.where(is_inside, places, 0).max(1)[:, None]))
    index = _first_largest(xp, x, _crossed(rows, x.shape[2:]))
    return xp.moved(index, 1, -1) if channels_last else index


def _spread(xp: Arrays, x: Tensor, index: Tensor, extents: Ints, reduce: str) -> Tensor:
    zeros = xp.full([*x.shape[:2], math.prod(extents)], 0, x)
    y = xp.scatter_along(zeros, _planes(xp, index), _planes(xp, x), axis=2, reduce=reduce)
    return xp.shaped(y, *x.shape[:2], *extents)


@fused
def max_pool_gradient(xp: Arrays, dy: Tensor, index: Tensor, extents: Ints) -> Tensor:
    return _spread(xp, dy, index, extents, "add")


@formula
def max_unpool(xp: Arrays, x: Tensor, index: Tensor, extents: Ints) -> Tensor:
    return _spread(xp, x, index, extents, "none")


@fused
def affine_grid(xp: Arrays, theta: Tensor, extents: Ints, align_corners: bool) -> Tensor:
    require(tuple(theta.shape[1:]) == (len(extents), len(extents) + 1), "theta has another shape")
    ticks = [(2 * np.arange(n) - (n - 1)) / max(n - align_corners, 1) for n in extents]
    points = np.stack([*np.meshgrid(*ticks, indexing="ij")[::-1], np.ones(extents)], -1)
    moved = xp.matmul(points.reshape(-1, len(extents) + 1), xp.swapped(theta))
    return xp.shaped(moved, theta.shape[0], *extents, len(extents))
