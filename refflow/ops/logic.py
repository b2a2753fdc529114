"""Comparisons, Boolean algebra and selection."""

import math
from typing import Any

import numpy as np

from refflow.core.cases import Case, Cases, Extent, given, mask, uniform
from refflow.core.dtypes import ALL, FLOATS, Array, DTypeError, bool_
from refflow.core.traits import FOLLOWS, Family
from refflow.core.value import TensorType, Value
from refflow.ops._shapes import broadcast_shapes, common_dtype
from refflow.ops.elementwise._declare import elementwise, elementwise_composite

_FAMILY = Family("logic", FOLLOWS)

comparison = elementwise(uniform, uniform, family=_FAMILY, dtypes=ALL, returns=bool_)


@comparison
def equal(a: Array, b: Array) -> Any:
    """Whether a = b. NaN equals nothing."""
    return np.equal(a, b)


@comparison
def not_equal(a: Array, b: Array) -> Any:
    """Whether a differs from b. NaN differs from everything."""
    return np.not_equal(a, b)


@comparison
def greater(a: Array, b: Array) -> Any:
    """Whether a > b. False if either is NaN."""
    return np.greater(a, b)


@comparison
def greater_equal(a: Array, b: Array) -> Any:
    """Whether a >= b. False if either is NaN."""
    return np.greater_equal(a, b)


@comparison
def less(a: Array, b: Array) -> Any:
    """Whether a < b. False if either is NaN."""
    return np.less(a, b)


@comparison
def less_equal(a: Array, b: Array) -> Any:
    """Whether a <= b. False if either is NaN."""
    return np.less_equal(a, b)


@elementwise(family=_FAMILY, dtypes=[bool_])
def logical_and(a: Array, b: Array) -> Any:
    """Whether both hold."""
    return np.logical_and(a, b)


@elementwise(family=_FAMILY, dtypes=[bool_])
def logical_or(a: Array, b: Array) -> Any:
    """Whether either holds."""
    return np.logical_or(a, b)


@elementwise_composite(family=_FAMILY, dtypes=[bool_])
def logical_xor(a: Value, b: Value) -> Value:
    """Whether exactly one holds."""
    logical_xor.check_dtype(a.dtype)
    return not_equal(a, b)


@logical_xor.cases
@logical_and.cases
@logical_or.cases
def logical_cases(n: Extent) -> Cases:
    yield Case("truth-table", given([[False], [True]]), given([False, True]))
    yield Case("matrix", mask(n(5), n(6)), mask(n(5), n(6)))


@elementwise(uniform, family=_FAMILY, dtypes=[bool_])
def logical_not(x: Array) -> Any:
    """Whether x does not hold."""
    return np.logical_not(x)


@elementwise(family=_FAMILY, linear_in=["a b"], dtypes=ALL, ulps=0)
def where(condition: Array, a: Array, b: Array) -> Any:
    """a where the condition holds, and b elsewhere. A NaN that is not selected has no effect."""
    return np.where(condition, a, b)


@where.result_type
def where_type(condition: TensorType, a: TensorType, b: TensorType) -> TensorType:
    if condition.dtype is not bool_:
        raise DTypeError("the condition must be bool")
    return TensorType(broadcast_shapes(condition.shape, a.shape, b.shape), common_dtype(a, b))


@where.vjp("a")
def where_a_gradient(dy: Value, condition: Value) -> Value:
    return where(condition, dy, 0)


@where.vjp("b")
def where_b_gradient(dy: Value, condition: Value) -> Value:
    return where(condition, 0, dy)


@where.cases
def where_cases(n: Extent) -> Cases:
    yield Case("matrix", mask(n(5), n(6)), uniform(n(5), n(6)), uniform(n(5), n(6)))
    yield Case("broadcast", mask(n(5), 1), uniform(n(3)), uniform())
    unselected = given([1.0, np.nan]), given([np.inf, 2.0])
    yield Case("unselected-nan", given([True, False], bool_), *unselected).only(*FLOATS).at_kink()


_predicate = elementwise_composite(uniform, family=_FAMILY, dtypes=ALL, widens=False)


@_predicate
def isnan(x: Value) -> Value:
    """Whether x is NaN."""
    return ~(x <= math.inf) if x.dtype.is_floating_point else not_equal(x, x)


@_predicate
def isinf(x: Value) -> Value:
    """Whether x is infinite, with either sign."""
    if not x.dtype.is_floating_point:
        return isnan(x)
    return equal(x, math.inf) | equal(x, -math.inf)


@_predicate
def isfinite(x: Value) -> Value:
    """Whether x is neither NaN nor infinite."""
    return (x < math.inf) & (x > -math.inf) if x.dtype.is_floating_point else equal(x, x)
