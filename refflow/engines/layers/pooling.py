"""Max pooling, a few planes and one tap at a time. Images are [C, N, *space], or [N, C, *space]."""

import math
from collections.abc import Iterator
from functools import reduce
from operator import mul

import numpy as np

from refflow.core.dtypes import Array
from refflow.core.value import Shape
from refflow.engines import threads
from refflow.engines.layers.images import Block, Window, blocks, patches
from refflow.ops._shapes import replaced

_RESULTS = 2**17


def _taps(x: Array, window: Window, counts: Shape) -> Iterator[Array]:
    found = patches(x, window, counts, -math.inf)
    return (found[:, :, *tap] for tap in np.ndindex(*window.kernel))


def _along(window: Window, axis: int) -> Window:
    """The part of a window that lies along one axis."""
    pairs = zip(window, (1, 1, 1, 0), strict=True)
    return Window(*(replaced((other,) * len(own), axis, own[axis]) for own, other in pairs))


def largest(x: Array, window: Window, y: Array) -> bool:
    """Fills y. It takes one axis after another, so that the strided last one has least to do."""

    def fill(planes: Block) -> None:
        found = x[planes]
        for axis, count in enumerate(y.shape[2:]):
            counts = replaced(found.shape[2:], axis, count)
            found = reduce(np.maximum, _taps(found, _along(window, axis), counts))
        y[planes] = found

    threads.each(fill, blocks(y.shape, _RESULTS))
    return True


def _places(counts: Shape, steps: Array) -> Array:
    return np.asarray(sum(map(mul, np.indices(counts, sparse=True), steps)))


def first_largest(x: Array, window: Window, index: Array) -> bool:
    """Fills `index`. It fails at a NaN, and where the padding is as large as any element."""
    counts = index.shape[2:]
    steps = np.array([math.prod(x.shape[axis + 1 :]) for axis in range(2, x.ndim)])
    starts = _places(counts, steps * window.strides) - steps @ window.before
    offsets = _places(window.kernel, steps * window.dilations).ravel()
    narrow = np.min_scalar_type(len(offsets)).type

    def fill(planes: Block) -> bool:
        taps = map(np.array, _taps(x[planes], window, counts))
        best = next(taps)
        chosen = np.zeros_like(best, narrow)
        for at, tap in enumerate(taps, 1):
            np.maximum(chosen, (tap > best).view(np.uint8) * narrow(at), out=chosen)
            np.maximum(best, tap, out=best)
        np.add(offsets.take(chosen), starts, out=index[planes])
        return bool(best.min() > -math.inf)

    return all(threads.each(fill, blocks(index.shape, _RESULTS)))
