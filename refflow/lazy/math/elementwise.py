"""Functions of one element at a time. A number takes the dtype of the blob beside it."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

from refflow.core.dtypes import Scalar, bool_, float64, int8
from refflow.core.errors import OpError, require
from refflow.core.op import Op
from refflow.core.value import Value, literal
from refflow.lazy.framework.tracing import carrying, traced
from refflow.ops import logic
from refflow.ops.elementwise import (
    activations,
    arithmetic,
    division,
    elementary,
    powers,
    rounding,
    special,
    with_numbers,
)
from refflow.ops.shape.shaping import as_dtype

__all__ = [
    "abs", "acos", "acosh", "add", "add_n", "asin", "asinh", "atan", "atan2", "atanh", "ceil",
    "clip_by_value", "cos", "cosh", "divide", "equal", "erf", "erfc", "exp", "expm1", "floor",
    "floordiv", "gelu", "gelu_grad", "greater", "greater_equal", "hardsigmoid", "hardswish", "less",
    "less_equal", "lgamma", "log", "log1p", "log_sigmoid", "logical_and", "maximum", "minimum",
    "mish", "mod", "multiply", "negative", "not_equal", "polyval", "pow", "reciprocal",
    "reciprocal_no_nan", "relu", "rint", "round", "rsqrt", "sigmoid", "sigmoid_grad", "sigmoid_v2",
    "sign", "sin", "sinh", "softplus", "sqrt", "square", "squared_difference", "subtract", "tan",
    "tanh", "tanh_v2", "xdivy", "xlogy",
]  # fmt: skip

Name = str | None
Operand = Value | Scalar


def _unary(op: Op[Value], **options: bool) -> Callable[..., Any]:
    def function(x: Value, name: Name = None) -> Value:
        return op(x)

    function.__name__ = function.__qualname__ = op.name
    function.__doc__ = op.definition
    return traced(function, **options)


def _beside(x: Operand, other: Operand) -> Value:
    if isinstance(x, Value):
        return x
    require(isinstance(other, Value), "one operand must be a blob")
    require(hasattr(x, "real") and not getattr(x, "ndim", 0), f"a {type(x).__name__} is no operand")
    assert isinstance(other, Value)
    return literal(x, other.dtype)


def _is_changed(x: Operand, other: Operand) -> bool:
    """Whether x is a number that the integers beside it cannot hold."""
    if not isinstance(x, Real) or not isinstance(other, Value) or other.dtype.kind != "int":
        return False
    return not (other.dtype.limits.min <= float(x) <= other.dtype.limits.max and x % 1 == 0)


def _refused(x: Operand, y: Operand) -> Value:
    number, blob = (y, x) if isinstance(x, Value) else (x, y)
    raise OpError(f"{blob!r} cannot hold {number}: cast the blob first")


def _binary(
    op: Callable[[Value, Value], Value],
    public_name: str,
    if_changed: Callable[[Operand, Operand], Value] | None = _refused,
    **options: bool,
) -> Callable[..., Any]:
    """`if_changed` takes over where the blob's dtype would change a number."""

    def function(x: Operand, y: Operand, name: Name = None) -> Value:
        if if_changed and (_is_changed(x, y) or _is_changed(y, x)):
            return if_changed(x, y)
        return op(_beside(x, y), _beside(y, x))

    function.__name__ = function.__qualname__ = public_name
    return traced(function, **options)


def _comparison(op: Op[Value]) -> Callable[..., Any]:
    """The lazy API has no bool results: comparisons give int8."""

    def compared(*sides: Operand) -> Value:
        return as_dtype(op(*sides), int8)

    def widened(*sides: Operand) -> Value:
        return compared(*(as_dtype(x, float64) if isinstance(x, Value) else x for x in sides))

    return _binary(compared, op.name, widened)


