"""Quicker ways than a primitive's own formula, for arrays on which numpy is slow.

Each takes the formula's arguments, and gives None where it would not help. Goldens never come
through here, since they are computed from the formulas in float64.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from refflow.core.dtypes import Array
from refflow.core.op import Primitive
from refflow.core.value import Shape
from refflow.ops import logic, ordering, reductions, special
from refflow.ops._shapes import normal_axes
from refflow.ops.reductions import Axes

LARGE = 2048
"""Elements. On fewer, the calls would cost more than they save."""
_SHORT_ROW = 128


def _where(condition: Any, a: Any, b: Any) -> Array | None:
    """Selects the bits by arithmetic, because `np.where` branches on each element."""
    arrays = [x for x in (a, b) if x.__class__ is np.ndarray]
    if np.size(condition) < LARGE or not arrays:
        return None
    dtype = arrays[0].dtype
    a, b = (np.asarray(x, dtype).view(f"u{dtype.itemsize}") for x in (a, b))
    is_zero = not b.ndim and not b
    bits: Array = a * condition if is_zero else ((a ^ b) * condition) ^ b
    return bits.view(dtype)


def _reduce_sum(x: Array, *, axes: Axes, keepdims: bool) -> Array | None:
    """`sum` starts its inner loop again for each short row, and `einsum` does so more cheaply."""
    if x.size < LARGE or x.dtype.kind != "f" or not x.flags.c_contiguous:
        return None
    kept, shape = _summed_by_einsum(x.shape, axes, keepdims)
    return None if kept is None else np.reshape(np.einsum(x, range(x.ndim), kept), shape)


@lru_cache(maxsize=1024)
def _summed_by_einsum(shape: Shape, axes: Axes, keepdims: bool) -> tuple[list[int] | None, Shape]:
    """The axes that are kept, unless a run is long: `sum` adds that in pairs, which rounds less."""
    kept = sorted(set(range(len(shape))).difference(normal_axes(axes, len(shape))))
    run = max(shape[-1], math.prod(shape[max(kept, default=-1) + 1 :]))
    return kept if run <= _SHORT_ROW else None, reductions.reduced_shape(shape, axes, keepdims)


def _argsort(x: Array, *, axis: int, descending: bool) -> Array | None:
    """numpy vectorises only its unstable sort. With its position as low bits, no key is tied."""
    if x.size < LARGE or x.dtype != np.float32 or x.shape[axis] > 2**32:
        return None
    rows = np.moveaxis(x, axis, -1)
    bits = logic.where.formula(np.isnan(rows), np.float32(np.nan), rows + 0).view(np.int32)
    ranks = bits ^ ((bits >> 31) & 0x7FFFFFFF)  # as integers, negative floats run backward
    keys = ((~ranks if descending else ranks).astype(np.int64) << 32) | np.arange(rows.shape[-1])
    keys.sort()
    return np.moveaxis(keys & 0xFFFFFFFF, -1, axis)


_NODES_PER_UNIT = 1024
_REACH = 11
"""Beyond it, erf and erfc are constant in float32."""


@cache
def _nodes(function: Callable[[float], float], sign: int) -> tuple[Array, Array]:
    """The values and the slopes of erf or erfc at evenly spaced points."""
    x = np.arange(-_REACH * _NODES_PER_UNIT, _REACH * _NODES_PER_UNIT + 1) / _NODES_PER_UNIT
    values = np.vectorize(function)(np.where(x == 0, -0.0, x))  # -0 + 0 keeps a zero's sign
    slopes = sign * 2 / math.sqrt(math.pi) * np.exp(-x * x)
    return values.astype(np.float32), slopes.astype(np.float32)


def _from_node(function: Callable[[float], float], sign: int, x: Array) -> Array | None:
    """Three terms of Taylor's series from the next node toward zero.

    scipy takes one element at a time. This serves every size, so that an element's result does
    not depend on how its tensor is split.
    """
    if x.dtype != np.float32:
        return None
    values, slopes = _nodes(function, sign)
    x = x.clip(-_REACH, _REACH)
    count = np.trunc(x * _NODES_PER_UNIT) + 0
    node = count / _NODES_PER_UNIT
    index, step = (count + _REACH * _NODES_PER_UNIT).astype(np.intp), x - node
    bend = node * step
    rise = step + step * (bend * (bend * (2 / 3) - 1) - step * step * (1 / 3))
    result: Array = values.take(index, mode="clip") + slopes.take(index, mode="clip") * rise
    return result


SHORTCUTS: dict[Primitive, Callable[..., Array | None]] = {
    logic.where: _where,
    reductions.reduce_sum: _reduce_sum,
    ordering.argsort: _argsort,
    special.erf: partial(_from_node, math.erf, 1),
    special.erfc: partial(_from_node, math.erfc, -1),
}
