"""Turns an elementwise primitive's numpy formula into statements on scalars, by running it.

No op is written a second time: this module knows numpy's ufuncs, not refflow's ops.
"""

import itertools
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from refflow.core import dtypes
from refflow.core.dtypes import DType
from refflow.core.errors import OpError
from refflow.core.op import Primitive

_SAME_NAME = """sin cos tan sinh cosh tanh exp exp2 expm1 log log2 log10 log1p sqrt cbrt floor ceil
    trunc rint hypot copysign fmod fabs erf erfc erfcx erfinv erfcinv nextafter"""
LIBDEVICE_NAMES = {name: name for name in _SAME_NAME.split()} | {
    **{f"arc{name}": f"a{name}" for name in "sin cos tan tan2 sinh cosh tanh".split()},
    "power": "pow",
    "gammaln": "lgamma",
    "ndtr": "normcdf",
    "ndtri": "normcdfinv",
}

_EXPRESSIONS = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negative": "-{0}",
    "positive": "{0}",
    "absolute": "abs({0})",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "greater": "{0} > {1}",
    "greater_equal": "{0} >= {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "isnan": "{0} != {0}",
    "maximum": "{0} if ({0} >= {1}) | ({0} != {0}) else {1}",
    "minimum": "{0} if ({0} <= {1}) | ({0} != {0}) else {1}",
    "logical_and": "({0} != 0) & ({1} != 0)",
    "logical_or": "({0} != 0) | ({1} != 0)",
    "logical_xor": "({0} != 0) != ({1} != 0)",
    "logical_not": "{0} == 0",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
    "invert": "~{0}",
    "left_shift": "{0} << {1}",
    "right_shift": "{0} >> {1}",
}
_ON_INTEGERS = {
    "floor_divide": "{0} // {1} if {1} != 0 else {1}",
    "remainder": "{0} % {1} if {1} != 0 else {1}",
    "power": "{0} ** {1}",
    **dict.fromkeys(("floor", "ceil", "trunc"), "{0}"),
}
# A plain product may be contracted with a sum. Then results would depend on what was fused.
_PRODUCTS = {
    dtypes.float32: "libdevice.fmul_rn({0}, {1})",
    dtypes.float64: "libdevice.dmul_rn({0}, {1})",
}


def _product(dtype: DType) -> str:
    if not dtype.is_complex:
        return _PRODUCTS[dtype]
    parts = itertools.product(("{0}.real", "{0}.imag"), ("{1}.real", "{1}.imag"))
    return "complex({0} - {3}, {1} + {2})".format(
        *(_PRODUCTS[dtype.real].format(*x) for x in parts)
    )


def _float_remainder(a: Any, b: Any) -> Any:
    rest = np.fmod(a, b)
    return np.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


def _float_floor_divide(a: Any, b: Any) -> Any:
    rest = np.fmod(a, b)
    quotient = np.rint((a - rest) / b)
    return np.where(
        b == 0, a / b, np.where((rest != 0) & ((rest < 0) != (b < 0)), quotient - 1, quotient)
    )


# Ufuncs that the device lacks, in terms of those that it has.
_EXPANSIONS: dict[str, Callable[..., Any]] = {
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "sign": lambda x: np.where(x != x, x, (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)),
    "isinf": lambda x: abs(x) == np.inf,
    "isfinite": lambda x: abs(x) < np.inf,
    "fmod": lambda a, b: np.where(((a < 0) != (b < 0)) & (a % b != 0), a % b - b, a % b),
    "remainder": _float_remainder,
    "floor_divide": _float_floor_divide,
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "xlogy": lambda x, y: np.where((x == 0) & (y == y), 0, x * np.log(y)),
    "logaddexp": lambda a, b: np.maximum(a, b) + np.log1p(np.exp(np.where(a == b, 0, -abs(a - b)))),
}


class Formula(NamedTuple):
    """Statements in which `{0}`, `{1}`, ... are the operands and `{y}` is the result."""

    lines: tuple[str, ...]
    rounds: bool = False
    """Whether the result, which is float32, is then to be rounded to half precision."""


COPY = Formula(("{y} = {0}",))


def expression_for(ufunc: str, dtype: DType) -> str | None:
    """A ufunc on operands of one dtype, with `{0}` and `{1}` in their places."""
    if ufunc == "multiply" and (dtype.is_floating_point or dtype.is_complex):
        return _product(dtype)
    if not dtype.is_floating_point:
        return _ON_INTEGERS.get(ufunc) or _EXPRESSIONS.get(ufunc)
    if ufunc in LIBDEVICE_NAMES:
        operands = "{0}, {1}" if getattr(getattr(np, ufunc, None), "nin", 1) == 2 else "{0}"
        call = f"libdevice.{LIBDEVICE_NAMES[ufunc]}{'f' * (dtype is dtypes.float32)}({operands})"
        return _product(dtype).format(call, constant(1, dtype))  # it may end in a plain product
    return _EXPRESSIONS.get(ufunc)


