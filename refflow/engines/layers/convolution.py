"""Convolution and its two adjoints, a block of windows at a time.

Images are [C, N, *space]. A result lies in that order in memory, so that the next layer multiplies
it as it is, and each channel is one run for batch normalisation.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from operator import iadd
from typing import NamedTuple

import numpy as np

from refflow.core.dtypes import Array
from refflow.core.value import Shape
from refflow.engines.layers import depthwise
from refflow.engines.layers.images import Block, Window, blocks, copy_into, patches, reshaped
from refflow.engines.layers.products import each, product
from refflow.engines.threads import spans

_COPIED = 2**20
"""Elements of the windows of a block. Over a quarter of that is cut in two, for two threads."""
_LEAST_PLACES = 1024
"""With many filters. BLAS packs them again for each block."""
_MOST_SUMS = 8
"""Partial sums of a filter gradient, each of which takes as much memory as the filters."""


def _blocks(x: Array, y: Array, window: Window) -> list[Block]:
    rows = max(len(x) * math.prod(window.kernel), len(y))
    copied = min(_COPIED, max(rows * y[0].size // 2, _COPIED // 4))
    return blocks(y.shape[1:], max(-(-copied // rows), min(8 * len(y), _LEAST_PLACES)))


def _columns(x: Array, window: Window, block: Block, counts: Shape, groups: int) -> Array:
    """[groups, C / groups * taps, places]."""
    found = patches(x[:, block[0]], window.from_row(block[1].start), counts)
    places = found.shape[1] * math.prod(counts)
    return reshaped(np.moveaxis(found, 1, x.ndim - 1), groups, -1, places)


def _is_depthwise(x: Array, y: Array, window: Window, groups: int) -> bool:
    return groups == len(x) == len(y) and depthwise.suits(window)


def convolve(x: Array, weight: Array, y: Array, window: Window, groups: int) -> None:
    """Fills y."""
    if not (_is_depthwise(x, y, window, groups) and depthwise.convolve(x, weight, window, y)):
        _multiply(x, weight.reshape(groups, len(y) // groups, -1), window, y)


def _multiply(x: Array, filters: Array, window: Window, y: Array) -> None:
    def fill(block: Block) -> None:
        target = y[:, *block]
        columns = _columns(x, window, block, target.shape[2:], len(filters))
        if y.flags.c_contiguous:
            product(filters, columns, target.reshape(*filters.shape[:2], -1))
        else:
            copy_into(target, product(filters, columns).reshape(target.shape))

    each(fill, _blocks(x, y, window))


def filter_gradient(x: Array, dy: Array, dw: Array, window: Window, groups: int) -> None:
    """Fills dw."""
    if _is_depthwise(x, dy, window, groups) and depthwise.filter_gradient(x, dy, window, dw):
        return
    parts, total = _blocks(x, dy, window), dw.reshape(groups, len(dw) // groups, -1)

    def term(at: int) -> Array:
        factors = dy[:, *parts[at]]
        columns = _columns(x, window, parts[at], factors.shape[2:], groups)
        return product(reshaped(factors, *total.shape[:2], -1), columns.mT, None if at else total)

    runs = spans(len(parts), -(-len(parts) // _MOST_SUMS))
    reduce(iadd, each(lambda run: reduce(iadd, map(term, range(run.start, run.stop))), runs))


class _Phase(NamedTuple):
    """Along one axis, the places with one remainder by the stride, and the taps that reach them."""

    places: slice
    taps: slice
    dilation: int
    before: int


def _phases(size: int, stride: int, dilation: int, before: int) -> Iterator[_Phase]:
    common = math.gcd(stride, dilation)
    period = stride // common
    for last in range(max(size - period, 0), size):
        shift, remainder = divmod(last * dilation - before, stride)
        places, taps = slice(remainder, None, stride), slice(last, None, -period)
        yield _Phase(places, taps, dilation // common, shift)


def _turned(
    by_axis: Sequence[Iterable[_Phase]], weight: Array, dx: Array
) -> Iterator[tuple[Array, Window, Array]]:
    """For each phase of dx: the filters and the window that give it from dy, and its elements."""
    for phase in itertools.product(*by_axis):
        places, taps, dilations, before = zip(*phase, strict=True)
        filters, target = weight[..., *taps], dx[..., *places]
        if target.size:
            yield filters, Window(filters.shape[2:], (1,) * len(taps), dilations, before), target


def image_gradient(dy: Array, weight: Array, dx: Array, window: Window, groups: int) -> None:
    """Fills dx. Each phase is a convolution of dy with some of the taps, turned around."""
    by_axis = [list(_phases(*axis)) for axis in zip(*window, strict=True)]
    if tuple(map(len, by_axis)) != window.strides:
        dx[...] = 0
    if _is_depthwise(dx, dy, window, groups):
        size, stride, dilation, before = (sizes[-1] for sizes in window)
        parts = _turned([*by_axis[:-1], _phases(size, 1, dilation, before)], weight, dx)
        if all(depthwise.convolve(dy, *part, spread=stride) for part in parts):
            return
        dx[...] = 0
    for filters, turned, target in _turned(by_axis, weight, dx):
        rows = np.moveaxis(filters, 1, -1).reshape(groups, -1, filters.shape[1])
        _multiply(dy, rows.mT, turned, target)
