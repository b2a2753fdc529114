"""Random values, as pure functions of a key and of each element's logical position.

No state is kept, so the values are the same however the tensor is split, and on every engine.
"""

import math
from typing import Any

from refflow.core.cases import Case, Cases, Extent, given, indices, uniform
from refflow.core.dtypes import Array, DType, float64, int64
from refflow.core.op import composite
from refflow.core.value import Value
from refflow.ops._elementwise import elementwise
from refflow.ops.elementary import cos, log, sqrt
from refflow.ops.positions import flat_positions
from refflow.ops.shaping import as_dtype

# SplitMix64's constants, as the signed integers with the same bits.
_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_FIRST_MULTIPLIER = 0xBF58476D1CE4E5B9 - 2**64
_SECOND_MULTIPLIER = 0x94D049BB133111EB - 2**64


def _top_bits(z: Any, count: int) -> Any:
    return (z >> (64 - count)) & (2**count - 1)


@elementwise(dtypes=[int64])
def random_bits(position: Array, key: Array, *, count: int) -> Any:
    """The top `count` bits (at most 63) of the SplitMix64 output at `position`, seeded by `key`."""
    z = (position + 1) * _INCREMENT + key
    z = (z ^ _top_bits(z, 34)) * _FIRST_MULTIPLIER
    z = (z ^ _top_bits(z, 37)) * _SECOND_MULTIPLIER
    return _top_bits(z ^ _top_bits(z, 33), count)


@random_bits.cases
def _(n: Extent) -> Cases:
    yield Case("53-bits", indices(n(5), n(3), below=2**40), given(1234567), count=53)


def _unit(position: Value, key: Value, dtype: DType) -> Value:
    """Uniform in [0, 1), from as many bits as the dtype holds, so that none rounds up to one."""
    count: int = dtype.limits.nmant + 1
    return as_dtype(random_bits(position, key, count=count), dtype) * 2.0**-count


@composite()
def random_uniform(like: Value, key: Value) -> Value:
    """Uniform values in [0, 1), with the shape, dtype and split of `like`."""
    random_uniform.check_dtype(like.dtype)
    return _unit(flat_positions(like), key, like.dtype)


@composite()
def random_normal(like: Value, key: Value) -> Value:
    """Standard normal values by the Box-Muller method, shaped, typed and split as `like`."""
    random_normal.check_dtype(like.dtype)
    position = 2 * flat_positions(like)
    radius = sqrt(-2 * log(1 - _unit(position, key, float64)))
    return as_dtype(radius * cos(2 * math.pi * _unit(position + 1, key, float64)), like.dtype)


@random_uniform.cases
@random_normal.cases
def _(n: Extent) -> Cases:
    yield Case("matrix", uniform(n(5), n(6)), given(20, int64))
