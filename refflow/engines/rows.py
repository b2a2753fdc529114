"""Shortcuts for large arrays, where numpy's inner loop is too short, or is not vectorised.

Each takes the formula's arguments, and gives None where it would not help.
"""

import itertools
import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from refflow.core.dtypes import Array
from refflow.core.op import Attrs, Op
from refflow.core.value import Shape
from refflow.engines.loops.walk import Order, order_of
from refflow.ops import reductions
from refflow.ops._shapes import normal_axes
from refflow.ops.index import indexing
from refflow.ops.reductions import Axes, scans

LEAST_SIZE = 2**15
SHORT = 16
"""Elements in a row. numpy takes longer to start on such a row than to finish it."""
_LONG = 256
_RUN = 1024
"""`einsum` adds so many in 4 lanes of 64 steps. Longer runs are added in pairs, to round less."""
_FEW_COLUMNS = 4
_LONGEST_COPIED = 4096
"""A call for each longer row takes less time than gathering the rows."""


def copy(target: Array, source: Array) -> None:
    """`np.copyto`. A short row is taken as one element, or else a column at a time."""
    length = target.shape[-1] if target.ndim > 1 else SHORT
    is_dense = length < SHORT and source.strides[-1] == target.strides[-1] == target.itemsize
    if length >= SHORT or source.dtype != target.dtype or source.flags.forc & target.flags.forc:
        np.copyto(target, source)
    elif is_dense and (length > _FEW_COLUMNS or length * target.itemsize in (8, 16)):
        row = f"V{length * target.itemsize}"
        np.copyto(target.view(row), source.view(row))
    elif length <= _FEW_COLUMNS:
        for at in range(length):
            np.copyto(target[..., at], source[..., at])
    else:
        np.copyto(target, source)


def _sum(x: Array, *, axes: Axes, keepdims: bool) -> Array | None:
    if x.dtype.kind == "f" and not all(x.strides):
        return _sum_of_repeats(x, axes, keepdims)
    if x.dtype.kind != "f" or not (runs := _summed_runs(x.shape, x.strides, axes)):
        return None
    if not (lying := x.transpose(runs.order)).flags.c_contiguous:
        return None
    rows = lying.reshape(-1, runs.length)
    whole = runs.length - runs.length % _RUN if runs.length > 2 * _RUN else 0
    totals = np.einsum("ij->i", rows[:, whole:])
    if whole:
        totals += np.einsum("ijk->ij", rows[:, :whole].reshape(len(rows), -1, _RUN)).sum(1)
    result: Array = totals.reshape(runs.shape).transpose(runs.back).sum(axes, keepdims=keepdims)
    return result


def _sum_of_repeats(x: Array, axes: Axes, keepdims: bool) -> Array:
    """A broadcast array's own elements are added once, and multiplied by their count."""
    own, reduced = (
        x[tuple(slice(None if step else 1) for step in x.strides)],
        normal_axes(axes, x.ndim),
    )
    count = math.prod(x.shape[axis] for axis in reduced if not x.strides[axis])
    totals = np.empty(reductions.reduced_shape(x.shape, axes, keepdims=True), x.dtype)
    np.multiply(own.sum(axes, keepdims=True), count, totals)
    return totals if keepdims else totals.squeeze(reduced)


class _Runs(NamedTuple):
    """The summed axes that lie innermost are one run. `shape` has a one for each of them."""

    order: Order
    length: int
    shape: Shape
    back: Order


@lru_cache(maxsize=1024)
def _summed_runs(shape: Shape, strides: Shape, axes: Axes) -> _Runs | None:
    order = order_of(as_strided(np.empty(1), shape, strides))
    reduced, sizes = normal_axes(axes, len(shape)), [shape[axis] for axis in order]
    outer = max((at + 1 for at, axis in enumerate(order) if axis not in reduced), default=0)
    if (length := math.prod(sizes[outer:])) < _LONG // 2:
        return None
    back = tuple(map(order.index, range(len(shape))))
    return _Runs(order, length, (*sizes[:outer], *(1,) * (len(shape) - outer)), back)


def _extreme(ufunc: np.ufunc, x: Array, *, axes: Axes, keepdims: bool) -> Array | None:
    reduced, innermost = normal_axes(axes, x.ndim), order_of(x)[-1]
    if len(reduced) != 1 or not 1 < x.shape[reduced[0]] <= SHORT or x.shape[innermost] > SHORT:
        return None
    first, second, *others = np.split(x, x.shape[reduced[0]], reduced[0])
    result: Array = ufunc(first, second)
    for other in others:
        ufunc(result, other, out=result)
    return result if keepdims else result.squeeze(reduced)


def _scan(ufunc: np.ufunc, x: Array, *, axis: int) -> Array | None:
    """numpy walks each column to its end, where a whole row could take one step."""
    if math.prod(x.shape[axis % x.ndim + 1 :]) < _LONG // 2:
        return None
    result = x.copy()
    rows = list(np.moveaxis(result, axis, 0))
    for before, row in itertools.pairwise(rows):
        ufunc(before, row, row)
    return result


def _segment_sum(x: Array, index: Array, *, size: int, axis: int) -> Array | None:
    trailing = x.shape[index.ndim :]
    length = math.prod(trailing)
    if axis or _FEW_COLUMNS < length < _LONG // 2 or not index.size:
        return None
    index = indexing.checked_index.formula(index, size=size).ravel()
    rows, result = x.reshape(-1, length), np.zeros((size, length), x.dtype)
    if length <= _FEW_COLUMNS:
        for at in range(length):
            np.add.at(result[:, at], index, rows[:, at])
    else:
        _add_rows(result, index, rows)
    return result.reshape(size, *trailing)


def _add_rows(result: Array, index: Array, rows: Array) -> None:
    """Each round adds every segment's next row, so the order is that of `np.add.at`."""
    order = index.argsort(kind="stable")
    segments = index[order]
    starts = np.flatnonzero(np.r_[True, segments[1:] != segments[:-1]])
    left, is_first = np.diff(starts, append=len(index)), True
    while len(starts) >= SHORT and rows.shape[1] < _LONGEST_COPIED:
        terms = rows.take(order[starts], 0)
        terms += 0 if is_first else result.take(segments[starts], 0)
        result[segments[starts]] = terms
        starts, left, is_first = starts[left > 1] + 1, left[left > 1] - 1, False
    for start, count in zip(starts.tolist(), left.tolist(), strict=True):
        total = result[segments[start]]
        for at in order[start : start + count].tolist():
            total += rows[at]


def takes_whole(op: Op[Any], x: Array, attrs: Attrs) -> bool:
    """Whether the shortcut takes a Python call for a row or a column. Pieces would add calls."""
    if op is indexing.segment_sum:
        return not attrs["axis"]
    is_scan = op in (scans.cumsum, scans.cumprod)
    return is_scan and attrs["axis"] % x.ndim < x.ndim - 1 and x.shape[-1] >= _LONG


SHORTCUTS: dict[Op[Any], Callable[..., Array | None]] = {
    reductions.reduce_sum: _sum,
    reductions.reduce_max: partial(_extreme, np.maximum),
    reductions.reduce_min: partial(_extreme, np.minimum),
    scans.cumsum: partial(_scan, np.add),
    scans.cumprod: partial(_scan, np.multiply),
    indexing.segment_sum: _segment_sum,
}
