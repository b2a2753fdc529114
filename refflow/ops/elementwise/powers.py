"""Powers with any base and exponent."""

from typing import Any

import numpy as np

from refflow.core.cases import Case, Cases, Extent, given, indices, signed, uniform
from refflow.core.dtypes import FLOATS, NUMBERS, Array, int32, int64
from refflow.core.traits import FLOAT32, Family, Result
from refflow.core.value import Value
from refflow.ops._checks import refuse_where
from refflow.ops.elementwise._declare import elementwise, elementwise_composite, positive
from refflow.ops.elementwise.elementary import log
from refflow.ops.logic import equal, where

_FAMILY = Family("powers", FLOAT32)


@elementwise(family=_FAMILY, dtypes=NUMBERS, ulps=4)
def unchecked_power(a: Array, b: Array) -> Any:
    """`power`, for a caller who knows that no integer exponent is negative."""
    return np.power(a, b)


@elementwise_composite(family=_FAMILY, dtypes=NUMBERS, widens=False)
def power(a: Value, b: Value) -> Value:
    """a to the power b, with C's special values: 0^0 is 1, and a negative base needs a whole b.

    Integers are exact, and a negative integer exponent is an error.
    """
    if not b.dtype.is_floating_point:
        refuse_where(b < 0, "an integer cannot be raised to a negative power")
    return unchecked_power(a, b)


@unchecked_power.vjp("a")
@power.vjp("a")
def unchecked_power_and_power_a_gradient(dy: Value, a: Value, b: Value) -> Value:
    return dy * (b * unchecked_power(a, where(equal(b, 0), 0, b - 1)))


@unchecked_power.vjp("b")
@power.vjp("b")
def unchecked_power_and_power_b_gradient(dy: Value, a: Value, b: Value, y: Result) -> Value:
    return dy * (y * log(where(equal(a, 0) & (b >= 0), 1, a)))


@unchecked_power.cases
@power.cases
def unchecked_power_and_power_cases(n: Extent) -> Cases:
    yield Case("matrix", positive(n(5), n(6)), uniform(n(5), n(6))).only(*FLOATS)
    yield Case("integers", uniform(n(5), n(3)), indices(n(3), below=6).of(int64)).only(int64)
    yield Case("past-float32", given([3, -7]), given([19, 11])).only(int32, int64)


@power.cases
def power_cases(n: Extent) -> Cases:
    yield Case("outer", positive(n(2), 1, n(3)), uniform(n(5), 1)).only(*FLOATS)
    yield Case("negative-base", signed(n(7)), 3).only(*FLOATS, int32, int64)
    yield Case("scalar-base", 2, uniform(n(7))).only(*FLOATS)
    yield Case("zero-base", given([0, 0, 0]), given([1, 2, 3])).only(*FLOATS).at_kink()
    yield Case("zero-to-the-zero", given([0, 2]), 0).only(*FLOATS).at_kink()
    bases, exponents = given([[0], [1], [-2], [np.inf], [np.nan]]), given([0, 2, -1, 0.5, np.nan])
    yield Case("specials", bases, exponents).only(*FLOATS).values_only()
    yield Case("empty", positive(0, n(3)), positive(n(3))).only(*FLOATS)
    yield Case("mismatched", positive(2, 3), positive(2)).refused()
