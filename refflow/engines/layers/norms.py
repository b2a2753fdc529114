"""Normalisations and their gradients, a few rows at a time.

A row is all that shares one mean and one variance. Each row is read from memory once, and worked
on in the place of its result.
"""

import math
from collections.abc import Callable
from functools import reduce
from operator import iadd
from typing import NamedTuple

import numpy as np

from refflow.core.dtypes import Array
from refflow.engines.layers.images import reshaped
from refflow.engines.layers.products import each
from refflow.engines.threads import Result, spans

_BLOCK = 2**20
"""Elements. A pass over half as many barely pays for handing the GIL to another thread."""
_BUFFER = 256
"""numpy copies a broadcast operand into a buffer if rows are shorter than that buffer."""
_RUN = 512
"""Terms that are added in the tensor's own dtype. Their sums are added in float64."""


def _dots(a: Array, b: Array | None = None) -> Array:
    """The sums of a * b, or of a, along the last axis, which is kept."""
    *lead, size = a.shape
    whole = size - size % _RUN if size > 8 * _RUN else 0
    ones = np.ones(max(size - whole, _RUN), a.dtype)
    total: Array = np.vecdot(a[..., whole:], ones[: size - whole] if b is None else b[..., whole:])
    if whole:
        runs = [x[..., :whole].reshape(*lead, -1, _RUN) for x in (a, b) if x is not None]
        total = total + np.vecdot(runs[0], ones if b is None else runs[1]).sum(-1, np.float64)
    return total[..., None]


def _means(a: Array, b: Array | None = None) -> Array:
    """[rows, 1, 1], for arrays [rows, channels, places]."""
    count = math.prod(a.shape[1:])
    flat = (x.reshape(len(a), 1, count) for x in (a, b) if x is not None)
    return (_dots(*flat) / count).astype(a.dtype)


class Rows(NamedTuple):
    """One normalisation. Its tensors have their rows along the first axis."""

    shape: tuple[int, int, int]
    """Rows, the channels in a row, and the places in a channel."""
    gamma: Array
    """[rows, channels, 1], or [1, 1, places] if all rows share it. So is beta."""
    beta: Array | None
    epsilon: float
    centres: bool = True

    def forward(self, x: Array, y: Array) -> tuple[Array, Array]:
        """Fills y, and gives the mean and the biased variance of each row."""

        def fill(rows: slice) -> tuple[Array, Array]:
            mean, variance = self._centre(x, rows, target := y.reshape(self.shape)[rows])
            self._finish(target, variance, rows)
            return mean, variance

        means, variances = zip(*self._each(fill), strict=True)
        return np.concatenate(means).ravel(), np.concatenate(variances).ravel()

    def forward_given(self, x: Array, mean: Array, variance: Array, y: Array) -> None:
        """Fills y, with statistics that are given."""

        def fill(rows: slice) -> None:
            target = y.reshape(self.shape)[rows]
            np.subtract(self._part(x, rows), mean[rows, None, None], out=target)
            self._finish(target, variance[rows, None, None], rows)

        self._each(fill)

    def backward(self, x: Array, dy: Array, dx: Array) -> tuple[Array, Array]:
        """Fills dx, and gives the gradients of gamma and beta."""
        count = math.prod(self.shape[1:])

        def fill(rows: slice) -> tuple[Array, Array]:
            standard, factors = dx.reshape(self.shape)[rows], self._part(dy, rows)
            scale = self._scale(self._centre(x, rows, standard)[1])
            standard *= scale
            if self._is_shared:
                sums = np.einsum("rcp,rcp->p", factors, standard), np.einsum("rcp->p", factors)
            else:
                sums = _dots(factors, standard), _dots(factors)
            if self.gamma.shape[1:] == (1, 1):
                scale = scale * self.gamma[rows]
                along, level = ((total / count).astype(dx.dtype) for total in sums)
            else:
                factors = factors * self._own(self.gamma, rows)
                along, level = _means(factors, standard), _means(factors)
            standard *= along
            if self.centres:
                standard += level
            np.subtract(factors, standard, out=standard)
            standard *= scale
            return sums

        terms = zip(*self._each(fill), strict=True)
        dgamma, dbeta = (
            reduce(iadd, xs) if self._is_shared else np.concatenate(xs) for xs in terms
        )
        return dgamma, dbeta

    @property
    def _is_shared(self) -> bool:
        return bool(self.gamma.shape[2] > 1)

    def _each(self, work: Callable[[slice], Result]) -> list[Result]:
        row = math.prod(self.shape[1:])
        rows = min(_BLOCK // row, max(-(-self.shape[0] // 2), _BLOCK // 2 // row))

        def unbuffered(part: slice) -> Result:
            with np.errstate():
                if self.shape[2] >= _BUFFER:
                    np.setbufsize(_BUFFER)
                return work(part)

        return each(unbuffered, spans(self.shape[0], rows))

    def _part(self, x: Array, rows: slice) -> Array:
        part = reshaped(x[rows], -1, *self.shape[1:])
        return part if part.strides[-1] == part.itemsize else part.copy()

    def _own(self, parameter: Array, rows: slice) -> Array:
        return parameter if self._is_shared else parameter[rows]

    def _scale(self, variance: Array) -> Array:
        return np.asarray(1 / np.sqrt(variance + self.epsilon))

    def _centre(self, x: Array, rows: slice, target: Array) -> tuple[Array, Array]:
        part = self._part(x, rows)
        mean = _means(part) if self.centres else np.zeros((), x.dtype)[None]
        np.subtract(part, mean, out=target)
        return mean, _means(target, target)

    def _finish(self, centred: Array, variance: Array, rows: slice) -> None:
        if self._is_shared:
            centred *= self._scale(variance)
            centred *= self.gamma
        else:
            centred *= self._scale(variance) * self.gamma[rows]
        if self.beta is not None:
            centred += self._own(self.beta, rows)
