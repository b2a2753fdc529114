"""Reading images at points that other tensors give."""

import itertools
import math
from collections.abc import Sequence

from refflow.core.cases import Case, Cases, Extent, given, uniform
from refflow.core.dtypes import DType, bool_, int64
from refflow.core.errors import require
from refflow.core.op import composite
from refflow.core.traits import FLOAT32, HALF, Family
from refflow.core.value import Shape, TensorType, Value
from refflow.ops._either import either
from refflow.ops._shapes import common_dtype
from refflow.ops.elementwise.activations import relu
from refflow.ops.elementwise.arithmetic import clip, minimum
from refflow.ops.elementwise.division import mod
from refflow.ops.elementwise.rounding import floor, round_
from refflow.ops.index.scattering import batch_gather
from refflow.ops.logic import where
from refflow.ops.nn.convolution import filter_rows
from refflow.ops.nn.pooling import flat_space
from refflow.ops.nn.resizing import MODES, interpolation_weights
from refflow.ops.nn.windows import Sizes, window_counts
from refflow.ops.shape.arranging import stack
from refflow.ops.shape.positions import positions_along
from refflow.ops.shape.shaping import (
    as_dtype,
    broadcast_to,
    full,
    reshape,
    swap_axes,
    with_unit_axes,
)
from refflow.ops.shape.slicing import Pads, narrow

_FAMILY = Family("sampling", FLOAT32)

_PADDINGS = ("zeros", "border", "reflection")
_CLAMPED = ("linear", "border")


@composite(family=_FAMILY, axes="batch _ _ -> batch *_", widens=True)
def affine_grid(theta: Value, *, extents: Shape, align_corners: bool = False) -> Value:
    """Each map theta[N, k, k + 1] applied to the points (x, y, ..., 1) of a grid: [N, *extents, k].

    x runs along the last axis. -1 and 1 are the outer edges of the end elements, or with
    `align_corners` their centres.
    """
    rank = len(extents)
    require(theta.shape[1:] == (rank, rank + 1), f"theta must be [N, {rank}, {rank + 1}]")
    require(min(extents) > 0, "sizes must be positive")
    columns = []
    for axis, size in reversed(list(enumerate(extents))):
        place = as_dtype(positions_along(axis, size, rank), theta.dtype)
        half = max(size - align_corners, 1) / 2
        columns.append(broadcast_to(place / half - (size - 1) / 2 / half, shape=extents))
    points = stack(*columns, full(extents, 1, theta.dtype), axis=-1)
    moved = reshape(points, shape=(math.prod(extents), rank + 1)) @ swap_axes(theta, 1, 2)
    return reshape(moved, shape=(theta.shape[0], *extents, rank))


affine_grid.shards_by_axes()


@affine_grid.judged
def has_two_corners(theta: TensorType, *, extents: Shape, align_corners: bool) -> bool:
    """A lone element cannot lie at both -1 and 1. PyTorch puts it at 0, and ONNX at -1."""
    return not (align_corners and 1 in extents)


@affine_grid.cases
def affine_grid_cases(n: Extent) -> Cases:
    yield Case("2d", uniform(n(3), 2, 3), extents=(3, 4))
    yield Case("3d-aligned", uniform(n(2), 3, 4), extents=(2, 3, 2), align_corners=True)
    yield Case("other-shape", uniform(1, 2, 2), extents=(3, 4)).refused()


def _nearest(point: Value, mirror: int) -> Value:
    """In a mirror image about the outer edge, the even element of two is at an odd index.

    OneFlow and PyTorch reflect the point and then round it. ONNX rounds first.
    """
    index = as_dtype(round_(point), int64)
    if not mirror:
        return index
    odd = as_dtype(round_(point - 1), int64) + 1
    return either(where(mod(index, 2 * mirror) < mirror, index, odd), lambda: index)


def _neighbours(point: Value, mode: str, dtype: DType, mirror: int) -> list[tuple[Value, Value]]:
    """The index and the weight of each element that a point along one axis reads."""
    if mode == "nearest":
        return [(_nearest(point, mirror), full((), 1, dtype))]
    below = floor(point)
    weights = interpolation_weights(point - below, mode)
    return [(as_dtype(below, int64) + step, as_dtype(w, dtype)) for step, w in weights.items()]


