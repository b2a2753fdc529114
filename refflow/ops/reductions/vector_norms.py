"""Norms and distances. Where a norm is zero, its gradient is zero."""

import math
from typing import Any

from refflow.core.cases import Case, Cases, Extent, given, signed, uniform
from refflow.core.dtypes import float16
from refflow.core.errors import require
from refflow.core.op import composite
from refflow.core.traits import FLOAT32, Family
from refflow.core.value import TensorType, Value
from refflow.ops._axes import (
    OVER_AXES,
    reducing,
)
from refflow.ops._shapes import broadcast_shapes, normal_axes
from refflow.ops.elementwise.arithmetic import abs_, clip, sign, square
from refflow.ops.elementwise.elementary import rsqrt, sqrt
from refflow.ops.elementwise.powers import power
from refflow.ops.logic import equal, isnan, where
from refflow.ops.reductions import (
    Axes,
    reduce_max,
    reduce_min,
    reduce_sum,
    reduced_shape,
    reduction_cases,
)
from refflow.ops.shape.shaping import broadcast_to, reshape

_FAMILY = Family("norms", FLOAT32)


def flat_at_zero(x: Value, exponent: float) -> Value:
    """x to a positive power, with no gradient at zero, where the true one may be infinite."""
    is_zero = equal(x, 0)
    x = where(is_zero, 1, x)
    return where(is_zero, 0, sqrt(x) if exponent == 0.5 else power(x, exponent))


@composite(family=_FAMILY, axes=reducing(), widens=True)
def vector_norm(x: Value, *, order: float = 2, axes: Axes = None, keepdims: bool = False) -> Value:
    """sum(|x|^order)^(1 / order) over `axes`.

    Order 0 counts the elements that are not zero, and infinite orders take the extreme of |x|.
    """
    vector_norm.check_dtype(x.dtype)

    def total(terms: Value) -> Value:
        return reduce_sum(terms, axes=axes, keepdims=keepdims)

    if order == 2:
        return flat_at_zero(total(square(x)), 0.5)
    if order == 1:
        return total(abs_(x))
    if order == 0:
        return total(abs_(sign(where(isnan(x), 1, x))))  # unlike a comparison, it has a gradient
    if math.isinf(order):
        return (reduce_max if order > 0 else reduce_min)(abs_(x), axes=axes, keepdims=keepdims)
    if order < 0:
        return power(total(power(abs_(x), order)), 1 / order)
    return flat_at_zero(total(flat_at_zero(abs_(x), order)), 1 / order)


@vector_norm.judged
def has_a_usual_order(x: TensorType, *, order: float, **_: Any) -> bool:
    """A power in the hundreds magnifies whichever rounding comes before it."""
    return math.isinf(order) or abs(order) <= 64


@vector_norm.cases
def vector_norm_cases(n: Extent) -> Cases:
    yield from reduction_cases(n)
    for order in (1, 3, 0.5, -2):
        yield Case(
            f"order-{order}".replace("--", "-minus-"), signed(n(3), n(4)), order=order, axes=(1,)
        )
    x = given([[1, -3, 2], [0.5, -0.25, 4]])
    yield Case("largest", x, order=math.inf, axes=(1,))
    yield Case("smallest", x, order=-math.inf, axes=(0,))
    with_zeros = given([[0, 0, 0], [3, 0, -4]])
    yield Case("count", with_zeros, order=0, axes=(1,)).values_only()
    yield Case("at-zero", with_zeros, axes=(1,)).at_kink()
    yield Case("empty-axis", uniform(n(2), 0), axes=(1,))
    large = signed(2, 6, low=300, high=900)
    yield Case("squares-past-float16", large, axes=(1,)).only(float16).values_only()


@composite(family=_FAMILY, axes=reducing(), widens=True)
def matrix_norm(
    x: Value,
    *,
    order: float | str = "fro",
    axes: tuple[int, ...] = (-2, -1),
    keepdims: bool = False,
) -> Value:
    """The Frobenius norm, or the extreme sum of |x| over a column (order ±1) or a row (±inf)."""
    require(len(axes) == 2, "it needs two axes")
    rows, columns = normal_axes(axes, x.ndim)
    if order == "fro":
        return vector_norm(x, axes=axes, keepdims=keepdims)
    known = order in (1, -1, math.inf, -math.inf)
    require(
        known, "the order must be 'fro', ±1 or ±inf; those that need singular values are not built"
    )
    summed, compared = (rows, columns) if order in (1, -1) else (columns, rows)
    sums = vector_norm(x, order=1, axes=(summed,), keepdims=True)
    extreme = (reduce_max if float(order) > 0 else reduce_min)(
        sums, axes=(compared,), keepdims=True
    )
    return reshape(extreme, shape=reduced_shape(x.shape, axes, keepdims))


