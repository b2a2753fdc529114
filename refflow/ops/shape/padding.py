"""Padding with a constant, or with the tensor's own edges."""

from typing import Any

from refflow.core.cases import Case, Cases, Extent, uniform
from refflow.core.dtypes import ALL, Scalar
from refflow.core.errors import require
from refflow.core.op import composite
from refflow.core.sharding import WHOLE, P, Signature, linear, never_chosen, splits
from refflow.core.traits import FOLLOWS, Family
from refflow.core.value import TensorType, Value
from refflow.ops._shapes import holds_its_fill
from refflow.ops.elementwise.arithmetic import clip, maximum, minimum
from refflow.ops.elementwise.division import mod
from refflow.ops.index.indexing import gather
from refflow.ops.shape.positions import iota
from refflow.ops.shape.slicing import Pads, narrow, padded

_FAMILY = Family("padding", FOLLOWS)


def _reflected(place: Value, size: int, reach: int) -> Value:
    require(reach < size, "a reflection must be shorter than its axis")
    return minimum(maximum(place, -place), 2 * (size - 1) - place)


def _replicated(place: Value, size: int, reach: int) -> Value:
    return clip(place, low=0, high=size - 1)


def _wrapped(place: Value, size: int, reach: int) -> Value:
    require(reach <= size, "circular padding cannot wrap around more than once")
    return mod(place, size)


_BORDERS = {"reflect": _reflected, "replicate": _replicated, "circular": _wrapped}


def _pad_axes(x: TensorType, *, pads: Pads, **_: Any) -> str:
    return f"... [*padded]@{x.ndim - len(pads)} -> ... *padded'"


@composite(family=_FAMILY, axes=_pad_axes, dtypes=ALL)
def pad(x: Value, *, pads: Pads, mode: str = "constant", fill: Scalar = 0) -> Value:
    """x with (before, after) elements added along each of its last axes. A negative count crops.

    They are `fill` (constant), the mirror image about the edge element (reflect), copies of that
    element (replicate), or the elements at the other end (circular).
    """
    require(mode == "constant" or mode in _BORDERS, f"there is no mode {mode!r}")
    require(len(pads) <= x.ndim, "there are more pads than axes")
    pads = ((0, 0),) * (x.ndim - len(pads)) + pads
    added = tuple((max(before, 0), max(after, 0)) for before, after in pads)
    if mode == "constant":
        x = padded(x, added, fill)
    else:
        for axis, (size, (before, after)) in enumerate(zip(x.shape, added, strict=True)):
            if before or after:
                require(size, "an empty axis has no edge")
                places = iota(size=before + size + after) - before
                x = gather(x, _BORDERS[mode](places, size, max(before, after)), axis=axis)
    for axis, (before, after) in enumerate(pads):
        if min(before, after) < 0:
            x = narrow(x, axis, -min(before, 0), x.shape[axis] + min(before, 0) + min(after, 0))
    return x


@pad.sharding
def pad_sharding(x: TensorType, *, pads: Pads, mode: str, fill: Scalar) -> list[Signature]:
    first = x.ndim - len(pads)
    kept: list[Any] = [WHOLE if a >= first and any(pads[a - first]) else a for a in range(x.ndim)]
    return splits([kept], kept) + never_chosen(linear(P) if mode != "constant" or not fill else [])


@pad.judged
def may_crop_first(x: TensorType, *, pads: Pads, mode: str, fill: Scalar) -> bool:
    """Some frameworks crop and then pad, and others pad and then crop."""
    cuts = [-min(before, 0) - min(after, 0) for before, after in pads]
    sizes = x.shape[x.ndim - len(pads) :]
    leaves_some = all(cut < size or not cut for cut, size in zip(cuts, sizes, strict=True))
    return leaves_some and not (mode == "circular" and any(cuts)) and holds_its_fill(x, fill=fill)


@pad.cases
def pad_cases(n: Extent) -> Cases:
    x = uniform(n(2), 1, 3, 4)
    yield Case("constant", x, pads=((1, 0), (2, 1)), fill=1)
    yield Case("cropping", x, pads=((-1, 1), (1, -2)))
    for mode in _BORDERS:
        yield Case(mode, x, pads=((2, 1), (0, 3)), mode=mode)
    yield Case("long-reflection", x, pads=((0, 0), (4, 0)), mode="reflect").refused()
