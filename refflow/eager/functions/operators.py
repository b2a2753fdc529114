"""Arithmetic and comparisons of two operands, as functions, methods and Python's operators."""

from collections.abc import Callable
from typing import Any

import numpy as np

from refflow.core import dtypes
from refflow.core.dtypes import DType
from refflow.core.errors import require
from refflow.core.op import Op
from refflow.core.value import Value, literal
from refflow.eager.tensors import Tensor, in_place, leader, method
from refflow.eager.tensors.promotion import as_number, as_operand, floating, result_type
from refflow.ops import logic
from refflow.ops.elementwise import arithmetic, division, elementary, powers, rounding
from refflow.ops.shape.shaping import as_dtype

Binary = Callable[..., Tensor]
_OPERANDS = (Tensor, int, float, np.number, np.bool_)


def _computing_dtype(op: Op[Value], dtype: DType) -> DType:
    if dtype in op.dtypes:
        return dtype
    if op.dtypes == (dtypes.bool_,):
        return dtypes.bool_
    return dtypes.int64 if dtypes.int64 in op.dtypes else floating(dtype)


def _holds(dtype: DType, operand: Any) -> bool:
    if dtype.kind != "int" or isinstance(operand, Tensor):
        return True
    return bool(dtype.limits.min <= operand <= dtype.limits.max)


def elementwise(op: Op[Value], *operands: Any) -> Tensor:
    """Promotes the operands to a dtype that the op takes."""
    first, common = leader(*operands), result_type(*operands)
    dtype = _computing_dtype(op, common)
    if not all(_holds(dtype, x) for x in operands):
        dtype = dtypes.int64
    result = op(*[as_operand(x, dtype) for x in operands])
    return first.wrap(as_dtype(result, common) if result.dtype is dtypes.int64 else result)


def _binary(op: Op[Value]) -> Binary:
    floats = {dtype for dtype in op.dtypes if dtype.is_floating_point}

    def function(input: Any, other: Any) -> Tensor:
        if isinstance(input, Tensor):
            # The common calls need no promotion, and are worth a short way.
            a = input.value
            dtype = a.type.dtype
            if dtype not in floats:
                pass
            elif other.__class__ is float or other.__class__ is int:
                return input.wrap(op(a, literal(other, dtype)))
            elif isinstance(other, Tensor) and other._device is input._device:
                b = other.value
                if b.type.dtype is dtype and (a.layout is None) == (b.layout is None):
                    return input.wrap(op(a, b))
        return elementwise(op, input, other)

    return function


def _of_arrays(operator: str, tensor: Tensor, other: Any) -> Any:
    """As in OneFlow, an array on the left of a tensor gives an array."""
    is_array = isinstance(other, np.ndarray)
    return getattr(tensor.numpy(), operator)(other) if is_array else NotImplemented


method("__rmatmul__")(lambda self, other: _of_arrays("__rmatmul__", self, other))


def _as_operator(name: str, function: Binary, *, has_variants: bool = True) -> None:
    """Makes `__add__`, and its reflected and in-place variants, from "add" and a function."""

    def forward(self: Tensor, other: Any) -> Any:
        if isinstance(other, _OPERANDS):
            return function(self, other)
        if has_variants and isinstance(other, np.ndarray):  # numpy would drop the gradient
            raise TypeError(f"{name} takes a tensor or a number, not an array; see flow.tensor")
        return _of_arrays(f"__{name}__", self, other)

    def reflected(self: Tensor, other: Any) -> Any:
        is_known = isinstance(other, _OPERANDS)
        return function(other, self) if is_known else _of_arrays(f"__r{name}__", self, other)

    method(f"__{name}__")(forward)
    if has_variants:
        method(f"__r{name}__")(reflected)
        method(f"__i{name}__")(in_place(function))


def _offered(function: Binary, names: str, operator: str = "") -> Binary:
    """Attaches a function under each name, and its in-place variant under the name and `_`."""
    method(*names.split())(function)
    method(*[f"{name}_" for name in names.split()])(in_place(function))
    if operator:
        _as_operator(operator, function)
    return function