abs, sign, square = map(_unary, (arithmetic.abs_, arithmetic.sign, arithmetic.square))
negative = _unary(arithmetic.negative, carries_integers=True)
relu = _unary(activations.relu, carries_integers=True)
reciprocal, reciprocal_no_nan = map(_unary, (arithmetic.reciprocal, arithmetic.reciprocal_no_nan))
exp, expm1, log = map(_unary, (elementary.exp, elementary.expm1, elementary.log))
log1p, sqrt, rsqrt = map(_unary, (elementary.log1p, elementary.sqrt, elementary.rsqrt))
sin, cos, tan = map(_unary, (elementary.sin, elementary.cos, elementary.tan))
asin, acos, atan = map(_unary, (elementary.asin, elementary.acos, elementary.atan))
sinh, cosh, tanh = map(_unary, (elementary.sinh, elementary.cosh, elementary.tanh))
asinh, acosh, atanh = map(_unary, (elementary.asinh, elementary.acosh, elementary.atanh))
erf, erfc, lgamma = map(_unary, (special.erf, special.erfc, special.lgamma))
ceil, floor, round = map(_unary, (rounding.ceil, rounding.floor, rounding.round_))
gelu, mish = map(_unary, (activations.gelu, activations.mish))
sigmoid, log_sigmoid = map(_unary, (activations.sigmoid, activations.log_sigmoid))
softplus, hardsigmoid = map(_unary, (activations.softplus, activations.hardsigmoid))
hardswish = _unary(activations.hardswish)
rint, sigmoid_v2, tanh_v2 = round, sigmoid, tanh

# In these three, OneFlow truncates a number to the integers beside it.
add = _binary(arithmetic.add, "add", None, carries_integers=True)
subtract = _binary(arithmetic.subtract, "subtract", None, carries_integers=True)
multiply = _binary(arithmetic.multiply, "multiply", None, carries_integers=True)
divide = _binary(with_numbers.quotient, "divide", with_numbers.fractional_quotient)
floordiv = _binary(division.floor_divide, "floordiv")
mod = _binary(division.mod, "mod")
pow = _binary(powers.power, "pow")
maximum = _binary(arithmetic.maximum, "maximum")
minimum = _binary(arithmetic.minimum, "minimum")
atan2 = _binary(elementary.atan2, "atan2")
xdivy = _binary(arithmetic.xdivy, "xdivy")
xlogy = _binary(elementary.xlogy, "xlogy")
squared_difference = _binary(arithmetic.squared_difference, "squared_difference")
logical_and = _binary(
    lambda x, y: as_dtype(as_dtype(x, bool_) & as_dtype(y, bool_), int8), "logical_and"
)

equal, not_equal = map(_comparison, (logic.equal, logic.not_equal))
greater, greater_equal = map(_comparison, (logic.greater, logic.greater_equal))
less, less_equal = map(_comparison, (logic.less, logic.less_equal))


@carrying
def add_n(inputs: Sequence[Value], name: Name = None) -> Value:
    return arithmetic.add_n(*inputs)


@traced
def clip_by_value(
    values: Value,
    min_value: Scalar | None = None,
    max_value: Scalar | None = None,
    name: Name = None,
) -> Value:
    require(min_value is not None or max_value is not None, "it needs min_value or max_value")
    low, high = (
        None if x is None else literal(x, values.dtype).data for x in (min_value, max_value)
    )
    return arithmetic.clip(values, low=low, high=high)


@traced
def polyval(coeffs: Sequence[Operand], x: Value, name: Name = None) -> Value:
    """The coefficient of the highest power comes first."""
    return with_numbers.polynomial((_beside(c, x) for c in coeffs), x)


@traced
def gelu_grad(x: Value, dy: Value, name: Name = None) -> Value:
    return activations.gelu_grad(x, dy)


@traced
def sigmoid_grad(y: Value, dy: Value, name: Name = None) -> Value:
    return activations.sigmoid_grad(y, dy)
