"""Running sums and products, and the product over axes. No gradient here divides by an input."""

from typing import Any

import numpy as np

from refflow.core.cases import Case, Cases, Extent, given, signed, uniform
from refflow.core.dtypes import FLOATS, NUMBERS, Array, float32, float64, int32, int64
from refflow.core.errors import require
from refflow.core.op import Kind, composite, primitive
from refflow.core.traits import FLOAT32, Family
from refflow.core.value import TensorType, Value
from refflow.ops._axes import (
    ALONG_AXIS,
    OVER_AXES,
    reducing,
)
from refflow.ops._shapes import normal_axes, normal_axis, replaced
from refflow.ops.logic import equal, where
from refflow.ops.reductions import (
    Axes,
    reduced_count,
    reduced_shape,
    reduction_cases,
    unreduced,
)
from refflow.ops.shape.shaping import cast, full, reshape, transpose
from refflow.ops.shape.slicing import concat, narrow

_FAMILY = Family("scans", FLOAT32)


def _reversed(x: Value, axis: int) -> Value:
    return narrow(x, axis, x.shape[axis] - 1, x.shape[axis], step=-1)


@primitive(Kind.SUM, family=_FAMILY, axes=ALONG_AXIS, dtypes=NUMBERS)
def cumsum(x: Array, *, axis: int) -> Any:
    """Each element plus all those before it along `axis`, in the dtype of x."""
    return x.cumsum(axis, x.dtype)


cumsum.shards_by_axes(linear_in=["x"], offered="...")


@primitive(Kind.PRODUCT, family=_FAMILY, axes=ALONG_AXIS, dtypes=NUMBERS)
def cumprod(x: Array, *, axis: int) -> Any:
    """Each element times all those before it along `axis`, in the dtype of x."""
    return x.cumprod(axis, x.dtype)


cumprod.shards_by_axes()


@cumsum.result_type
@cumprod.result_type
def cumsum_and_cumprod_type(x: TensorType, *, axis: int) -> TensorType:
    cumsum.check_dtype(x.dtype)
    normal_axis(axis, x.ndim)
    return x


@cumsum.vjp("x")
def cumsum_gradient(dy: Value, axis: int) -> Value:
    return _reversed(cumsum(_reversed(dy, axis), axis=axis), axis)


def _products_before(x: Value, axis: int) -> Value:
    if not x.shape[axis]:
        return x
    ones = full(replaced(x.shape, axis, 1), 1, x.dtype)
    return concat(ones, cumprod(narrow(x, axis, 0, x.shape[axis] - 1), axis=axis), axis=axis)


@composite(family=_FAMILY, axes=ALONG_AXIS)
def cumprod_gradient(x: Value, dy: Value, *, axis: int) -> Value:
    """The gradient of `cumprod`, which is right at zeros too.

    It solves s[i] = dy[i] + x[i + 1] * s[i + 1], doubling the reach of each sum at every step.
    """
    require(x.shape == dy.shape, "the shapes differ")
    axis = normal_axis(axis, x.ndim)
    size, reach, sums = x.shape[axis], 1, dy
    links = narrow(x, axis, 1, max(size - 1, 0))
    while reach < size:
        count = size - reach
        head = narrow(sums, axis, 0, count) + links * narrow(sums, axis, reach, count)
        sums = concat(head, narrow(sums, axis, count, reach), axis=axis)
        count = max(count - reach, 0)
        links = narrow(links, axis, 0, count) * narrow(links, axis, reach, count)
        reach *= 2
    return _products_before(x, axis) * sums


@cumprod_gradient.variant
def cumprod_gradient_variant(x: Value, dy: Value, *, axis: int) -> Value:
    """The usual formula, which divides. Up to the first zero and at it, a one stands in for it."""
    zeros = cumsum(cast(equal(x, 0), dtype=int64), axis=axis)
    factors = where(equal(x, 0) | (zeros > 1), 1, x)
    terms = dy * cumprod(factors, axis=axis)
    before, at = (cumsum_gradient(where(equal(zeros, n), terms, 0), axis) for n in (0, 1))
    return where(equal(x, 0), at, before / factors)