def _comparison(op: Op[Value], names: str) -> Binary:
    function = _offered(_binary(op), names)
    _as_operator(names.split()[0], function, has_variants=False)
    return function


_add, _sub = _binary(arithmetic.add), _binary(arithmetic.subtract)
_divide = _binary(arithmetic.divide)
_as_operator("add", _add)
_as_operator("sub", _sub)
_as_operator("truediv", _divide)


def _scaled(other: Any, alpha: Any) -> Any:
    return other if as_number(alpha) == 1 else other * alpha


def add(input: Any, other: Any = None, *, alpha: Any = 1, inplace: bool = False) -> Tensor:
    if other is None and isinstance(input, list | tuple):
        return elementwise(arithmetic.add_n, *input)
    return (in_place(_add) if inplace else _add)(input, _scaled(other, alpha))


def sub(input: Any, other: Any, *, alpha: Any = 1, inplace: bool = False) -> Tensor:
    return (in_place(_sub) if inplace else _sub)(input, _scaled(other, alpha))


def div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    modes = {None: _divide, "floor": floor_divide, "trunc": trunc_divide}
    require(rounding_mode in modes, f"div: there is no rounding mode {rounding_mode!r}")
    return modes[rounding_mode](input, other)


def pow(input: Any, exponent: Any) -> Tensor:
    return elementwise(powers.power, input, exponent)


_offered(add, "add")
_offered(sub, "sub")
_offered(pow, "pow", "pow")
div_ = in_place(_offered(div, "div"))
mul = _offered(_binary(arithmetic.multiply), "mul", "mul")
floor_divide = _offered(_binary(division.floor_divide), "floor_divide", "floordiv")
trunc_divide = _binary(division.trunc_divide)
fmod = _offered(_binary(division.fmod), "fmod", "mod")
maximum = method("maximum")(_binary(arithmetic.maximum))
minimum = method("minimum")(_binary(arithmetic.minimum))
atan2 = _offered(_binary(elementary.atan2), "atan2")

eq = _comparison(logic.equal, "eq")
ne = _comparison(logic.not_equal, "ne not_equal")
gt = _comparison(logic.greater, "gt greater")
ge = _comparison(logic.greater_equal, "ge greater_equal")
lt = _comparison(logic.less, "lt less")
le = _comparison(logic.less_equal, "le less_equal")
logical_and = _offered(_binary(logic.logical_and), "logical_and", "and")
logical_or = _offered(_binary(logic.logical_or), "logical_or", "or")
logical_xor = _offered(_binary(logic.logical_xor), "logical_xor", "xor")


def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Any = 1) -> Tensor:
    return add(input, mul(tensor1, tensor2), alpha=value)


def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Any = 1) -> Tensor:
    return add(input, div(tensor1, tensor2), alpha=value)


_offered(addcmul, "addcmul")
_offered(addcdiv, "addcdiv")


@method()
def isclose(
    input: Tensor, other: Tensor, atol: float = 1e-8, rtol: float = 1e-5, equal_nan: bool = False
) -> Tensor:
    require(input.dtype is other.dtype, f"{input.dtype} did not match {other.dtype}")
    require(atol >= 0 and rtol >= 0, "the tolerances must not be negative")
    dtype = input.dtype if input.dtype.is_floating_point else dtypes.float64
    a, b = as_operand(input, dtype), as_operand(other, dtype)
    return leader(input, other).wrap(
        rounding.isclose(a, b, atol=atol, rtol=rtol, equal_nan=equal_nan)
    )


@method()
def allclose(
    input: Tensor, other: Tensor, atol: float = 1e-8, rtol: float = 1e-5, equal_nan: bool = False
) -> bool:
    return bool(isclose(input, other, atol, rtol, equal_nan).all())


@method()
def equal(input: Tensor, other: Tensor) -> bool:
    return input.shape == other.shape and bool(eq(input, other).all())


@method("__contains__")
def _(self: Tensor, element: Any) -> bool:
    return bool(eq(self, element).any())
