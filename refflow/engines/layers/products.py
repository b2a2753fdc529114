"""Matrix products in tiles, on the engine's own threads.

BLAS adds in another order when it has several threads. So it gets one thread for each tile, and
the tiles follow from the shapes alone.
"""

import itertools
import math
import threading
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from refflow.core.dtypes import Array
from refflow.core.value import Shape
from refflow.engines import threads
from refflow.engines.threads import Item, Result

_FEW = 4096
"""Elements of both factors. BLAS multiplies fewer on one thread anyway."""
_LEAST_WORK = 2**22
"""Multiplications in a tile. Fewer take less time than waking a thread."""
_SIDE = 256
"""Each cut makes BLAS pack a factor once more. So the more tiles there are, the longer they are."""


@cache
def _libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


class _SerialBlas:
    """BLAS has one thread while anyone is inside. The program's own numpy code keeps them all."""

    def __init__(self) -> None:
        self._changing, self._inside = threading.Lock(), 0
        self._counts: list[tuple[Any, int]] = []

    def __enter__(self) -> None:
        with self._changing:
            self._inside += 1
            if self._inside == 1:
                counts = ((library, library.get_num_threads() or 1) for library in _libraries())
                self._counts = [(library, count) for library, count in counts if count > 1]
                for library, _ in self._counts:
                    library.set_num_threads(1)

    def __exit__(self, *exception: object) -> None:
        with self._changing:
            self._inside -= 1
            for library, count in () if self._inside else self._counts:
                library.set_num_threads(count)


_serial_blas = _SerialBlas()


def each(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`threads.each`, for work that calls BLAS."""
    with _serial_blas:
        return threads.each(work, items)


def matmul(a: Array, b: Array) -> Array | None:
    if a.size + b.size < _FEW or not (a.size and b.size):
        return None
    if a.ndim > b.ndim == 2:
        return product(a.reshape(-1, a.shape[-1]), b).reshape(*a.shape[:-1], -1)
    return product(a, b)


def product(a: Array, b: Array, out: Array | None = None) -> Array:
    shape, tiles = _tiles(a.shape, b.shape)
    result = np.empty(shape, a.dtype) if out is None else out
    if len(tiles) == 1:
        with _serial_blas:
            _fill(a, b, result)
        return result
    if len(shape) > 2:
        a, b = (np.broadcast_to(x, shape[:-2] + x.shape[-2:]) for x in (a, b))

    def fill(tile: tuple[slice, ...]) -> None:
        *batch, rows, columns = tile
        _fill(a[*batch, rows], b[*batch, :, columns], result[tile])

    each(fill, tiles)
    return result


def _fill(a: Array, b: Array, out: Array) -> None:
    """OpenBLAS multiplies a few rows by a transposed matrix twice as fast the other way round."""
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    if 1 < rows <= min(64, columns // 4) and depth >= 256 and b.strides[-2] == b.itemsize:
        out[...] = (b.mT @ a.mT).mT
    else:
        np.matmul(a, b, out=out)


@lru_cache(maxsize=1024)
def _tiles(a: Shape, b: Shape) -> tuple[Shape, list[tuple[slice, ...]]]:
    """The shape of the product, and its tiles."""
    shape = (*np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1])
    cuts = [1] * len(shape)
    while (axis := _next_cut(shape, cuts, a[-1])) is not None:
        cuts[axis] = min(2 * cuts[axis], shape[axis])
    spans = (threads.spans(size, -(-size // n)) for size, n in zip(shape, cuts, strict=True))
    return shape, list(itertools.product(*spans))


def _next_cut(shape: Shape, cuts: list[int], depth: int) -> int | None:
    """A batch is cut first, since that costs nothing."""
    *batch, rows, columns = (size / n for size, n in zip(shape, cuts, strict=True))
    count = math.prod(cuts)
    # A thin product takes as long as reading its factors does.
    work = math.prod(batch) * math.prod(max(size, 16) for size in (rows, columns, depth))
    if work < 2 * _LEAST_WORK * count:
        return None
    if max(batch, default=1) > 1:
        return batch.index(max(batch))
    if max(rows, columns) < (_SIDE * min(count, 8) if count > 1 else 32):
        return None
    return -2 if rows > columns else -1