def decoded(bits: str, dtype: DType) -> str:
    """An element as it was loaded, as the scalar that kernels compute with."""
    if dtype is dtypes.float16:
        return f"libdevice.half2float({bits})"
    if dtype is dtypes.bfloat16:
        return f"libdevice.int_as_float(int32(int64({bits}) << 16))"
    return f"{bits} != 0" if dtype is dtypes.bool_ else bits


def encoded(x: str, dtype: DType) -> str:
    """The reverse. Half precision is rounded to nearest, with ties to even."""
    if dtype is dtypes.float16:
        return f"libdevice.float2half_rn({x})"
    if dtype is dtypes.bfloat16:
        bits = f"libdevice.float_as_int({x})"
        return f"int16(({bits} + 0x7FFF + (({bits} >> 16) & 1)) >> 16 if {x} == {x} else 0x7FC0)"
    return f"uint8({x})" if dtype is dtypes.bool_ else x


def rounded(x: str, dtype: DType) -> str:
    return decoded(encoded(x, dtype), dtype) if dtype.is_half else x


def from_argument(name: str, dtype: DType) -> str:
    """A number that a kernel was given as 64 bits, as the scalar that it computes with."""
    return f"{name} != 0" if dtype is dtypes.bool_ else f"{dtype.accumulator.name}({name})"


def constant(number: Any, dtype: DType) -> str:
    text = {"inf": "np.inf", "-inf": "-np.inf", "nan": "np.nan"}.get(repr(number), repr(number))
    return f"{dtype.name}({text})"


class _Symbol(NDArrayOperatorsMixin):
    """Stands in for an array, and writes down what numpy is asked to do with it."""

    def __init__(self, lines: list[str], name: str, type: DType) -> None:
        self.lines, self.name, self.type = lines, name, type
        self.dtype = type.numpy

    def _assign(self, expression: str, type: DType) -> "_Symbol":
        name = f"{{y}}_{len(self.lines)}"
        is_typed = type is dtypes.bool_ or expression.startswith(("libdevice.", f"{type.name}("))
        self.lines.append(f"{name} = {expression if is_typed else f'{type.name}({expression})'}")
        return _Symbol(self.lines, name, type)

    def _operand(self, x: Any, type: DType) -> "_Symbol":
        if isinstance(x, _Symbol):
            return x.astype(type.numpy)
        return _Symbol(self.lines, constant(np.asarray(x).item(), type), type)

    def astype(self, dtype: Any, copy: bool = True) -> "_Symbol":
        type = dtypes.named(np.dtype(dtype).name)
        if type is self.type:
            return self
        if type is dtypes.bool_:
            return self._assign(f"{self.name} != 0", type)
        if type.is_half:
            return self._assign(rounded(self.astype(np.float32).name, type), dtypes.float32)
        # Like a CPU, go through int64, so that a float outside a narrow type wraps around.
        is_narrowed = self.type.is_floating_point and type.kind == "int" and type.bytes < 8
        return self._assign(
            f"{type.name}({f'int64({self.name})' if is_narrowed else self.name})", type
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            return NotImplemented
        weak = {int: int, float: float, bool: np.dtype(bool)}
        given: list[Any] = [weak.get(type(x)) or x.dtype for x in inputs]
        *types, result = (dtypes.named(d.name) for d in ufunc.resolve_dtypes((*given, None)))
        types = [type.accumulator for type in types]
        operands = list(map(self._operand, inputs, types))
        if expression := expression_for(ufunc.__name__, types[0]):
            return self._assign(expression.format(*(x.name for x in operands)), result.accumulator)
        if ufunc.__name__ not in _EXPANSIONS:
            raise OpError(f"the cuda engine has no kernel for numpy's {ufunc.__name__}")
        return _EXPANSIONS[ufunc.__name__](*operands)

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Any:
        if function is not np.where:
            raise OpError(f"the cuda engine has no kernel for numpy's {function.__name__}")
        condition, *branches = inputs
        common = np.result_type(*(x.dtype if isinstance(x, _Symbol) else x for x in branches))
        type = dtypes.named(common.name)
        a, b = (self._operand(x, type).name for x in branches)
        return self._assign(f"{a} if {self._operand(condition, dtypes.bool_).name} else {b}", type)


@lru_cache(maxsize=4096)
def formula_of(
    op: Primitive, inputs: tuple[DType, ...], attrs: tuple[tuple[str, Any], ...], result: DType
) -> Formula:
    """As in the numpy engine, half precision is computed in float32 and rounded."""
    lines: list[str] = []
    symbols = [_Symbol(lines, f"{{{i}}}", dtype.accumulator) for i, dtype in enumerate(inputs)]
    y = op.formula(*symbols, **dict(attrs))
    lines.append(f"{{y}} = {y.astype(result.accumulator.numpy).name}")
    return Formula(tuple(lines), rounds=result.is_half and bool(op.ulps))
