"""Whole quotients and their remainders. Dividing an integer by zero is an error.

Frameworks disagree on which way `//` and `%` round negative integers. Each way is an op of its
own here, and only `fmod`, on which all agree, judges a backend on negative integers.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from refflow.core.cases import Case, Cases, Extent, given, indices
from refflow.core.dtypes import FLOATS, INTEGERS, NUMBERS, Array, int8, int32, int64
from refflow.core.traits import FOLLOWS, Family
from refflow.core.value import Value
from refflow.ops._checks import refuse_where
from refflow.ops.elementwise._declare import elementwise, elementwise_composite
from refflow.ops.elementwise.arithmetic import zero_gradient
from refflow.ops.logic import equal, logical_xor, not_equal, where
from refflow.ops.shape.shaping import stop_gradient

_FAMILY = Family("division", FOLLOWS)

_division = elementwise_composite(family=_FAMILY, dtypes=NUMBERS)


@elementwise(family=_FAMILY, dtypes=NUMBERS, ulps=0)
def unchecked_floor_divide(a: Array, b: Array) -> Any:
    """`floor_divide`, for a caller who knows that no integer divisor is zero."""
    return np.floor_divide(a, b)


@elementwise(family=_FAMILY, dtypes=NUMBERS, ulps=0)
def unchecked_fmod(a: Array, b: Array) -> Any:
    """`fmod`, for a caller who knows that no integer divisor is zero."""
    return np.fmod(a, b)


def _checked(divisor: Value) -> Value:
    if not divisor.dtype.is_floating_point:
        refuse_where(equal(divisor, 0), "integer division by zero")
    return divisor


@_division
def floor_divide(a: Value, b: Value) -> Value:
    """a / b rounded down, as in Python."""
    return unchecked_floor_divide(a, _checked(b))


@_division
def trunc_divide(a: Value, b: Value) -> Value:
    """a / b rounded toward zero, as in C."""
    if a.dtype.is_floating_point:
        return where(a / b < 0, -unchecked_floor_divide(-a, b), unchecked_floor_divide(a, b))
    return unchecked_floor_divide(a - fmod(a, b), b)


@_division
def fmod(a: Value, b: Value) -> Value:
    """The remainder of `trunc_divide`, which has the sign of a. It is exact."""
    return unchecked_fmod(a, _checked(b))


@_division
def mod(a: Value, b: Value) -> Value:
    """The remainder of `floor_divide`, which has the sign of b."""
    rest = fmod(a, b)
    return where(not_equal(rest, 0) & logical_xor(rest < 0, b < 0), rest + b, rest)


@mod.variant
def mod_variant(a: Value, b: Value) -> Value | None:
    """The same values, with the gradient of a - b * floor(a / b)."""
    if not a.dtype.is_floating_point or b.is_literal:
        return None
    fixed = stop_gradient(b)
    y: Value = mod.formula(a, fixed) - (b - fixed) * floor_divide(a, fixed)
    return y


unchecked_floor_divide.vjp("a", "b")(zero_gradient)


@unchecked_fmod.vjp("a")
def unchecked_fmod_a_gradient(dy: Value) -> Value:
    return dy


@unchecked_fmod.vjp("b")
def unchecked_fmod_b_gradient(dy: Value, a: Value, b: Value) -> Value:
    return -dy * trunc_divide(a, b)


@unchecked_floor_divide.cases
@unchecked_fmod.cases
@floor_divide.cases
@trunc_divide.cases
@fmod.cases
@mod.cases
def division_cases(n: Extent) -> Cases:
    a, b = given([[7.25], [-7.25], [0.75], [-12.75]]), given([2, -2, 0.5, -3])
    yield Case("signs", a, b).only(*FLOATS)
    a, b = indices(n(5), n(3), below=100), indices(n(3), low=1, below=9)
    yield Case("integers", replace(a, dtype=None), replace(b, dtype=None)).only(*INTEGERS)
    yield Case("past-float32", given([2**24 + 1, 2**30 + 7]), given([1, 3])).only(int32, int64)


@floor_divide.cases
@trunc_divide.cases
@fmod.cases
@mod.cases
def checked_division_cases(n: Extent) -> Cases:
    yield Case("scalar", given([4, 7, 11]), 3)
    yield Case("float-by-zero", given([1, -1, 0]), given([0, 0, 0])).only(*FLOATS).values_only()
    yield Case("integer-by-zero", given([1, 2]), given([1, 0])).only(int32).refused()


@fmod.cases
def fmod_cases(n: Extent) -> Cases:
    yield Case("negative-integers", given([-9, 9, -9]), given([4, -4, -4])).only(int8, int32, int64)
