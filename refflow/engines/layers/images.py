"""Parts of an image x[C, N, *space], and their windows."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from refflow.core.dtypes import Array
from refflow.core.value import Shape
from refflow.engines import transposing
from refflow.engines.threads import spans
from refflow.ops.nn.windows import Sizes, reach, windows

Block = tuple[slice, slice]
"""Some examples, and some places along the first spatial axis."""


class Window(NamedTuple):
    """`before` is the padding before each axis. That after it follows from the result's shape."""

    kernel: Sizes
    strides: Sizes
    dilations: Sizes
    before: Sizes

    def from_row(self, start: int) -> "Window":
        """For the results from that place along the first axis on."""
        return self._replace(before=(self.before[0] - start * self.strides[0], *self.before[1:]))


def blocks(shape: Shape, most: int) -> list[Block]:
    """Runs of about so many places of a result [N, *space], which lie together in memory."""
    batch, rows, *rest = shape
    if (places := rows * math.prod(rest)) <= most:
        return [(examples, slice(0, rows)) for examples in spans(batch, most // places)]
    parts = spans(rows, most // math.prod(rest))
    return [(slice(n, n + 1), part) for n in range(batch) for part in parts]


def copy_into(target: Array, source: Array) -> None:
    """numpy starts its inner loop again for each row, unless the row is taken as one element."""
    if source.strides[-1] == target.strides[-1] == source.itemsize and source.size:
        row = np.dtype((np.void, source.shape[-1] * source.itemsize))
        target.view(row)[...] = source.view(row)
    elif transposing.is_crosswise(source, target):
        transposing.copy(source, target)
    else:
        target[...] = source


def reshaped(x: Array, *shape: int) -> Array:
    try:
        return x.reshape(shape, copy=False)
    except ValueError:
        copy_into(copy := np.empty(x.shape, x.dtype), x)
        return copy.reshape(shape)


def patches(x: Array, window: Window, counts: Shape, fill: float = 0) -> Array:
    """So many windows, as [C, N, *taps, *places]. It copies x only to pad it."""
    kernel, strides, dilations, before = window
    extents = reach(counts, kernel, strides, dilations)
    inner, outer = zip(*_overlaps(x.shape[2:], before, extents), strict=True)
    image = held = x[..., *inner]
    if held.shape[2:] != extents:
        image = np.full(x.shape[:2] + extents, fill, x.dtype)
        copy_into(image[..., *outer], held)
    return np.asarray(windows.formula(image, kernel=kernel, strides=strides, dilations=dilations))


def _overlaps(sizes: Shape, befores: Sizes, extents: Shape) -> Iterator[tuple[slice, slice]]:
    for size, before, extent in zip(sizes, befores, extents, strict=True):
        start, place = max(-before, 0), max(before, 0)
        count = max(min(size - start, extent - place), 0)
        yield slice(start, start + count), slice(place, place + count)
