"""Arithmetic with broadcasting. Operands share one dtype, and integers wrap around."""

from typing import Any

import numpy as np

from refflow.core.cases import Case, Cases, Extent, given, signed, uniform
from refflow.core.dtypes import FLOATS, NUMBERS, Array, int32, int64
from refflow.core.value import Value
from refflow.ops._elementwise import elementwise, elementwise_composite
from refflow.ops.logic import equal, where


@elementwise(uniform, uniform, linear_in=["a b"], dtypes=NUMBERS)
def add(a: Array, b: Array) -> Any:
    """a + b."""
    return np.add(a, b)


@add.vjp("a", "b")
def _(dy: Value) -> Value:
    return dy


@add.cases
def _(n: Extent) -> Cases:
    yield Case("past-float32", given([2**24 + 1, -(2**30) - 1]), given([2, 4])).only(int32, int64)


@elementwise(uniform, uniform, linear_in=["a b"], dtypes=NUMBERS)
def subtract(a: Array, b: Array) -> Any:
    """a - b."""
    return np.subtract(a, b)


@subtract.vjp("a")
def _(dy: Value) -> Value:
    return dy


@subtract.vjp("b")
def _(dy: Value) -> Value:
    return -dy


@elementwise(uniform, uniform, linear_in=["b", "a"], dtypes=NUMBERS)
def multiply(a: Array, b: Array) -> Any:
    """a * b."""
    return np.multiply(a, b)


@multiply.vjp("a")
def _(dy: Value, b: Value) -> Value:
    return dy * b


@multiply.vjp("b")
def _(dy: Value, a: Value) -> Value:
    return dy * a


@elementwise(uniform, signed, linear_in=["a"], ulps=1)
def divide(a: Array, b: Array) -> Any:
    """a / b. Its bound admits a multiplication by the rounded reciprocal."""
    return np.divide(a, b)


@divide.vjp("a")
def _(dy: Value, b: Value) -> Value:
    return dy / b


@divide.vjp("b")
def _(dy: Value, a: Value, b: Value) -> Value:
    return -dy * (a / b) / b


@elementwise(uniform, linear_in=["x"], dtypes=[d for d in NUMBERS if d.is_signed], ulps=0)
def negative(x: Array) -> Any:
    """-x."""
    return np.negative(x)


@negative.vjp("x")
def _(dy: Value) -> Value:
    return -dy


@elementwise_composite(uniform, dtypes=NUMBERS, widens=False)
def square(x: Value) -> Value:
    """x * x."""
    return x * x


@elementwise(uniform, uniform, dtypes=NUMBERS, ulps=0)
def maximum(a: Array, b: Array) -> Any:
    """The larger operand, or NaN if either is. Equal operands share the gradient evenly."""
    return np.maximum(a, b)


@elementwise(uniform, uniform, dtypes=NUMBERS, ulps=0)
def minimum(a: Array, b: Array) -> Any:
    """The smaller operand, or NaN if either is. Equal operands share the gradient evenly."""
    return np.minimum(a, b)


def _gradient_of_larger(dy: Value, own: Value, other: Value) -> Value:
    return where(own < other, 0, where(equal(own, other), dy * 0.5, dy))


@maximum.vjp("a")
@minimum.vjp("b")
def _(dy: Value, a: Value, b: Value) -> Value:
    return _gradient_of_larger(dy, a, b)


@maximum.vjp("b")
@minimum.vjp("a")
def _(dy: Value, a: Value, b: Value) -> Value:
    return _gradient_of_larger(dy, b, a)


@maximum.cases
@minimum.cases
def _(n: Extent) -> Cases:
    # TensorFlow gives a tie's whole gradient to the first operand.
    yield Case("ties", given([1, 2, 3]), given([1, 0, 3])).only(*FLOATS).values_only()
