"""Formulas in other ops, for a tensor beside plain numbers whose dtype the result keeps."""

from collections.abc import Iterable

from refflow.core.dtypes import Scalar, float64
from refflow.core.errors import require
from refflow.core.value import Value
from refflow.ops.elementwise.arithmetic import reciprocal_no_nan
from refflow.ops.elementwise.division import trunc_divide
from refflow.ops.shape.shaping import as_dtype, full_like


def quotient(x: Value, y: Value) -> Value:
    """Integers round toward zero. With a number on either side, a float over zero gives zero."""
    if not x.dtype.is_floating_point:
        return trunc_divide(x, y)
    if x.is_literal:
        return x * reciprocal_no_nan(y)
    return x * 0 if y.is_literal and y.data == 0 else x / y


def fractional_quotient(x: Value | Scalar, y: Value | Scalar) -> Value:
    """Of integers and a number that is no integer, rounded toward zero."""
    (dtype,) = (side.dtype for side in (x, y) if isinstance(side, Value))
    require(not dtype.is_floating_point, "the tensor must hold integers")
    wide = (as_dtype(side, float64) if isinstance(side, Value) else side for side in (x, y))
    return as_dtype(trunc_divide(*wide), dtype)


def polynomial(coefficients: Iterable[Value], x: Value) -> Value:
    """By Horner's rule, from the coefficient of the highest power."""
    total = full_like(x.with_node(None), 0)
    for coefficient in coefficients:
        total = total * x + coefficient
    return total
