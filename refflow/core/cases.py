"""The terms in which an op lists the calls that test it."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from refflow.core import dtypes
from refflow.core.dtypes import Array, DType, Scalar
from refflow.core.errors import require
from refflow.core.value import Shape, TensorType

_BLOCK = 2**15
"""Elements that are drawn at once. Their temporaries stay in the processor's cache."""
_TOP_BIT = np.uint64(2**63)
_INCREMENT = 0x9E3779B97F4A7C15
_STATES = np.arange(1, _BLOCK + 1, dtype=np.uint64) * np.uint64(_INCREMENT)
_MOST_FRACTIONS = 2**22
"""They are computed whenever cases are listed, at whatever sizes are being tried."""


class Recipe(NamedTuple):
    """Makes the same tensor on any machine. docs/reference/golden-format.md says how."""

    law: str
    low: float
    high: float
    seed: int
    bits: int = 0
    """If not zero, floats keep only so many leading bits."""

    def sample(self, type: TensorType) -> Array:
        if self.law not in ("uniform", "signed", "integers", "distinct"):
            raise ValueError(f"there is no law {self.law!r}")
        tensor = np.empty(type.size, type.dtype.numpy)
        block = max(type.size, 1) if self.law == "distinct" else _BLOCK
        for start in range(0, type.size, block):
            numbers = self._numbers(start, min(block, type.size - start), type.size)
            if self.law != "integers" and not type.dtype.is_floating_point:
                numbers = _as_whole_numbers(numbers, type.dtype)
            elif self.bits:
                fraction, exponent = np.frexp(numbers)
                numbers = np.ldexp(np.trunc(fraction * 2.0**self.bits), exponent - self.bits)
            tensor[start : start + block] = _rounded(numbers, type.dtype)
        return tensor.reshape(type.shape)

    def _numbers(self, start: int, count: int, size: int) -> Array:
        """So many of a tensor's `size` elements."""
        numbers = unit_stream(self.seed + start * _INCREMENT, count)
        if self.law == "distinct":
            numbers = (_order(numbers) + 0.25) / size
        numbers *= self.high - self.low
        numbers += self.low
        if self.law == "integers":
            return np.floor(numbers).astype(np.int64)
        if self.law == "signed":  # negative where the coin is below a half, so its top bit is clear
            coins = _mixed(self.seed + (size + start) * _INCREMENT, count)
            numbers.view(np.uint64)[...] ^= ~coins & _TOP_BIT
        return numbers


def _order(x: Array) -> Array:
    """A stable sort takes several times as long, and differs only where two elements are equal."""
    order = np.argsort(x)
    return order if np.diff(x[order]).all() else np.argsort(x, kind="stable")


def _as_whole_numbers(numbers: Array, dtype: DType) -> Array:
    """Stretches a range meant for floats, and keeps it clear of zero."""
    if dtype is dtypes.bool_:
        return numbers > 0
    magnitude = np.ceil(4 * np.abs(numbers))
    return np.asarray(np.copysign(magnitude, numbers) if dtype.is_signed else magnitude, np.int64)


def _rounded(numbers: Array, dtype: DType) -> Array:
    """Half precision is reached through float32, as most languages can."""
    with np.errstate(all="ignore"):
        return np.array(numbers, dtype.accumulator.numpy if dtype.is_half else None).astype(
            dtype.numpy
        )


@dataclass(frozen=True)
class Draw:
    """Where one input comes from. Without a `dtype` it takes the one that the case is run in."""

    law: Literal["uniform", "signed", "integers", "distinct", "given"]
    shape: Shape
    low: float = 0.0
    high: float = 0.0
    dtype: DType | None = None
    values: Array | None = field(default=None, compare=False)
    bits: int = 0

    def of(self, dtype: DType) -> "Draw":
        return replace(self, dtype=dtype)

    def with_bits(self, bits: int) -> "Draw":
        """Floats keep only so many leading bits, so that they tie, and add up exactly."""
        return replace(self, bits=bits)

    def recipe(self, seed: int) -> Recipe:
        return Recipe(self.law, self.low, self.high, seed, self.bits)

    def sample(self, dtype: DType, seed: int) -> Array:
        if self.values is not None:
            return _rounded(self.values, self.dtype or dtype)
        return self.recipe(seed).sample(TensorType(self.shape, self.dtype or dtype))


