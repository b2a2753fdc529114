"""Copies between arrays whose innermost axes differ.

numpy then reads one element from each of many rows. At the widths that models have, those rows
share a few sets of the cache, and the copy takes ten times as long. So each tile first goes to a
buffer with rows of another length.
"""

import itertools
from typing import Any

import numpy as np

from refflow.core.dtypes import Array
from refflow.engines import threads

_ROWS, _COLUMNS = 512, 256
_GAP = 16
_LEAST_PLANE = 2**15


def _innermost(x: Array) -> int:
    return min(range(x.ndim), key=lambda axis: (x.shape[axis] == 1, abs(x.strides[axis])))


def is_crosswise(source: Array, target: Array) -> bool:
    if source.shape != target.shape or source.size < _LEAST_PLANE or not all(source.strides):
        return False
    along, across = _innermost(source), _innermost(target)
    sizes = source.shape[along], source.shape[across]
    return along != across and min(sizes) >= _GAP and sizes[0] * sizes[1] >= _LEAST_PLANE


def copy(source: Array, target: Array) -> None:
    """They lie crosswise."""
    axes = _innermost(target), _innermost(source)
    source, target = (np.moveaxis(x, axes, (-2, -1)) for x in (source, target))
    *planes, rows, columns = source.shape

    def move(tile: tuple[Any, ...]) -> None:
        part = source[tile]
        buffer = np.empty((len(part), _COLUMNS + _GAP), part.dtype)[:, : part.shape[1]]
        buffer[...] = part
        target[tile] = buffer

    cuts = threads.spans(rows, _ROWS), threads.spans(columns, _COLUMNS)
    threads.each(move, list(itertools.product(*map(range, planes), *cuts)))


def aligned(x: Array, other: Array) -> Array:
    """x, or if it lies crosswise to the other, a copy that lies as that does."""
    if not is_crosswise(x, other):
        return x
    copy(x, result := np.empty_like(other, x.dtype))
    return result
