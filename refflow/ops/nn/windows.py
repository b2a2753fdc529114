"""Sliding windows over the trailing axes, from which convolution and pooling are built."""

import itertools
import math
from collections.abc import Iterator
from operator import mul
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from refflow.core.cases import Case, Cases, Extent, uniform
from refflow.core.dtypes import ALL, Array
from refflow.core.errors import require
from refflow.core.op import Kind, composite, primitive
from refflow.core.traits import FOLLOWS, Family
from refflow.core.value import Shape, TensorType, Value
from refflow.ops._shapes import normal_axis
from refflow.ops.shape.padding import pad
from refflow.ops.shape.shaping import move_axis, reshape
from refflow.ops.shape.slicing import Pads

_FAMILY = Family("windows", FOLLOWS)

Sizes = tuple[int, ...]


def window_counts(extents: Shape, kernel: Sizes, strides: Sizes, dilations: Sizes) -> Shape:
    """How many whole windows fit along each axis."""
    spans = (extents, kernel, strides, dilations)
    require(len(set(map(len, spans))) == 1, "it needs a size, a stride and a dilation per axis")
    require(min(*kernel, *strides, *dilations) > 0, "sizes, strides and dilations must be positive")
    counts = tuple((n - d * (k - 1) - 1) // s + 1 for n, k, s, d in zip(*spans, strict=True))
    require(min(counts) > 0, "the window is larger than the input")
    return counts


def reach(counts: Shape, kernel: Sizes, strides: Sizes, dilations: Sizes) -> Shape:
    """How many elements so many windows cover along each axis."""
    spans = zip(counts, kernel, strides, dilations, strict=True)
    return tuple((n - 1) * s + (k - 1) * d + 1 for n, k, s, d in spans)


def channels_first(x: Value, channels_last: bool) -> Value:
    return move_axis(x, -1, 1) if channels_last else x


def in_layout(x: Value, channels_last: bool) -> Value:
    """x[N, C, *space] in the layout that the caller uses."""
    return move_axis(x, 1, -1) if channels_last else x


def _windows_axes(x: TensorType, *, kernel: Sizes, **_: Any) -> str:
    return f"... [*space]@{-len(kernel)} -> ... *space' *space''"


@primitive(Kind.VIEW, family=_FAMILY, axes=_windows_axes)
def windows(x: Array, *, kernel: Sizes, strides: Sizes, dilations: Sizes) -> Any:
    """result[..., *tap, *place] = x[..., place * stride + tap * dilation], for whole windows."""
    lead = x.ndim - len(kernel)
    counts = window_counts(x.shape[lead:], kernel, strides, dilations)
    steps = x.strides[lead:]
    byte_strides = (*x.strides[:lead], *map(mul, steps, dilations), *map(mul, steps, strides))
    return as_strided(x, (*x.shape[:lead], *kernel, *counts), byte_strides, writeable=False)


windows.shards_by_axes(linear_in=["x"])


@windows.result_type
def windows_type(x: TensorType, *, kernel: Sizes, strides: Sizes, dilations: Sizes) -> TensorType:
    lead = max(x.ndim - len(kernel), 0)
    counts = window_counts(x.shape[lead:], kernel, strides, dilations)
    return TensorType((*x.shape[:lead], *kernel, *counts), x.dtype)


@windows.vjp("x")
def windows_gradient(dy: Value, x_shape: Shape, strides: Sizes, dilations: Sizes) -> Value:
    return overlap_add(dy, extents=x_shape[-len(strides) :], strides=strides, dilations=dilations)


@windows.cases
def windows_cases(n: Extent) -> Cases:
    yield Case("1d", uniform(n(3), 7), kernel=(3,), strides=(2,), dilations=(1,))
    yield Case("2d-dilated", uniform(n(2), 4, 5), kernel=(2, 2), strides=(1, 2), dilations=(2, 1))


def _overlap_axes(x: TensorType, *, extents: Shape, **_: Any) -> str:
    return f"*lead [*windows]@{-2 * len(extents)} -> *lead *_"


@primitive(Kind.SUM, family=_FAMILY, axes=_overlap_axes)
def overlap_add(x: Array, *, extents: Shape, strides: Sizes, dilations: Sizes) -> Any:
    """Adds every window back where it lies in axes of those extents: the adjoint of `windows`."""
    result = np.zeros((*x.shape[: -2 * len(extents)], *extents), x.dtype)
    for places, part in overlap_terms(x.shape, strides, dilations):
        result[places] += x[part]
    return result


overlap_add.shards_by_axes(linear_in=["x"])


def overlap_terms(shape: Shape, strides: Sizes, dilations: Sizes) -> Iterator[tuple[Any, Any]]:
    """Where each tap of all windows goes, and its index in x; or each window, if they are fewer."""
    rank = len(strides)
    lead, every = (slice(None),) * (len(shape) - 2 * rank), (slice(None),) * rank
    taps, windows = (shape[-2 * rank : -rank], dilations), (shape[-rank:], strides)
    is_by_tap = math.prod(taps[0]) <= math.prod(windows[0])
    (counts, jumps), (sizes, steps) = (taps, windows) if is_by_tap else (windows, taps)
    for one in itertools.product(*map(range, counts)):
        spans = zip(one, jumps, sizes, steps, strict=True)
        places = (slice(i * jump, i * jump + size * step, step) for i, jump, size, step in spans)
        yield (*lead, *places), (*lead, *(one + every if is_by_tap else every + one))


@overlap_add.result_type
def overlap_add_type(
    x: TensorType, *, extents: Shape, strides: Sizes, dilations: Sizes
) -> TensorType:
    rank = len(extents)
    counts = window_counts(extents, x.shape[-2 * rank : -rank], strides, dilations)
    require(counts == x.shape[-rank:], f"those extents hold {counts} windows")
    return TensorType((*x.shape[: -2 * rank], *extents), x.dtype)


@overlap_add.vjp("x")
def overlap_add_gradient(dy: Value, x_shape: Shape, strides: Sizes, dilations: Sizes) -> Value:
    kernel = x_shape[-2 * len(strides) : -len(strides)]
    return windows(dy, kernel=kernel, strides=strides, dilations=dilations)


@overlap_add.cases
def overlap_add_cases(n: Extent) -> Cases:
    yield Case("1d", uniform(n(3), 3, 3), extents=(8,), strides=(2,), dilations=(1,))
    x = uniform(n(2), 2, 2, 2, 2)
    yield Case("2d-dilated", x, extents=(4, 5), strides=(1, 2), dilations=(2, 1))


def _unfolded_axes(x: TensorType, *, axis: int, **_: Any) -> str:
    return f"... [n]@axis -> ... n'@{axis % x.ndim} size"


@composite(family=_FAMILY, axes=_unfolded_axes, dtypes=ALL)
def unfold_axis(x: Value, *, axis: int, size: int, step: int) -> Value:
    """The windows of that size, `step` apart along `axis`, with their elements along a new one."""
    axis = normal_axis(axis, x.ndim)
    patches = windows(move_axis(x, axis, -1), kernel=(size,), strides=(step,), dilations=(1,))
    return move_axis(patches, -1, axis)


@unfold_axis.cases
def unfold_axis_cases(n: Extent) -> Cases:
    yield Case("first-axis", uniform(n(6), n(2)), axis=-2, size=3, step=2)
    yield Case("too-long", uniform(2, 3), axis=0, size=3, step=1).refused()


@composite(family=_FAMILY, axes="batch [channels *space] -> batch rows places")
def unfold(x: Value, *, kernel: Sizes, strides: Sizes, pads: Pads, dilations: Sizes) -> Value:
    """The windows of x[N, C, *space], padded with zeros, as columns: [N, C * taps, places]."""
    require(x.ndim == len(kernel) + 2, "it needs a size per spatial axis")
    patches = windows(pad(x, pads=pads), kernel=kernel, strides=strides, dilations=dilations)
    rows, places = x.shape[1] * math.prod(kernel), math.prod(patches.shape[x.ndim :])
    return reshape(patches, shape=(x.shape[0], rows, places))


unfold.shards_by_axes(linear_in=["x"])


@composite(family=_FAMILY, axes="batch [rows places] -> batch channels *_")
def fold(
    x: Value, *, extents: Shape, kernel: Sizes, strides: Sizes, pads: Pads, dilations: Sizes
) -> Value:
    """Adds each column back where it lies in an image of those extents: `unfold`'s adjoint."""
    require(x.ndim == 3 and len(extents) == len(pads), "it takes [N, C * taps, places]")
    outer = tuple(extent + sum(both) for extent, both in zip(extents, pads, strict=True))
    counts, taps = window_counts(outer, kernel, strides, dilations), math.prod(kernel)
    require(x.shape[1] % taps == 0, f"the rows must be a multiple of {taps}")
    require(x.shape[2] == math.prod(counts), f"those extents hold {counts} windows")
    patches = reshape(x, shape=(x.shape[0], x.shape[1] // taps, *kernel, *counts))
    image = overlap_add(patches, extents=outer, strides=strides, dilations=dilations)
    return pad(image, pads=tuple((-before, -after) for before, after in pads))


fold.shards_by_axes(linear_in=["x"])


_PLANE = {"kernel": (2, 2), "strides": (2, 1), "pads": ((1, 1), (0, 0)), "dilations": (1, 2)}


@unfold.cases
def unfold_cases(n: Extent) -> Cases:
    yield Case("strided-dilated", uniform(n(2), n(3), 3, 5), **_PLANE)


@fold.cases
def fold_cases(n: Extent) -> Cases:
    yield Case("strided-dilated", uniform(n(2), 8, 6), extents=(3, 5), **_PLANE)
    yield Case("other-places", uniform(1, 8, 5), extents=(3, 5), **_PLANE).refused()
