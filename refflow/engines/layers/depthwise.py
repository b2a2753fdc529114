"""Convolution in which each channel has one filter of its own.

The matrix product over single windows would have one row. So a run of results along the last axis
is taken at once: it is the product of what its windows cover with a band matrix, in which each
column is the filter, moved on by a stride. The zeros beside the band would spoil an infinity, so
both functions say whether their result is finite.
"""

import itertools
import math
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import as_strided

from refflow.core.dtypes import Array
from refflow.core.value import Shape
from refflow.engines.layers.images import Block, Window, blocks, copy_into, patches, reshaped
from refflow.engines.layers.products import each
from refflow.engines.threads import Result, spans

_RUN = 16
_PRODUCT = 900_000
"""Multiplications for one channel of a block. Below a million, OpenBLAS packs no factors."""
_BLOCK = 2**25
"""The same for all its channels."""


def suits(window: Window) -> bool:
    """Whether enough of a band matrix is the band."""
    return window.strides[-1] <= 4 and window.dilations[-1] <= 32


class _Runs:
    """The results [C, N, *space] of a block, as runs along the last axis."""

    def __init__(self, window: Window, block: Block, shape: Shape, spread: int = 1) -> None:
        self._window, self._examples = window.from_row(block[1].start), block[0]
        self._count = -(-shape[-1] // _RUN)
        self.length = -(-shape[-1] // (self._count * spread)) * spread
        self.shape = (*shape[:-1], self._count * self.length)
        size, self._stride, self._dilation, before = (sizes[-1] for sizes in self._window)
        self._span = (self.length - 1) * self._stride + (size - 1) * self._dilation + 1
        self._held = range(before % spread, self._span, spread)
        """Which of the places that a run covers have an element."""
        last = len(self._held), self.length * self._stride // spread, 1, before // spread
        pairs = zip(self._window, last, strict=True)
        self._by_run = Window(*((*sizes[:-1], size) for sizes, size in pairs))

    def sources(self, x: Array) -> Array:
        """[C, runs, what a run's windows cover]."""
        found = patches(x[:, self._examples], self._by_run, (*self.shape[2:-1], self._count))
        taps, places = range(2, x.ndim), range(x.ndim, found.ndim)
        width = math.prod(self._by_run.kernel)
        return reshaped(found.transpose(0, 1, *places, *taps), len(x), -1, width)

    def matrices(self, filters: Array) -> Array:
        """[C, what a run's windows cover, place in a run]."""
        matrices = np.zeros((*filters.shape[:-1], self._span, self.length), filters.dtype)
        self.band(matrices)[...] = filters[..., None]
        held = matrices[..., self._held.start :: self._held.step, :]
        return reshaped(held, len(filters), -1, self.length)

    def band(self, matrices: Array) -> Array:
        """[C, *kernel, place in a run]: the elements at which the filters stand."""
        shape = (len(matrices), *self._window.kernel, self.length)
        matrices = matrices.reshape(*shape[:-2], self._span, self.length)
        *steps, down, right = matrices.strides
        strides = (*steps, self._dilation * down, self._stride * down + right)
        return as_strided(matrices, shape, strides)


def _by_block(
    work: Callable[[slice, Block], Result], window: Window, shape: Shape
) -> list[tuple[slice, Result]]:
    size, stride, dilation, _ = (sizes[-1] for sizes in window)
    terms = math.prod(window.kernel[:-1]) * (_RUN * stride + (size - 1) * dilation)
    groups = spans(shape[0], _BLOCK // min(math.prod(shape[1:]) * terms, _PRODUCT))
    parts = itertools.product(groups, blocks(shape[1:], _PRODUCT // terms))
    return each(lambda part: (part[0], work(*part)), list(parts))


def convolve(x: Array, weight: Array, window: Window, y: Array, spread: int = 1) -> bool:
    """The elements of x count as `spread` apart along the last axis, with zeros between them."""

    def fill(channels: slice, block: Block) -> bool:
        target = y[channels, *block]
        runs = _Runs(window, block, target.shape, spread)
        is_direct = runs.shape == target.shape and y.flags.c_contiguous
        found = target if is_direct else np.empty(runs.shape, y.dtype)
        rows = found.reshape(len(target), -1, runs.length)
        np.matmul(runs.sources(x[channels]), runs.matrices(weight[channels, 0]), out=rows)
        if not is_direct:
            copy_into(target, found[..., : target.shape[-1]])
        return bool(np.isfinite(found).all())

    return all(is_finite for _, is_finite in _by_block(fill, window, y.shape))


def filter_gradient(x: Array, dy: Array, window: Window, dw: Array) -> bool:
    def term(channels: slice, block: Block) -> Array:
        given = factors = dy[channels, *block]
        runs = _Runs(window, block, given.shape)
        if runs.shape != given.shape:
            factors = np.zeros(runs.shape, dy.dtype)
            copy_into(factors[..., : given.shape[-1]], given)
        matrices = runs.sources(x[channels]).mT @ reshaped(factors, len(given), -1, runs.length)
        return np.asarray(runs.band(matrices).sum(-1))

    dw[...] = 0
    for channels, found in _by_block(term, window, dy.shape):
        dw[channels, 0] += found
    return bool(np.isfinite(dw).all())
