"""The error function and the gamma function, with their relatives.

scipy is imported where it is used, because importing it is slow.
"""

import math
from functools import partial
from typing import Any

from refflow.core.cases import Case, Cases, Extent, given, signed, uniform
from refflow.core.dtypes import Array, float32, float64
from refflow.core.value import Value
from refflow.ops._elementwise import elementwise
from refflow.ops.elementary import exp, inside_unit

_SLOPE_AT_ZERO = 2 / math.sqrt(math.pi)

# Near the roots of lgamma and digamma, between 1 and 2, few libraries bound the relative error.
_past_the_roots = partial(uniform, low=3, high=9)


@elementwise(uniform, ulps=2)
def erf(x: Array) -> Any:
    """The error function: the integral of 2 exp(-t^2) / sqrt(pi) from 0 to x."""
    from scipy import special

    return special.erf(x)


@erf.vjp("x")
def _(dy: Value, x: Value) -> Value:
    return dy * _SLOPE_AT_ZERO * exp(-(x * x))


@elementwise(uniform, ulps=5)
def erfc(x: Array) -> Any:
    """1 - erf(x), without its cancellation at large x."""
    from scipy import special

    return special.erfc(x)


@erfc.vjp("x")
def _(dy: Value, x: Value) -> Value:
    return dy * -_SLOPE_AT_ZERO * exp(-(x * x))


@erfc.cases
def _(n: Extent) -> Cases:
    yield Case("tail", given([3, 4.5, 6, 8])).only(float32, float64)


@elementwise(inside_unit, ulps=5)
def erfinv(x: Array) -> Any:
    """The inverse of erf: infinite at ±1, and NaN beyond."""
    from scipy import special

    return special.erfinv(x)


@erfinv.vjp("x")
def _(dy: Value, y: Value) -> Value:
    return dy / _SLOPE_AT_ZERO * exp(y * y)


@erf.cases
def _(n: Extent) -> Cases:
    yield Case("near-zero", signed(n(9), low=1e-4, high=1e-3))


@elementwise(_past_the_roots, ulps=6, specials=(0.0, 1.0, -1.0, math.inf, math.nan))
def lgamma(x: Array) -> Any:
    """log|gamma(x)|, which is infinite at zero and at the negative integers."""
    from scipy import special

    return special.gammaln(x)


@lgamma.vjp("x")
def _(dy: Value, x: Value) -> Value:
    return dy * digamma(x)


@lgamma.cases
def _(n: Extent) -> Cases:
    yield Case("small-and-negative", given([0.125, 0.5, -0.25, -1.125])).values_only()


@elementwise(_past_the_roots, ulps=6, specials=())
def digamma(x: Array) -> Any:
    """The derivative of lgamma."""
    from scipy import special

    return special.psi(x)


@digamma.vjp("x")
def _(dy: Value, x: Value) -> Value:
    return dy * hurwitz_zeta(x, order=2)


@elementwise(ulps=8)
def hurwitz_zeta(x: Array, *, order: int) -> Any:
    """The sum of (x + k)^-order over k = 0, 1, 2 ..., which gives the derivatives of digamma."""
    from scipy import special

    return special.zeta(float(order), x)


@hurwitz_zeta.vjp("x")
def _(dy: Value, x: Value, order: int) -> Value:
    return dy * -order * hurwitz_zeta(x, order=order + 1)


@hurwitz_zeta.cases
def _(n: Extent) -> Cases:
    yield Case("matrix", uniform(n(5), n(3), low=0.5, high=9), order=2)
