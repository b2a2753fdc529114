"""Batched matrix products, in tiles that pass through shared memory and then registers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from refflow.core import dtypes
from refflow.core.dtypes import DType
from refflow.core.value import Shape, TensorType
from refflow.engines.cuda import fusion
from refflow.engines.cuda.arrays import Node, View, device
from refflow.engines.cuda.kernels import THREADS, Argument, ceil_divide, kernel_family
from refflow.ops.elementwise.arithmetic import multiply

TILE = 128
"""A block computes TILE x TILE results, and each of its 16 x 16 threads 8 x 8 of them."""
DEPTH = 8
_PITCH = TILE + 4  # padded, so that storing a transposed tile spreads over the banks
_ENOUGH_BLOCKS = 264
_FEW_RESULTS = TILE * TILE // 64


@kernel_family
def _tiled(dtype: DType) -> Callable[..., None]:
    number = dtype.numpy.type

    def kernel(
        m: int, n: int, k: int, span: int, tiles_m: int, tiles_n: int, inner_batch: int, batch: int,
        a: Any, a_offset: int, a_outer: int, a_inner: int, a_m: int, a_k: int,
        b: Any, b_offset: int, b_outer: int, b_inner: int, b_k: int, b_n: int,
        c: Any,
    ) -> None:  # fmt: skip
        block, thread = np.int64(cuda.blockIdx.x), np.int64(cuda.threadIdx.x)
        top, left = block // tiles_n % tiles_m * TILE, block % tiles_n * TILE
        layer = block // (tiles_n * tiles_m)
        outer, inner = layer % batch // inner_batch, layer % inner_batch
        depth = layer // batch * span
        stop = depth + span if depth + span < k else k

        # Each thread fetches four elements of either tile, and neighbours fetch neighbours.
        a_place, a_depth = (thread >> 3, thread & 7) if a_k == 1 else (thread & 31, thread >> 5)
        b_place, b_depth = (thread >> 3, thread & 7) if b_k == 1 else (thread & 31, thread >> 5)
        a_next = a_offset + outer * a_outer + inner * a_inner + (top + a_place) * a_m
        b_next = b_offset + outer * b_outer + inner * b_inner + (left + b_place) * b_n
        a_next += (depth + a_depth) * a_k
        b_next += (depth + b_depth) * b_k
        a_room, b_room = m - top - a_place, n - left - b_place

        a_tiles = cuda.shared.array((2, DEPTH, _PITCH), number)
        b_tiles = cuda.shared.array((2, DEPTH, _PITCH), number)
        a_fetched, b_fetched = cuda.local.array(4, number), cuda.local.array(4, number)
        b_row = cuda.local.array(8, number)
        totals = cuda.local.array((8, 8), number)
        for i in range(8):
            for j in range(8):
                totals[i, j] = 0
        # A warp covers 4 x 8 threads, so that it reads few distinct elements of either tile.
        row = (thread >> 6) * 4 + ((thread >> 3) & 3)
        column = ((thread >> 5) & 1) * 8 + (thread & 7)

        # One pair of tiles is fetched while the pair before it is multiplied.
        turn = 0
        while depth < stop + DEPTH:
            for i in range(4):
                has_a = (depth + a_depth < stop) & (32 * i < a_room)
                has_b = (depth + b_depth < stop) & (32 * i < b_room)
                a_fetched[i] = a[a_next + 32 * i * a_m] if has_a else number(0)
                b_fetched[i] = b[b_next + 32 * i * b_n] if has_b else number(0)
            if turn > 0:
                ready = (turn + 1) & 1
                for step in range(DEPTH):
                    for j in range(8):
                        b_row[j] = b_tiles[ready, step, column + 16 * j]
                    for i in range(8):
                        factor = a_tiles[ready, step, row + 16 * i]
                        for j in range(8):
                            totals[i, j] += factor * b_row[j]
            for i in range(4):
                a_tiles[turn & 1, a_depth, a_place + 32 * i] = a_fetched[i]
                b_tiles[turn & 1, b_depth, b_place + 32 * i] = b_fetched[i]
            cuda.syncthreads()
            a_next += DEPTH * a_k
            b_next += DEPTH * b_k
            depth += DEPTH
            turn += 1

        for i in range(8):
            for j in range(8):
                y, x = top + row + 16 * i, left + column + 16 * j
                if (y < m) & (x < n):
                    c[(layer * m + y) * n + x] = totals[i, j]

    return kernel


def matmul(a: Node, b: Node, shape: Shape) -> Node:
    dtype = a.dtype.accumulator if a.dtype.is_floating_point else dtypes.int64
    if not math.prod(shape) or not a.shape[-1]:
        return Node.filled(shape, 0, a.dtype)
    batch = shape[:-2]
    if len(b.shape) == 2:  # a batch against one matrix is one tall product
        batch = ()
        rows = fusion.reshaped(a, (math.prod(a.shape[:-1]), a.shape[-1]))
    else:
        rows = a
    left, right = (_with_two_batch_axes(fusion.converted(x, dtype), batch) for x in (rows, b))
    (outer, inner, m, k), n = left.shape, shape[-1]
    tiles = ceil_divide(m, TILE), ceil_divide(n, TILE)
    blocks = outer * inner * math.prod(tiles)
    if m * n <= _FEW_RESULTS and outer * inner >= _ENOUGH_BLOCKS:
        return fusion.converted(fusion.reshaped(_by_rows(left, right), shape), a.dtype)
    # A few tiles with a long inner axis would leave the GPU idle, so that axis is cut up.
    parts = max(min(_ENOUGH_BLOCKS // blocks, k // 256), 1)
    span = ceil_divide(k, parts * DEPTH) * DEPTH
    result = View.empty((ceil_divide(k, span), *shape), dtype)
    arguments: list[Argument] = [
        *(m, n, k, span, *tiles, inner, outer * inner),
        *left.placed(left.strides),
        *right.placed(right.strides),
        result.pointer,
    ]
    device().launch(_tiled(dtype), blocks * result.shape[0], THREADS, arguments)
    total = fusion.reshaped(fusion.reduced("add", Node.of(result), [0]), shape)
    return fusion.converted(total, a.dtype)


def _by_rows(a: View, b: View) -> Node:
    """Many small products would each leave a tile all but empty, so they are sums along rows."""
    rows = a.through(lambda x: x[..., None, :])
    columns = b.through(lambda x: x.mT[..., None, :, :])
    terms = TensorType(np.broadcast_shapes(rows.shape, columns.shape), a.dtype)
    products = fusion.elementwise(multiply, [Node.of(rows), Node.of(columns)], terms, {})
    return fusion.reduced("add", products, [terms.ndim - 1])


def _with_two_batch_axes(x: Node, batch: Shape) -> View:
    view, shape = fusion.computed(x), batch + x.shape[-2:]
    whole = Node.of(view._replace(shape=shape, strides=view.strides_over(shape)))
    inner = batch[-1] if batch else 1
    return fusion.computed(fusion.reshaped(whole, (math.prod(batch) // inner, inner, *shape[-2:])))
