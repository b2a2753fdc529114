"""Running sums and products, and counting."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from refflow.core import dtypes
from refflow.core.dtypes import DType
from refflow.engines.cuda import fusion
from refflow.engines.cuda.arrays import Node, View, launch_each
from refflow.engines.cuda.kernels import ceil_divide, kernel_family

CHUNK = 64


@kernel_family
def _count() -> Callable[..., None]:
    def kernel(count: int, result: Any) -> None:
        item = np.int64(cuda.blockIdx.x) * cuda.blockDim.x + cuda.threadIdx.x
        if item < count:
            result[item] = item

    return kernel


def iota(size: int) -> Node:
    result = View.empty((size,), dtypes.int64)
    launch_each(_count(), size, result.pointer)
    return Node.of(result)


@kernel_family
def _scan_chunks(dtype: DType, multiplies: bool) -> Callable[..., None]:
    number = dtype.numpy.type

    def kernel(
        count: int, size: int, chunks: int, inner: int, x: Any, y: Any, totals: Any, carries: int
    ) -> None:
        """Each thread takes one chunk: to find its total, or to scan it on from those before."""
        item = np.int64(cuda.blockIdx.x) * cuda.blockDim.x + cuda.threadIdx.x
        if item >= count:
            return
        chunk = item // inner % chunks
        first = item // (inner * chunks) * size * inner + item % inner
        total = number(1 if multiplies else 0)
        if carries != 0 and chunk > 0:
            total = totals[item - inner]
        for position in range(chunk * CHUNK, min(chunk * CHUNK + CHUNK, size)):
            element = x[first + position * inner]
            total = number(total * element if multiplies else total + element)
            if carries != 0:
                y[first + position * inner] = total
        if carries == 0:
            totals[item] = total

    return kernel


def scan(x: Node, axis: int, multiplies: bool) -> Node:
    dtype = x.dtype.accumulator if x.dtype.is_floating_point else dtypes.int64
    source, result = fusion.contiguous(fusion.converted(x, dtype)), View.empty(x.shape, dtype)
    outer, size, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    totals = View.empty((outer, ceil_divide(size, CHUNK), inner), dtype)

    def launch(carries: bool) -> None:
        pointers = source.pointer, result.pointer, totals.pointer
        kernel = _scan_chunks(dtype, multiplies)
        launch_each(kernel, totals.size, size, totals.shape[1], inner, *pointers, carries)

    if size > CHUNK:
        launch(carries=False)
        totals = fusion.computed(scan(Node.of(totals), 1, multiplies))
    launch(carries=True)
    return fusion.converted(Node.of(result), x.dtype)
