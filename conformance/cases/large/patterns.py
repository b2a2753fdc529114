"""Data that no law gives: patterns along the lines of a tensor, even one for each line."""

from collections.abc import Callable

import numpy as np

from refflow.core import dtypes
from refflow.core.cases import unit_stream
from refflow.core.dtypes import Array, DType

Pattern = Callable[[Array, Array, DType], Array]
"""Takes lines as the rows of a matrix, and a fraction for each element."""


def offset_for(dtype: DType) -> float:
    """It leaves the dtype a few bits for what is added to it."""
    return float(2 ** min(dtype.limits.nmant // 2 + 1, 10))


def _spread(x: Array, unit: Array, dtype: DType) -> Array:
    """Every magnitude whose square the dtype holds."""
    half = dtype.limits.maxexp // 2 - 1
    return np.asarray(np.ldexp(x, (unit * 2 * half - half).astype(int)))


def _masked(x: Array, unit: Array, dtype: DType) -> Array:
    """Each line keeps a short run. Before and after it lie whole tiles of nothing."""
    length = x.shape[1]
    places, start = np.arange(length), np.floor(unit[:, :1] * 0.9 * length)
    return np.where((places >= start) & (places <= start + length // 10), x, -np.inf)


def _few(unit: Array) -> Array:
    """A few places in some lines. The last is often one, since a loop's tail is apt to be lost."""
    is_chosen: Array = unit < min(max(0.5 / unit.shape[1], 6 / unit.size), 0.1)
    is_chosen[::3, -1] = True
    return is_chosen


_FINITE: dict[str, Pattern] = {
    "spiked": lambda x, unit, dtype: np.where(_few(unit), x * 100, x),
    "ascending": lambda x, unit, dtype: np.sort(x) * 8,
    "descending": lambda x, unit, dtype: np.sort(x)[:, ::-1] * 8,
    "flat": lambda x, unit, dtype: np.where(unit[:, :1] < 0.7, x[:, :1], x),
    "sparse": lambda x, unit, dtype: np.where(unit < unit[:, :1] - 0.5, x, x * 0),
}
_SPECIAL: dict[str, Pattern] = {
    "masked": _masked,
    "nan": lambda x, unit, dtype: np.where(_few(unit), np.copysign(np.nan, x), x),
    "infinite": lambda x, unit, dtype: np.where(_few(unit), np.copysign(np.inf, x), x),
}
_SCALINGS: list[Pattern] = [
    lambda x, unit, dtype: x,
    lambda x, unit, dtype: x * 50,
    lambda x, unit, dtype: x / 256,
    lambda x, unit, dtype: x + offset_for(dtype),
    lambda x, unit, dtype: -np.abs(x) - 0.25,
    lambda x, unit, dtype: x - 200,
    lambda x, unit, dtype: x - 10_000,
    lambda x, unit, dtype: np.round(x),
]

PATTERNS = {name: [one] for name, one in (_FINITE | _SPECIAL | {"spread": _spread}).items()}
"""The lines take those of a list in turn, so that one case meets them all."""
PATTERNS["assorted"] = [*_FINITE.values(), *_SCALINGS]
PATTERNS["one-infinity"] = [lambda x, unit, dtype: np.where(unit == unit.min(), np.inf, x)]
PATTERNS["not-finite"] = [*_SPECIAL.values(), _SCALINGS[0]]

ENDS = ("lowest", "highest")
"""Every element is the value from which a search for the largest, or the least, may start."""


def _ends_of(dtype: DType) -> tuple[float, float]:
    return (-np.inf, np.inf) if dtype.is_floating_point else (dtype.limits.min, dtype.limits.max)


def patterned(x: Array, name: str, seed: int, length: int) -> Array:
    """The lines lie along the last axis of that length, or else along the longest."""
    if name in ENDS:
        return np.full_like(x, _ends_of(dtypes.of_array(x))[ENDS.index(name)])
    axis = max(range(x.ndim), key=lambda at: (x.shape[at] == length, x.shape[at], at))
    turned = np.moveaxis(x, axis, -1)
    lines = turned.reshape(-1, x.shape[axis]).astype(np.float64)
    unit = unit_stream(seed + 1, x.size).reshape(lines.shape)
    patterns = PATTERNS[name]
    for turn in range(min(len(patterns), len(lines))):
        own, pattern = slice(turn, None, len(patterns)), patterns[(seed + turn) % len(patterns)]
        lines[own] = pattern(lines[own], unit[own], dtypes.of_array(x))
    with np.errstate(all="ignore"):
        return np.moveaxis(lines.reshape(turned.shape), -1, axis).astype(x.dtype, order="C")