@cumprod_gradient.cases
def cumprod_gradient_cases(n: Extent) -> Cases:
    yield Case("rows", signed(n(3), 6, low=0.5, high=1.5), signed(n(3), 6), axis=1)


@cumprod.vjp("x")
def cumprod_x_gradient(dy: Value, x: Value, axis: int) -> Value:
    return cumprod_gradient(x, dy, axis=axis)


@cumsum.cases
@cumprod.cases
def cumsum_and_cumprod_cases(n: Extent) -> Cases:
    yield Case("first-axis", signed(n(5), n(3), low=0.5, high=1.5), axis=0)
    yield Case("last-axis", signed(n(2), n(3), n(7), low=0.5, high=1.5), axis=-1)
    yield Case("empty", uniform(n(2), 0), axis=1)
    yield Case("nan", given([2, np.nan, 3]), axis=0).only(*FLOATS).values_only()
    yield Case("past-float32", given([2**24 + 1, 3, 5]), axis=0).only(int32, int64)
    yield Case("axis-out-of-range", uniform(2, 3), axis=2).refused()


@cumsum.cases
def cumsum_cases(n: Extent) -> Cases:
    yield Case("long", signed(n(257)), axis=0).only(float32, float64)


@primitive(Kind.PRODUCT, family=_FAMILY, axes=reducing(), dtypes=NUMBERS)
def reduce_prod(x: Array, *, axes: Axes = None, keepdims: bool = False) -> Any:
    """The product over `axes`, in the dtype of x. The product of nothing is one."""
    return x.prod(axes, x.dtype, keepdims=keepdims)


reduce_prod.shards_by_axes()


@reduce_prod.result_type
def reduce_prod_type(x: TensorType, *, axes: Axes, keepdims: bool) -> TensorType:
    reduce_prod.check_dtype(x.dtype)
    return TensorType(reduced_shape(x.shape, axes, keepdims), x.dtype)


@composite(family=_FAMILY, axes=OVER_AXES)
def other_factors(x: Value, *, axes: Axes = None) -> Value:
    """For each element, the product of the others over `axes`. It is right at zeros too."""
    reduced = normal_axes(axes, x.ndim)
    perm = (*(axis for axis in range(x.ndim) if axis not in reduced), *reduced)
    moved = transpose(x, perm=perm)
    rows = reshape(
        moved, shape=(*reduced_shape(x.shape, axes, False), reduced_count(x.shape, axes))
    )
    others = _products_before(rows, -1) * _reversed(_products_before(_reversed(rows, -1), -1), -1)
    return transpose(reshape(others, shape=moved.shape), perm=tuple(map(perm.index, range(x.ndim))))


@other_factors.variant
def other_factors_variant(x: Value, *, axes: Axes) -> Value:
    """The usual formula, for where no factor is zero."""
    return reduce_prod(x, axes=axes, keepdims=True) / x


@other_factors.cases
def other_factors_cases(n: Extent) -> Cases:
    yield Case("rows", signed(n(3), 4, low=0.5, high=1.5), axes=(1,))


@reduce_prod.vjp("x")
def reduce_prod_gradient(dy: Value, x: Value, axes: Axes) -> Value:
    return unreduced(dy, x.shape, axes) * other_factors(x, axes=axes)


@reduce_prod.cases
def reduce_prod_cases(n: Extent) -> Cases:
    yield from reduction_cases(n, signed(n(3), n(2), n(2), low=0.75, high=1.25))
    yield Case("empty-axis", uniform(n(2), 0), axes=(1,))
    yield Case("zeros", _WITH_ZEROS, axes=(1,))


_WITH_ZEROS = given([[2, 0, 5, 3], [0, 3, 0, 2], [1, 2, 3, 0]])


@cumprod.cases
def cumprod_cases(n: Extent) -> Cases:
    yield Case("zeros", _WITH_ZEROS, axis=1)
