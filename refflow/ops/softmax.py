"""Softmax and its logarithm."""

import numpy as np

from refflow.core.cases import Case, Cases, Extent, given, uniform
from refflow.core.op import composite
from refflow.core.sharding import Signature, splits
from refflow.core.value import TensorType, Value
from refflow.ops._shapes import factors_except, normal_axis
from refflow.ops.elementary import exp, log
from refflow.ops.reductions import reduce_max, reduce_sum
from refflow.ops.shaping import stop_gradient


def _below_zero(x: Value, axis: int) -> Value:
    """x less its largest element, which changes no softmax and keeps exp from overflowing."""
    if not x.shape[normal_axis(axis, x.ndim)]:
        return x
    return x - reduce_max(stop_gradient(x), axes=(axis,), keepdims=True)


def _total(x: Value, axis: int) -> Value:
    return reduce_sum(x, axes=(axis,), keepdims=True)


@composite(widens=True)
def softmax(x: Value, *, axis: int = -1) -> Value:
    """exp(x) / sum(exp(x)) along `axis`. One NaN makes its whole row NaN."""
    weights = exp(_below_zero(x, axis))
    return weights / _total(weights, axis)


@softmax.vjp("x")
def _(dy: Value, y: Value, axis: int) -> Value:
    return (dy - _total(dy * y, axis)) * y


@composite(widens=True)
def log_softmax(x: Value, *, axis: int = -1) -> Value:
    """x - log(sum(exp(x))) along `axis`."""
    shifted = _below_zero(x, axis)
    return shifted - log(_total(exp(shifted), axis))


@log_softmax.vjp("x")
def _(dy: Value, y: Value, axis: int) -> Value:
    return dy - exp(y) * _total(dy, axis)


@softmax.sharding
@log_softmax.sharding
def _(x: TensorType, *, axis: int) -> list[Signature]:
    rows = factors_except(x.ndim, axis)
    return splits([rows], rows)


@softmax.cases
@log_softmax.cases
def _(n: Extent) -> Cases:
    yield Case("rows", uniform(n(5), n(6)))
    yield Case("middle-axis", uniform(n(2), n(5), n(3)), axis=1)
    yield Case("large-logits", uniform(n(3), n(4), low=196, high=200))
    yield Case("masked", given([[0.5, -np.inf, 2.0]])).values_only()
    yield Case("nan", given([[1, np.nan, 2], [0, 0, 0]])).values_only()
    yield Case("axis-out-of-range", uniform(2, 3), axis=2).refused()
