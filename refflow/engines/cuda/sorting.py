"""A stable sort along the last axis, and the scatters built on it in place of atomics."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from refflow.core import dtypes
from refflow.core.dtypes import DType
from refflow.engines.cuda import fusion
from refflow.engines.cuda.arrays import Node, View, launch_each
from refflow.engines.cuda.kernels import kernel_family
from refflow.engines.cuda.scans import iota


@kernel_family
def _merge(dtype: DType) -> Callable[..., None]:
    def kernel(
        count: int, size: int, width: int, descending: int,
        keys: Any, order: Any, merged_keys: Any, merged_order: Any,
    ) -> None:  # fmt: skip
        """Merges sorted runs in pairs: each key counts those of the other run that precede it."""
        item = np.int64(cuda.blockIdx.x) * cuda.blockDim.x + cuda.threadIdx.x
        if item >= count:
            return
        position, key = item % size, keys[item]
        row, own = item - position, position // width * width
        other = min(own ^ width, size)
        is_second = other < own
        low, high = other, min(other + width, size)
        while low < high:
            middle = (low + high) >> 1
            rival = keys[row + middle]
            early, late = (key, rival) if is_second else (rival, key)
            small, large = (late, early) if descending != 0 else (early, late)
            # NaN is the largest. On a tie, the first run's key goes first.
            is_strictly_before = (small < large) | ((small == small) & (large != large))
            if is_strictly_before != is_second:
                low = middle + 1
            else:
                high = middle
        place = row + (own & ~width) + (position - own) + (low - other)
        merged_keys[place] = key
        merged_order[place] = order[item]

    return kernel


def sort(x: Node, descending: bool = False) -> tuple[View, View]:
    """The sorted keys, in a 64-bit dtype, and where each came from."""
    dtype = (
        dtypes.float64
        if x.dtype.is_floating_point
        else x.dtype
        if x.dtype is dtypes.uint64
        else dtypes.int64
    )
    size = x.shape[-1]
    keys = fusion.contiguous(fusion.converted(x, dtype))
    order = fusion.computed(fusion.stretched(iota(size), x.shape))
    for level in range(max(size - 1, 0).bit_length()):
        merged = View.empty(x.shape, dtype), View.empty(x.shape, dtypes.int64)
        pointers = [view.pointer for view in (keys, order, *merged)]
        launch_each(_merge(dtype), keys.size, size, 1 << level, descending, *pointers)
        keys, order = merged
    return keys, order


@kernel_family
def _search() -> Callable[..., None]:
    def kernel(count: int, size: int, marks: int, keys: Any, starts: Any) -> None:
        item = np.int64(cuda.blockIdx.x) * cuda.blockDim.x + cuda.threadIdx.x
        if item >= count:
            return
        row, low, high = item // marks * size, 0, size
        while low < high:
            middle = (low + high) >> 1
            if keys[row + middle] < item % marks:
                low = middle + 1
            else:
                high = middle
        starts[item] = low

    return kernel


def count_below(keys: View, marks: int) -> View:
    """For each sorted row of int64 keys, how many are below 0, 1, ..., marks - 1."""
    starts = View.empty((*keys.shape[:-1], marks), dtypes.int64)
    launch_each(_search(), starts.size, keys.shape[-1], marks, keys.pointer, starts.pointer)
    return starts


def segments(index: Node, size: int) -> tuple[View, View]:
    """Positions grouped by their index, and the `size + 1` borders of those groups."""
    keys, order = sort(fusion.converted(index, dtypes.int64))
    return order, count_below(keys, size + 1)


@kernel_family
def _sum_segments(dtype: DType) -> Callable[..., None]:
    number = dtype.numpy.type

    def kernel(
        count: int, length: int, size: int, inner: int, has_own_index: int,
        x: Any, order: Any, starts: Any, result: Any,
    ) -> None:  # fmt: skip
        item = np.int64(cuda.blockIdx.x) * cuda.blockDim.x + cuda.threadIdx.x
        if item >= count:
            return
        outer, segment = item // (size * inner), item // inner % size
        row, first = outer * has_own_index, outer * length * inner + item % inner
        mark = row * (size + 1) + segment
        total = number(0)
        for member in range(starts[mark], starts[mark + 1]):
            total += x[first + order[row * length + member] * inner]
        result[item] = total

    return kernel


def segment_sum(x: Node, index: Node, size: int) -> Node:
    """x is [outer, length, inner]. The index is [length], or [outer, length]."""
    dtype = x.dtype.accumulator if x.dtype.is_floating_point else dtypes.int64
    outer, length, inner = x.shape
    source, result = (
        fusion.contiguous(fusion.converted(x, dtype)),
        View.empty((outer, size, inner), dtype),
    )
    pointers = [view.pointer for view in (source, *segments(index, size), result)]
    has_own_index = len(index.shape) == 2
    launch_each(
        _sum_segments(dtype), math.prod(result.shape), length, size, inner, has_own_index, *pointers
    )
    return fusion.converted(Node.of(result), x.dtype)
