"""Quicker ways than an op's own formula, for arrays on which numpy is slow.

Each takes the formula's arguments, and gives None where it would not help. Goldens never come
through here, since they are computed from the formulas in float64.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from refflow.core.dtypes import Array
from refflow.core.op import Op
from refflow.core.value import Shape, Value
from refflow.engines.layers import products
from refflow.engines.loops.steps import Symbol
from refflow.ops import logic, reductions
from refflow.ops._shapes import normal_axes
from refflow.ops.elementwise import arithmetic, special
from refflow.ops.index import ordering
from refflow.ops.linalg import matrix_products
from refflow.ops.reductions import Axes
from refflow.ops.shape import shaping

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
    return None if kept is None else np.asarray(np.einsum(x, range(x.ndim), kept)).reshape(shape)


@lru_cache(maxsize=1024)
def _summed_by_einsum(shape: Shape, axes: Axes, keepdims: bool) -> tuple[list[int] | None, Shape]:
    """The axes that are kept, unless a run is long: `sum` adds that in pairs, which rounds less."""
    kept = sorted(set(range(len(shape))).difference(normal_axes(axes, len(shape))))
    run = max(shape[-1], math.prod(shape[max(kept, default=-1) + 1 :]))
    return kept if run <= _SHORT_ROW else None, reductions.reduced_shape(shape, axes, keepdims)


def _reshape(x: Array, *, shape: Shape) -> Array | None:
    """A copy also starts again for each short row, unless the row is taken as one element."""
    if x.size < LARGE or x.shape[-1] > _SHORT_ROW or x.strides[-1] != x.itemsize:
        return None
    try:
        return x.reshape(shape, copy=False)
    except ValueError:
        return x.view(f"V{x.shape[-1] * x.itemsize}").copy().view(x.dtype).reshape(shape)


def _argsort(x: Array, *, axis: int, descending: bool) -> Array | None:
    """numpy vectorises only its unstable sort, which does as well where no two keys are equal."""
    if x.size < LARGE or x.itemsize < 4:
        return None
    rows = np.moveaxis(x, axis, -1)
    if rows.dtype == np.float32:
        bits = np.where(np.isnan(rows), np.float32(np.nan), rows + 0).view(np.int32)
        rows = bits ^ ((bits >> 31) & 0x7FFFFFFF)  # as integers, negative floats run backward
    room = rows.shape[-1].bit_length()
    if rows.dtype.kind != "f" and max(-int(rows.min()), int(rows.max())) < 2 ** (63 - room):
        wide = rows.astype(np.int64, order="C")
        keys: Array = ((~wide if descending else wide) << room) | np.arange(rows.shape[-1])
        keys.sort()
        return np.moveaxis(np.asarray(keys & (2**room - 1)), -1, axis)
    ranked = np.sort(rows)
    if not (ranked[..., :-1] < ranked[..., 1:]).all():
        return None
    return np.moveaxis(rows.argsort()[..., :: -1 if descending else 1], -1, axis)


def _clip(x: Any, *, low: Any, high: Any) -> Array | None:
    """`clip` between two numbers is vectorised, and `maximum` with one number is not."""
    if x.__class__ is not np.ndarray or x.size < LARGE or x.dtype.char not in "fd":
        return None
    is_plain = isinstance(low, int | float) and isinstance(high, int | float)
    return x.clip(low, high) if is_plain else None


def _in_one_pass(ufunc: np.ufunc, x: Any) -> Array | None:
    return ufunc(x) if np.size(x) >= LARGE else None


_NODES_PER_UNIT = 4096
_NODE_COUNT = 2**17
_REACH = 11
"""Beyond it, erf and erfc are constant in float32."""


class _Expansion:
    """erf or erfc, as Taylor's series to second order from the next node toward zero.

    scipy takes one element at a time. This serves every size, so that an element's result does
    not depend on how its tensor is split.
    """

    def __init__(self, function: Callable[[float], float], sign: int) -> None:
        def nodes() -> Array:
            x = np.arange(-_NODE_COUNT // 2, _NODE_COUNT // 2) / _NODES_PER_UNIT
            return np.where(x == 0, -0.0, x)  # -0 + 0 keeps a zero's sign

        slope = sign * 2 / math.sqrt(math.pi)
        self._values = cache(lambda: np.fromiter(map(function, nodes().tolist()), np.float32))
        self._slopes = cache(lambda: (slope * np.exp(-(nodes() ** 2))).astype(np.float32))

    def __call__(self, x: Any) -> Any:
        if x.dtype != np.float32:
            return None
        x = x.clip(-_REACH, _REACH)
        count = np.trunc(x * _NODES_PER_UNIT) + 0
        # Beside 2^23, a whole number lies in the low bits. Those of a NaN are in the table too.
        index = (count + (2**23 + _NODE_COUNT // 2)).view(np.int32) & (_NODE_COUNT - 1)
        node = count * (1 / _NODES_PER_UNIT)
        step = x - node
        rise = (1 - node * step) * step
        return _taken(self._slopes, index) * rise + _taken(self._values, index)


def _taken(table: Callable[[], Array], index: Any) -> Any:
    return index.look_up(table) if isinstance(index, Symbol) else table().take(index)


def _clip_symbol(x: Any, low: Any, high: Any) -> Any:
    is_plain = x.ndim and not (getattr(low, "ndim", 0) or getattr(high, "ndim", 0))
    return x.clip(low, high) if is_plain and x.dtype.kind == "f" else None


ON_SYMBOLS: dict[Op[Value], Callable[..., Any]] = {
    arithmetic.maximum: lambda a, b: _clip_symbol(a, b, math.inf),
    arithmetic.minimum: lambda a, b: _clip_symbol(a, -math.inf, b),
    special.erf: _Expansion(math.erf, 1),
    special.erfc: _Expansion(math.erfc, -1),
}
"""Those that a loop takes in place of an elementwise formula."""

SHORTCUTS: dict[Op[Value], Callable[..., Array | None]] = {
    logic.where: _where,
    matrix_products.matmul: products.matmul,
    reductions.reduce_sum: _reduce_sum,
    ordering.argsort: _argsort,
    arithmetic.maximum: lambda a, b: _clip(a, low=b, high=math.inf),
    arithmetic.minimum: lambda a, b: _clip(a, low=-math.inf, high=b),
    arithmetic.clip: _clip,
    logic.isinf: partial(_in_one_pass, np.isinf),
    logic.isnan: partial(_in_one_pass, np.isnan),
    shaping.reshape: _reshape,
    special.erf: ON_SYMBOLS[special.erf],
    special.erfc: ON_SYMBOLS[special.erfc],
}
