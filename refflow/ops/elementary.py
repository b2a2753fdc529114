"""Elementary functions. Each is allowed the few ULPs that vector maths libraries take."""

from typing import Any

import numpy as np

from refflow.core.cases import Case, Cases, Extent, signed, uniform
from refflow.core.dtypes import Array
from refflow.core.value import Value
from refflow.ops._elementwise import elementwise, elementwise_composite, positive


@elementwise(uniform, ulps=2)
def exp(x: Array) -> Any:
    """e to the power x."""
    return np.exp(x)


@exp.vjp("x")
def _(dy: Value, y: Value) -> Value:
    return dy * y


@elementwise(positive, ulps=2)
def log(x: Array) -> Any:
    """The natural logarithm: -inf at zero, and NaN below."""
    return np.log(x)


@log.vjp("x")
def _(dy: Value, x: Value) -> Value:
    return dy / x


@elementwise(positive, ulps=1)
def sqrt(x: Array) -> Any:
    """The square root, or NaN below zero."""
    return np.sqrt(x)


@sqrt.vjp("x")
def _(dy: Value, y: Value) -> Value:
    return dy * 0.5 / y


@elementwise_composite(positive)
def rsqrt(x: Value) -> Value:
    """1 / sqrt(x)."""
    return 1 / sqrt(x)


@elementwise(uniform, ulps=2)
def sin(x: Array) -> Any:
    """The sine of an angle in radians."""
    return np.sin(x)


@elementwise(uniform, ulps=2)
def cos(x: Array) -> Any:
    """The cosine of an angle in radians."""
    return np.cos(x)


@sin.vjp("x")
def _(dy: Value, x: Value) -> Value:
    return dy * cos(x)


@cos.vjp("x")
def _(dy: Value, x: Value) -> Value:
    return -dy * sin(x)


@elementwise(uniform, ulps=4)
def tanh(x: Array) -> Any:
    """The hyperbolic tangent."""
    return np.tanh(x)


@tanh.vjp("x")
def _(dy: Value, y: Value) -> Value:
    return dy * (1 - y * y)


@tanh.cases
def _(n: Extent) -> Cases:
    yield Case("near-zero", signed(n(9), low=1e-4, high=1e-3))
    yield Case("saturated", signed(n(9), low=20, high=200))
