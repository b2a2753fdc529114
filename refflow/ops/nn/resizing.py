"""Resizing images, and the interpolation weights that all sampling shares."""

from fractions import Fraction
from typing import Any

import numpy as np

from refflow.core.cases import Case, Cases, Extent, uniform
from refflow.core.dtypes import Array
from refflow.core.errors import require
from refflow.core.op import composite
from refflow.core.traits import FOLLOWS, Family
from refflow.core.value import Shape, TensorType, Value
from refflow.ops._axes import (
    by_plane,
)
from refflow.ops.elementwise.activations import relu
from refflow.ops.elementwise.arithmetic import clip
from refflow.ops.elementwise.division import floor_divide
from refflow.ops.index.indexing import gather
from refflow.ops.nn.windows import channels_first, in_layout
from refflow.ops.shape.positions import iota
from refflow.ops.shape.shaping import as_dtype, reshape

_FAMILY = Family("resampling", FOLLOWS)

MODES = ("nearest", "linear", "cubic")
_KEYS_A = -0.75


def interpolation_weights(fraction: Value, mode: str) -> dict[int, Value]:
    """The weight of each neighbour, by its offset from the one that the point lies just past."""
    if mode == "linear":
        return {0: 1 - fraction, 1: fraction}

    def near(distance: Value) -> Value:
        return ((_KEYS_A + 2) * distance - (_KEYS_A + 3)) * distance * distance + 1

    def far(distance: Value) -> Value:
        return (((distance - 5) * distance + 8) * distance - 4) * _KEYS_A

    return {-1: far(1 + fraction), 0: near(fraction), 1: near(1 - fraction), 2: far(2 - fraction)}


def _step(size: int, count: int, scale: float | None, align_corners: bool = False) -> Fraction:
    if align_corners:
        return Fraction(size - 1, max(count - 1, 1))
    return (1 / Fraction(scale)).limit_denominator(2**20) if scale else Fraction(size, count)


def _resized(
    x: Value, axis: int, count: int, step: Fraction, mode: str, centred: bool, rounds_step: bool
) -> Value:
    """Which elements are read is worked out in integers, so that no rounding can change it."""
    last, unit = x.shape[axis] - 1, 2 * step.denominator
    reach = (2 * iota(size=count) + int(centred)) * step.numerator
    below = floor_divide(reach - centred * step.denominator, unit)
    if mode == "nearest":
        return gather(x, clip(below, high=last), axis=axis)
    wide = x.dtype.accumulator
    if rounds_step:
        point = (as_dtype(iota(size=count), wide) + centred / 2) * float(step)
    else:
        point = as_dtype(reach, wide) / unit
    fraction = point - centred / 2 - as_dtype(below, wide)
    fraction = reshape(fraction, shape=(count,) + (1,) * (x.ndim - axis - 1))
    weights = interpolation_weights(fraction, mode)
    if rounds_step and mode == "linear":  # the point may then slip past an element
        weights |= {-1: relu(-fraction), 2: relu(fraction - 1)}
    first, *others = (
        gather(x, clip(below + offset, low=0, high=last), axis=axis) * as_dtype(weight, x.dtype)
        for offset, weight in weights.items()
    )
    return sum(others, first)


@composite(family=_FAMILY, axes=by_plane, widens=True)
def resize(
    x: Value,
    *,
    extents: Shape,
    mode: str = "nearest",
    align_corners: bool = False,
    scales: tuple[float, ...] | None = None,
    channels_last: bool = False,
) -> Value:
    """x[N, C, *space] resampled to those extents, one axis after another.

    With s the scale, or else the ratio of the sizes, element i is the one at floor(i / s)
    (nearest), or is interpolated at (i + 0.5) / s - 0.5 from two neighbours (linear) or from four
    by Keys's kernel with a = -0.75 (cubic). With `align_corners` the first and the last elements
    coincide instead. The edge elements stand for those beyond them.
    """
    require(mode in MODES, f"the mode must be one of {', '.join(MODES)}")
    require(not (align_corners and mode == "nearest"), "only interpolation can align corners")
    require(
        x.ndim - 2 == len(extents) == len(scales or extents), "it needs a size per spatial axis"
    )
    return _on_each_axis(x, extents, mode, align_corners, scales, channels_last)


@resize.variant
def resize_variant(x: Value, **attrs: Any) -> Value | None:
    """Kernels multiply each position by a step that they have rounded."""
    return None if attrs["mode"] == "nearest" else _on_each_axis(x, **attrs, rounds_step=True)


def _on_each_axis(
    x: Value,
    extents: Shape,
    mode: str,
    align_corners: bool,
    scales: tuple[float, ...] | None,
    channels_last: bool,
    rounds_step: bool = False,
) -> Value:
    x, centred = channels_first(x, channels_last), mode != "nearest" and not align_corners
    require(min(x.shape[2:] + extents + (scales or ())) > 0, "sizes and scales must be positive")
    for axis, count in reversed(list(enumerate(extents, 2))):
        size = x.shape[axis]
        step = _step(size, count, scales[axis - 2] if scales else None, align_corners)
        if count != size:
            x = _resized(x, axis, count, step, mode, centred, rounds_step)
    return in_layout(x, channels_last)


resize.shards_by_axes(linear_in=["x"], offered="batch")


@resize.judged
def reads_the_same_in_floats(x: TensorType, *, extents: Shape, mode: str, **attrs: Any) -> bool:
    """Kernels find the nearest element by a rounded scale, which may fall short of a boundary."""
    space = x.shape[1:-1] if attrs["channels_last"] else x.shape[2:]
    steps = map(_step, space, extents, attrs["scales"] or [None] * len(space))
    return mode != "nearest" or all(map(_floors_alike, extents, steps))


def _floors_alike(count: int, step: Fraction) -> bool:
    exact = np.arange(count) * step.numerator // step.denominator
    places: list[Array] = [np.arange(count, dtype=dtype) for dtype in (np.float32, np.float64)]
    ways = (way for at in places for way in (at * float(step), at / float(1 / step)))
    return all(np.array_equal(np.floor(way), exact) for way in ways)


@resize.cases
def resize_cases(n: Extent) -> Cases:
    x = uniform(n(2), 2, 3, 4)
    for mode, name in zip(MODES, ("nearest", "bilinear", "bicubic"), strict=True):
        yield Case(name, x, extents=(5, 3), mode=mode)
        if mode != "nearest":
            yield Case(f"{name}-aligned", x, extents=(4, 6), mode=mode, align_corners=True)
    yield Case("nearest-nhwc", uniform(1, 2, 3, n(3)), extents=(4, 6), channels_last=True)
    yield Case("linear-by-scale", uniform(1, n(2), 5), extents=(7,), mode="linear", scales=(1.5,))
    yield Case("trilinear", uniform(1, 1, 2, 3, 2), extents=(3, 2, 4), mode="linear")
    yield Case("to-nothing", x, extents=(0, 2)).refused()