def _mirrored(index: Value, size: int, align_corners: bool) -> Value:
    """Reflected about the centres of the end elements, or else about their outer edges."""
    period = max(2 * (size - align_corners), 1)
    index = mod(index, period)
    return minimum(index, period - (not align_corners) - index)


def _sampled(
    x: Value, points: Sequence[Value], mode: str, padding: str, align_corners: bool = False
) -> Value:
    """x[N, C, *space] at points[N, Q], given for each axis in elements, as [N, C, Q]."""
    require(min(x.shape[2:]) > 0, "a spatial axis is empty")
    pixels, terms = swap_axes(flat_space(x), 1, 2), []
    mirrors = (size * (padding == "reflection" and not align_corners) for size in x.shape[2:])
    read_along = (_neighbours(p, mode, x.dtype, n) for p, n in zip(points, mirrors, strict=True))
    for corner in itertools.product(*read_along):
        flat, weight, is_inside = full((), 0, int64), full((), 1, x.dtype), full((), True, bool_)
        for size, (index, own_weight) in zip(x.shape[2:], corner, strict=True):
            if padding == "reflection":
                index = _mirrored(index, size, align_corners)
            elif padding == "zeros":
                is_inside = is_inside & (index >= 0) & (index < size)
            flat, weight = flat * size + clip(index, low=0, high=size - 1), weight * own_weight
        read = where(with_unit_axes(is_inside, -1), batch_gather(pixels, flat), 0)
        terms.append(read * with_unit_axes(weight, -1))
    return swap_axes(sum(terms[1:], terms[0]), 1, 2)


@composite(
    family=_FAMILY,
    axes="batch [channels *space], batch *space' _ -> batch channels *space'",
    widens=True,
)
def grid_sample(
    x: Value,
    grid: Value,
    *,
    mode: str = "linear",
    padding: str = "zeros",
    align_corners: bool = False,
) -> Value:
    """x[N, C, *space] read at the points grid[N, *extents, k], which are as `affine_grid`'s.

    The modes are those of `resize`, but nearest rounds half to even. Beyond its edges x is zeros,
    repeats its border, or is its own reflection. On a repeated border the slope is zero.
    """
    require(mode in MODES, f"the mode must be one of {', '.join(MODES)}")
    require(padding in _PADDINGS, f"the padding must be one of {', '.join(_PADDINGS)}")
    rank = x.ndim - 2
    fits = rank > 0 and grid.ndim == x.ndim and grid.shape[:: rank + 1] == (x.shape[0], rank)
    require(fits, "the grid needs the batch size of x, and a coordinate per spatial axis")
    return _at_grid(x, grid, mode, padding, align_corners, (mode, padding) == _CLAMPED)


@grid_sample.variant
def grid_sample_variant(
    x: Value, grid: Value, *, mode: str, padding: str, align_corners: bool
) -> Value | None:
    """Before the first element it clamps the two indices, and not the point between them."""
    is_clamped = (mode, padding) == _CLAMPED
    return _at_grid(x, grid, mode, padding, align_corners, False) if is_clamped else None


def _at_grid(
    x: Value, grid: Value, mode: str, padding: str, align_corners: bool, clamps: bool
) -> Value:
    wide, extents, rank = common_dtype(x, grid).accumulator, grid.shape[1:-1], x.ndim - 2
    points = []
    for axis, size in enumerate(x.shape[2:]):
        unit = reshape(narrow(grid, -1, rank - 1 - axis, 1), shape=(x.shape[0], math.prod(extents)))
        stretched = (as_dtype(unit, wide) + 1) * ((size - align_corners) / 2)
        point = stretched if align_corners else stretched - 0.5
        points.append(relu(point) if clamps else point)
    return reshape(_sampled(x, points, mode, padding, align_corners), shape=x.shape[:2] + extents)


grid_sample.shards_by_axes()


