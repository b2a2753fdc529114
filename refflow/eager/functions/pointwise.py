"""Functions of each element of one tensor."""

from collections.abc import Callable
from typing import Any

from refflow.core import dtypes
from refflow.core.errors import require
from refflow.core.op import Op
from refflow.core.value import Value
from refflow.eager.functions.operators import elementwise, maximum, minimum
from refflow.eager.tensors import Tensor, in_place, method
from refflow.eager.tensors.promotion import as_number, result_type
from refflow.ops import logic
from refflow.ops.elementwise import activations, arithmetic, elementary, rounding, special
from refflow.ops.shape.shaping import as_dtype, identity

Unary = Callable[..., Tensor]


def _unary(op: Op[Value], names: str = "", *, keeps_integers: bool = False) -> Unary:
    """A function that is also a method under each name, and in place under the name and `_`."""
    taken = set(op.dtypes)

    def function(input: Tensor) -> Tensor:
        if not isinstance(input, Tensor):
            raise TypeError(f"{op.name}() takes a tensor, not {type(input).__name__}")
        value = input.value
        if value.type.dtype in taken:
            return input.wrap(op(value))
        return input.wrap(identity(value)) if keeps_integers else elementwise(op, input)

    for name in names.split() or [op.name]:
        method(name)(function)
        method(f"{name}_")(in_place(function))
    function.__name__, function.__doc__ = op.name, op.definition
    return function


abs = method("__abs__")(_unary(arithmetic.abs_))
neg = method("__neg__")(_unary(arithmetic.negative, "neg negative"))
sign = _unary(arithmetic.sign)
square = _unary(arithmetic.square)
reciprocal = _unary(arithmetic.reciprocal)
sqrt = _unary(elementary.sqrt)
rsqrt = _unary(elementary.rsqrt)
exp = _unary(elementary.exp)
expm1 = _unary(elementary.expm1)
log = _unary(elementary.log)
log1p = _unary(elementary.log1p)
log2 = _unary(elementary.log2)
log10 = _unary(elementary.log10)
sin = _unary(elementary.sin)
cos = _unary(elementary.cos)
tan = _unary(elementary.tan)
asin = _unary(elementary.asin, "asin arcsin")
acos = _unary(elementary.acos, "acos arccos")
atan = _unary(elementary.atan, "atan arctan")
sinh = _unary(elementary.sinh)
cosh = _unary(elementary.cosh)
tanh = _unary(elementary.tanh)
asinh = _unary(elementary.asinh, "asinh arcsinh")
acosh = _unary(elementary.acosh, "acosh arccosh")
atanh = _unary(elementary.atanh, "atanh arctanh")
erf = _unary(special.erf)
erfc = _unary(special.erfc)
erfinv = _unary(special.erfinv)
lgamma = _unary(special.lgamma)
floor = _unary(rounding.floor, keeps_integers=True)
ceil = _unary(rounding.ceil, keeps_integers=True)
round = _unary(rounding.round_, keeps_integers=True)
trunc = _unary(rounding.trunc, keeps_integers=True)
sigmoid = _unary(activations.sigmoid)
isnan = _unary(logic.isnan)
isinf = _unary(logic.isinf)
isfinite = _unary(logic.isfinite)
logical_not = _unary(logic.logical_not)
_relu = _unary(activations.relu)

sin_, floor_, erfinv_, relu_ = map(in_place, (sin, floor, erfinv, _relu))
method("__pos__")(lambda self: self)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    return relu_(input) if inplace else _relu(input)


@method("__invert__")
def _(self: Tensor) -> Tensor:
    require(self.dtype is dtypes.bool_, "~ is only implemented on tensors of bool")
    return logical_not(self)


@method("clamp", "clip")
def clamp(input: Tensor, min: Any = None, max: Any = None) -> Tensor:
    limits = [limit for limit in (min, max) if limit is not None]
    require(limits, "clamp requires at least one of min and max")
    if any(isinstance(limit, Tensor) for limit in limits):
        raised = input if min is None else maximum(input, min)
        return raised if max is None else minimum(raised, max)
    low, high = (None if limit is None else as_number(limit) for limit in (min, max))
    value = as_dtype(input.value, result_type(input, *limits))
    return input.wrap(arithmetic.clip(value, low=low, high=high))


@method()
def clamp_min(input: Tensor, min: Any) -> Tensor:
    return clamp(input, min=min)


@method()
def clamp_max(input: Tensor, max: Any) -> Tensor:
    return clamp(input, max=max)


clamp_ = method("clamp_", "clip_")(in_place(clamp))
clamp_min_ = method("clamp_min_")(in_place(clamp_min))
clamp_max_ = method("clamp_max_")(in_place(clamp_max))