@matrix_norm.cases
def matrix_norm_cases(n: Extent) -> Cases:
    x = given([[[1, -3, 2], [0.5, -0.25, 4]], [[-2, 1, 8], [3, 0.5, -1]]])
    yield Case("frobenius", uniform(n(2), n(3), n(4)))
    yield Case("columns", x, order=1).values_only()
    yield Case("rows-keepdims", x, order=math.inf, keepdims=True).values_only()
    yield Case("smallest-other-axes", x, order=-1, axes=(2, 0)).values_only()
    yield Case("vector", uniform(3)).refused()


@composite(family=_FAMILY, axes=OVER_AXES, widens=True)
def l2_normalize(x: Value, *, axes: Axes = None, epsilon: float = 1e-12) -> Value:
    """x / sqrt(max(sum(x^2), epsilon)) over `axes`."""
    return x * rsqrt(clip(reduce_sum(square(x), axes=axes, keepdims=True), low=epsilon))


@composite(family=_FAMILY, axes=OVER_AXES, widens=True)
def normalize(x: Value, *, order: float = 2, axes: Axes = None, epsilon: float = 1e-12) -> Value:
    """x / max(vector_norm(x), epsilon) over `axes`."""
    return x / clip(vector_norm(x, order=order, axes=axes, keepdims=True), low=epsilon)


@l2_normalize.cases
@normalize.cases
def l2_normalize_and_normalize_cases(n: Extent) -> Cases:
    yield Case("rows", uniform(n(5), n(6)), axes=(-1,))
    yield Case("middle", signed(n(2), n(4), n(3)), axes=(1,))
    yield Case("below-epsilon", given([[0, 0], [0.125, 0.25], [3, 4]]), axes=(1,), epsilon=0.5)


@normalize.cases
def normalize_cases(n: Extent) -> Cases:
    yield Case("order-1", signed(n(3), n(4)), order=1, axes=(0,))


@composite(family=_FAMILY, axes="... [n]@axis -> ...", widens=True)
def cosine_similarity(a: Value, b: Value, *, axis: int = 1, epsilon: float = 1e-8) -> Value:
    """The dot product along `axis` of a and b, once they are broadcast and each is normalised."""
    shape = broadcast_shapes(a.shape, b.shape)
    a, b = (x if x.shape == shape else broadcast_to(x, shape=shape) for x in (a, b))
    a, b = (normalize(x, axes=(axis,), epsilon=epsilon) for x in (a, b))
    return reduce_sum(a * b, axes=(axis,))


def _distance_axes(a: TensorType, b: TensorType, *, keepdims: bool, **_: Any) -> str:
    return "... [n] -> ... 1" if keepdims else "... [n] -> ..."


@composite(family=_FAMILY, axes=_distance_axes, widens=True)
def pairwise_distance(
    a: Value, b: Value, *, order: float = 2, epsilon: float = 1e-6, keepdims: bool = False
) -> Value:
    """The norm of a - b + epsilon along the last axis."""
    return vector_norm(a - b + epsilon, order=order, axes=(-1,), keepdims=keepdims)


@cosine_similarity.cases
@pairwise_distance.cases
def row_pair_cases(n: Extent) -> Cases:
    yield Case("rows", uniform(n(5), n(6)), uniform(n(5), n(6)))
    yield Case("broadcast", uniform(n(3), n(4)), uniform(1, n(4)))
    yield Case("mismatched", uniform(2, 3), uniform(2, 4)).refused()


@pairwise_distance.cases
def pairwise_distance_cases(n: Extent) -> Cases:
    a, b = uniform(n(3), n(4), low=1), uniform(n(3), n(4), high=0)
    yield Case("order-3", a, b, order=3, epsilon=0.25, keepdims=True)