@grid_sample.cases
def grid_sample_cases(n: Extent) -> Cases:
    x, grid = uniform(n(2), 2, 3, 4), uniform(n(2), 2, 3, 2, low=-1.5, high=1.5)
    for padding in _PADDINGS:
        yield Case(f"bilinear-{padding}", x, grid, padding=padding)
    on_border = given([[[[-0.75, 0.1], [0.75, -0.2]]]])
    yield Case("on-the-border", uniform(1, 1, 3, 4), on_border, padding="border").at_kink()
    yield Case("nearest", x, grid, mode="nearest").values_only()
    yield Case("bicubic-aligned", x, grid, mode="cubic", padding="reflection", align_corners=True)
    yield Case("trilinear", uniform(1, 1, 2, 3, 2), uniform(1, 1, 2, 2, 3, low=-1, high=1))
    yield Case("other-batch", uniform(2, 1, 2, 2), uniform(1, 2, 2, 2)).refused()


@composite(
    family=_FAMILY,
    axes="batch [in *space], [out] in' *space', batch _ *space'' -> batch out *space''",
    precision=HALF,
    widens=True,
)
def deform_conv2d(
    x: Value,
    weight: Value,
    offset: Value,
    mask: Value | None = None,
    *,
    strides: Sizes = (1, 1),
    pads: Pads = ((0, 0), (0, 0)),
    dilations: Sizes = (1, 1),
    groups: int = 1,
) -> Value:
    """`conv2d` in which each tap of each window is moved, read bilinearly and scaled by the mask.

    offset[N, G * taps * 2, *places] holds the row and the column by which it moves, and the mask
    is [N, G * taps, *places], for each of G equal groups of the input channels.
    """
    require(x.ndim == weight.ndim == offset.ndim == 4, "the operands need four dimensions")
    (batch, channels, *space), kernel = x.shape, weight.shape[2:]
    require(groups > 0 and channels == weight.shape[1] * groups, "the weight takes other channels")
    outer = tuple(size + sum(both) for size, both in zip(space, pads, strict=True))
    counts, taps = window_counts(outer, kernel, strides, dilations), math.prod(kernel)
    movers, reads = max(offset.shape[1] // (2 * taps), 1), taps * math.prod(counts)
    require(offset.shape == (batch, movers * taps * 2, *counts), "it needs two offsets per tap")
    require(channels % movers == 0, "the groups of offsets must divide the channels")
    shifts = reshape(offset, shape=(batch * movers, *kernel, 2, *counts))
    points = []
    for axis in range(2):
        tap = positions_along(1 + axis, kernel[axis], 6) * dilations[axis]
        start = positions_along(4 + axis, counts[axis], 6) * strides[axis] - pads[axis][0]
        wide = x.dtype.accumulator
        point = as_dtype(narrow(shifts, 3, axis, 1), wide) + as_dtype(start + tap, wide)
        points.append(reshape(point, shape=(batch * movers, reads)))
    images = reshape(x, shape=(batch * movers, channels // movers, *space))
    columns = _sampled(images, points, "linear", "zeros")
    if mask is not None:
        require(mask.shape == (batch, movers * taps, *counts), "it needs one mask value per tap")
        columns = columns * reshape(mask, shape=(batch * movers, 1, reads))
    columns = reshape(columns, shape=(batch, groups, weight.shape[1] * taps, math.prod(counts)))
    return reshape(filter_rows(weight, groups) @ columns, shape=(batch, weight.shape[0], *counts))


deform_conv2d.shards_by_axes()


@deform_conv2d.cases
def deform_conv2d_cases(n: Extent) -> Cases:
    x = uniform(n(2), 2, 3, 4)
    yield Case("plain", x, uniform(3, 2, 2, 2), uniform(n(2), 8, 2, 3))
    grouped = uniform(2, 1, 2, 1), uniform(n(2), 8, 3, 2), uniform(n(2), 4, 3, 2)
    geometry = {"strides": (1, 2), "pads": ((1, 1), (0, 0)), "dilations": (2, 1)}
    yield Case("masked-groups2", x, *grouped, groups=2, **geometry)
