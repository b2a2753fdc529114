"""Softmax, its logarithm and its normaliser."""

import numpy as np

from refflow.core.cases import Case, Cases, Extent, given, uniform
from refflow.core.dtypes import float32, float64
from refflow.core.op import composite
from refflow.core.traits import FLOAT32, FOLLOWS, Family, Result
from refflow.core.value import Value
from refflow.ops._axes import (
    ALONG_AXIS,
    reducing,
)
from refflow.ops._either import arbitrary
from refflow.ops._shapes import normal_axis
from refflow.ops.elementwise.elementary import exp, log
from refflow.ops.logic import equal, isfinite, where
from refflow.ops.reductions import (
    Axes,
    reduce_max,
    reduce_sum,
    reduced_count,
    reduction_cases,
    unreduced,
)
from refflow.ops.shape.shaping import reshape, stop_gradient

_FAMILY = Family("softmax", FOLLOWS)


def _below_zero(x: Value, axis: int) -> Value:
    """x less its largest element, which changes no softmax and keeps exp from overflowing."""
    if not x.shape[normal_axis(axis, x.ndim)]:
        return x
    return x - reduce_max(stop_gradient(x), axes=(axis,), keepdims=True)


def _total(x: Value, axis: int) -> Value:
    return reduce_sum(x, axes=(axis,), keepdims=True)


@composite(family=_FAMILY, axes=ALONG_AXIS, widens=True)
def softmax(x: Value, *, axis: int = -1) -> Value:
    """exp(x) / sum(exp(x)) along `axis`. One NaN makes its whole row NaN."""
    weights = exp(_below_zero(x, axis))
    return weights / _total(weights, axis)


softmax.shards_by_axes()


@softmax.vjp("x")
def softmax_gradient(dy: Value, y: Result, axis: int) -> Value:
    return softmax_grad(y, dy, axis=axis)


@composite(family=_FAMILY, axes=ALONG_AXIS, widens=True)
def softmax_grad(y: Value, dy: Value, *, axis: int = -1) -> Value:
    """The gradient of a softmax's input, from its result y and the gradient dy of that."""
    return (dy - _total(dy * y, axis)) * y


@softmax_grad.cases
def softmax_grad_cases(n: Extent) -> Cases:
    yield Case("rows", uniform(n(5), n(6), low=0, high=0.5), uniform(n(5), n(6)))


@composite(family=_FAMILY, axes=ALONG_AXIS, widens=True)
def log_softmax(x: Value, *, axis: int = -1) -> Value:
    """x - log(sum(exp(x))) along `axis`."""
    shifted = _below_zero(x, axis)
    return shifted - log(_total(exp(shifted), axis))


log_softmax.shards_by_axes()


@log_softmax.vjp("x")
def log_softmax_gradient(dy: Value, y: Result, axis: int) -> Value:
    return dy - exp(y) * _total(dy, axis)


@softmax.cases
@log_softmax.cases
def softmax_and_log_softmax_cases(n: Extent) -> Cases:
    yield Case("rows", uniform(n(5), n(6)))
    yield Case("middle-axis", uniform(n(2), n(5), n(3)), axis=1)
    yield Case("large-logits", uniform(n(3), n(4), low=196, high=200))
    yield Case("masked", given([[0.5, -np.inf, 2.0]])).values_only()
    yield Case("nan", given([[1, np.nan, 2], [0, 0, 0]])).values_only()
    yield Case("axis-out-of-range", uniform(2, 3), axis=2).refused()


@composite(family=_FAMILY, axes=reducing(), precision=FLOAT32, widens=True)
def logsumexp(x: Value, *, axes: Axes = None, keepdims: bool = False) -> Value:
    """log(sum(exp(x))) over `axes`, without overflow. Where it is -inf, its gradient is zero."""
    if not reduced_count(x.shape, axes):
        return log(reduce_sum(x, axes=axes, keepdims=keepdims))
    shift = reduce_max(stop_gradient(x), axes=axes, keepdims=True)
    shift = arbitrary(where(isfinite(shift), shift, 0))
    total = reduce_sum(exp(x - shift), axes=axes, keepdims=keepdims)
    return log(total) + reshape(shift, shape=total.shape)


@log_softmax.variant
def log_softmax_variant(x: Value, *, axis: int) -> Value | None:
    """It rounds at the size of the largest element, which half precision cannot afford."""
    return None if x.dtype.is_half else x - logsumexp(x, axes=(axis,), keepdims=True)


@softmax.variant
def softmax_variant(x: Value, *, axis: int) -> Value | None:
    """Tiled attention keeps only the normaliser, and computes the weights again from it."""
    logarithm = log_softmax_variant(x, axis=axis)
    return None if logarithm is None else exp(logarithm)


@logsumexp.vjp("x")
def logsumexp_gradient(dy: Value, x: Value, y: Result, axes: Axes) -> Value:
    y = unreduced(where(equal(y, -np.inf), 0, y), x.shape, axes)
    return unreduced(dy, x.shape, axes) * exp(x - y)


@logsumexp.cases
def logsumexp_cases(n: Extent) -> Cases:
    yield from reduction_cases(n)
    yield Case("large-logits", uniform(n(3), n(4), low=196, high=200), axes=(1,)).only(
        float32, float64
    )
    infinite = given([[-np.inf, -np.inf], [-np.inf, 1], [np.inf, 1]])
    yield Case("infinite", infinite, axes=(1,)).values_only()
    yield Case("empty-axis", uniform(n(2), 0), axes=(1,)).values_only()