def unit_stream(seed: int, count: int) -> Array:
    """The first `count` outputs of SplitMix64, as floats in [0, 1) from their top 53 bits."""
    stream = np.empty(count)
    for start in range(0, count, _BLOCK):
        z = _mixed(seed + start * _INCREMENT, min(_BLOCK, count - start))
        z ^= z >> 31
        z >>= 11
        block = stream[start : start + _BLOCK]
        block[...] = z.view(np.int64)
        block *= 2.0**-53
    return stream


def _mixed(seed: int, count: int) -> Array:
    """SplitMix64 but for its last step, which leaves the top bit as it is."""
    z = _STATES[:count] + np.uint64(seed % 2**64)
    z ^= z >> 30
    z *= np.uint64(0xBF58476D1CE4E5B9)
    z ^= z >> 27
    z *= np.uint64(0x94D049BB133111EB)
    return z


def fractions(*shape: int, seed: int | None = None) -> Array:
    """Numbers in [0, 1), from which a case computes data that no law gives, such as sorted rows."""
    count = math.prod(shape)
    require(count <= _MOST_FRACTIONS, "a case's data is too large")
    return unit_stream(count if seed is None else seed, count).reshape(shape)


def uniform(*shape: int, low: float = -2.0, high: float = 2.0) -> Draw:
    return Draw("uniform", shape, low, high)


def signed(*shape: int, low: float = 0.25, high: float = 2.0) -> Draw:
    """Magnitudes from `low` to `high` with either sign: clear of a kink or a pole at zero."""
    return Draw("signed", shape, low, high)


def distinct(*shape: int, low: float = -2.0, high: float = 2.0) -> Draw:
    """Evenly spaced values in random order: clear of ties, where the dtype can tell them apart."""
    return Draw("distinct", shape, low, high)


def indices(*shape: int, below: int, low: int = 0) -> Draw:
    return Draw("integers", shape, low, below, dtypes.int64)


def mask(*shape: int) -> Draw:
    return uniform(*shape).of(dtypes.bool_)


def given(values: object, dtype: DType | None = None) -> Draw:
    array = np.asarray(values)
    return Draw("given", array.shape, dtype=dtype, values=array)


class Case:
    """One call of an op. It is run once for each dtype that the op takes."""

    def __init__(self, name: str, /, *operands: Draw | Scalar, **attrs: Any) -> None:
        self.name = name
        self.operands = operands
        self.attrs = attrs
        self.dtypes: tuple[DType, ...] = dtypes.ALL
        self.is_refused = False
        self.is_smooth = True
        self.has_gradient = True
        self.has_free_ties = False
        self.tied: tuple[str, ...] = ()

    def only(self, *allowed: DType) -> "Case":
        self.dtypes = allowed
        return self

    def tying(self, *attrs: str) -> "Case":
        """The data suits only these values of those attributes, so no large case changes them."""
        self.tied = attrs
        return self

    def refused(self) -> "Case":
        """The call is invalid, and must raise."""
        self.is_refused = True
        return self.values_only()

    def at_kink(self) -> "Case":
        """The gradient here is a convention, or too steep for finite differences to confirm."""
        self.is_smooth = False
        return self

    def values_only(self) -> "Case":
        """No gradient is defined here: at NaN, say, or where the authorities disagree."""
        self.has_gradient = False
        return self.at_kink()

    def any_tie_order(self) -> "Case":
        """Its last result holds places along `axis` of the first operand, where ties may swap."""
        self.has_free_ties = True
        return self.values_only()


Extent = Callable[[int], int]
"""Maps a nominal size to the one to use, equal sizes alike, so that cases can be scaled."""

Cases = Iterable[Case]
