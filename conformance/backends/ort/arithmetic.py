"""Elementwise ops and activations."""

import math
from functools import partial

import numpy as np

from conformance.backends.ort._graph import OPS, code, constant, is_double, node, translates
from conformance.backends.tables import (
    BOOL_AS_INT,
    Tensor,
    offered,
    require,
    within_dtype,
)

for (
    _op
) in """Equal Where IsNaN IsInf Add Reciprocal Abs Sign Exp Log Sqrt Sin Cos Tanh Tan Asin Acos
    Atan Sinh Cosh Asinh Acosh Atanh Erf Relu Selu Sigmoid Mish Gelu Softsign HardSwish Floor Ceil
    Round Identity MatMul""".split():
    OPS[_op.lower()] = partial(node, _op)
for _name, _op in {
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "negative": "Neg",
    "maximum": "Max",
    "minimum": "Min",
    "power": "Pow",
    "logical_and": "And",
    "logical_or": "Or",
    "logical_xor": "Xor",
    "logical_not": "Not",
    "stop_gradient": "Identity",
}.items():
    OPS[_name] = partial(node, _op)
for _name, _op in {
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "less": "Less",
    "less_equal": "LessOrEqual",
}.items():
    OPS[_name] = OPS.through(BOOL_AS_INT, partial(node, _op))


def _bitwise(op: str, *operands: Tensor) -> Tensor:
    return node(op if operands[0].dtype == "bool" else f"Bitwise{op}", *operands)


for _op in ("And", "Or", "Xor", "Not"):
    OPS[f"bitwise_{_op.lower()}"] = partial(_bitwise, _op)
OPS.update(
    cast=lambda x, dtype: node("Cast", x, to=code(dtype)),
    fmod=partial(node, "Mod", fmod=1),
    leaky_relu=lambda x, slope: node("LeakyRelu", x, alpha=float(slope)),
    elu=lambda x, alpha: node("Elu", x, alpha=float(alpha)),
    celu=lambda x, alpha: node("Celu", x, alpha=float(alpha)),
    silu=lambda x, beta: x * node("Sigmoid", x if beta == 1 else x * beta),
    hardsigmoid=partial(node, "HardSigmoid", alpha=1 / 6),
    hardshrink=lambda x, limit: node("Shrink", x, lambd=float(limit)),
    softshrink=lambda x, limit: node("Shrink", x, lambd=float(limit), bias=float(limit)),
    softmax=partial(node, "Softmax"),
    log_softmax=partial(node, "LogSoftmax"),
)


def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return node("Where", condition, a, b)


@translates
def gelu_tanh(x: Tensor) -> Tensor:
    offered(not is_double(x), "its constants are float32")
    return node("Gelu", x, approximate="tanh")


@translates
def add_n(*terms: Tensor) -> Tensor:
    require(len({x.shape for x in terms}) == 1, "the shapes differ")
    return node("Sum", *terms)


@translates
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    offered(np.broadcast_shapes(x.shape, slope.shape) == x.shape, "only the slope may broadcast")
    return node("PRelu", x, slope)


@translates
def clip(x: Tensor, low: float | None, high: float | None) -> Tensor:
    require(low is not None or high is not None, "it needs a limit")
    # A missing limit is the largest finite number to ONNX, which would clip an infinity.
    limits = [-math.inf if low is None else low, math.inf if high is None else high]
    return node("Clip", x, *(constant(at, x.dtype) for at in within_dtype(limits, x.dtype)))


OPS["hardtanh"] = clip


@translates
def softplus(x: Tensor, beta: float, threshold: float | None) -> Tensor:
    y = node("Softplus", x) if beta == 1 else node("Softplus", x * beta) / beta
    return y if threshold is None else where(x * beta > threshold, x, y)


def _log1p(x: Tensor) -> Tensor:
    """Kahan's way: the quotient undoes the rounding of 1 + x."""
    rounded = x + 1
    y = where(x < 1, node("Log", rounded) * (x / (rounded - 1)), node("Log", rounded))
    return where(node("Equal", rounded, constant(1, x.dtype)), x, y)


def _expm1(x: Tensor) -> Tensor:
    return where(
        node("Abs", x) < 1, 2 * node("Exp", x / 2) * node("Sinh", x / 2), node("Exp", x) - 1
    )


OPS.update(log1p=OPS.chained(_log1p), expm1=OPS.chained(_expm1))


@translates
def mod(a: Tensor, b: Tensor) -> Tensor:
    if "int" in a.dtype:
        return node("Mod", a, b)
    rest = OPS["fmod"](a, b)
    return where((node("Abs", rest) > 0) & node("Xor", rest < 0, b < 0), rest + b, rest)


def _whole_quotient(remainder: str, a: Tensor, b: Tensor) -> Tensor:
    if "int" in a.dtype:  # Div truncates
        is_below = ~node("Equal", mod(a, b), a - a / b * b)
        return a / b if remainder == "fmod" else a / b - node("Cast", is_below, to=code(a.dtype))
    return where(node("IsInf", a / b), a / b, node("Round", (a - OPS[remainder](a, b)) / b))


OPS.update(
    trunc_divide=OPS.chained(partial(_whole_quotient, "fmod")),
    floor_divide=OPS.chained(partial(_whole_quotient, "mod")),
)
