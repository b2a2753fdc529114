"""Padding with a constant, or with the tensor's own edges."""

from typing import Any

from refflow.core.cases import Case, Cases, Extent, uniform
from refflow.core.dtypes import ALL, Scalar
from refflow.core.errors import require
from refflow.core.op import composite
from refflow.core.sharding import WHOLE, P, Signature, linear, never_chosen, splits
from refflow.core.value import TensorType, Value
from refflow.ops._shapes import replaced
from refflow.ops.shaping import broadcast_to
from refflow.ops.slicing import Pads, concat, narrow, padded


def _reflected(x: Value, axis: int, before: int, after: int) -> tuple[Value, Value]:
    size = x.shape[axis]
    require(max(before, after) < size, "a reflection must be shorter than its axis")
    return narrow(x, axis, before, before, -1), narrow(x, axis, size - 2, after, -1)


def _replicated(x: Value, axis: int, before: int, after: int) -> tuple[Value, Value]:
    def edge(place: int, count: int) -> Value:
        return broadcast_to(narrow(x, axis, place, 1), shape=replaced(x.shape, axis, count))

    return edge(0, before), edge(x.shape[axis] - 1, after)


def _wrapped(x: Value, axis: int, before: int, after: int) -> tuple[Value, Value]:
    size = x.shape[axis]
    require(max(before, after) <= size, "circular padding cannot wrap around more than once")
    return narrow(x, axis, size - before, before), narrow(x, axis, 0, after)


_BORDERS = {"reflect": _reflected, "replicate": _replicated, "circular": _wrapped}


@composite(dtypes=ALL)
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
        for axis, counts in enumerate(added):
            if any(counts):
                first, last = _BORDERS[mode](x, axis, *counts)
                x = concat(first, x, last, axis=axis)
    for axis, (before, after) in enumerate(pads):
        if min(before, after) < 0:
            x = narrow(x, axis, -min(before, 0), x.shape[axis] + min(before, 0) + min(after, 0))
    return x


@pad.sharding
def _(x: TensorType, *, pads: Pads, mode: str, fill: Scalar) -> list[Signature]:
    first = x.ndim - len(pads)
    kept: list[Any] = [WHOLE if a >= first and any(pads[a - first]) else a for a in range(x.ndim)]
    return splits([kept], kept) + never_chosen(linear(P) if mode != "constant" or not fill else [])


@pad.cases
def _(n: Extent) -> Cases:
    x = uniform(n(2), 1, 3, 4)
    yield Case("constant", x, pads=((1, 0), (2, 1)), fill=1)
    yield Case("cropping", x, pads=((-1, 1), (1, -2)))
    for mode in _BORDERS:
        yield Case(mode, x, pads=((2, 1), (0, 3)), mode=mode)
    yield Case("long-reflection", x, pads=((0, 0), (4, 0)), mode="reflect").refused()
