"""Arithmetic and activations."""

import functools
import math
import operator

from conformance.backends.formulas._arrays import FORMULAS, Arrays, formula, fused
from conformance.backends.tables import Tensor, require

FORMULAS.update(
    not_equal=lambda xp, a, b: ~xp.equal(a, b),
    isfinite=lambda xp, x: ~(xp.isnan(x) | xp.isinf(x)),
    square=lambda xp, x: x * x,
    exp2=lambda xp, x: xp.power(2, x),
    frac=lambda xp, x: x - xp.trunc(x),
    trunc=lambda xp, x: xp.where(x < 0, xp.ceil(x), xp.floor(x)),
    true_divide=lambda xp, a, b: xp.to(a, "float32") / xp.to(b, "float32"),
    prelu=lambda xp, x, slope: xp.where(x > 0, x, xp.multiply(x, slope)),
    hardshrink=lambda xp, x, limit: xp.where(xp.abs(x) <= limit, 0, x),
    unchecked_power=lambda xp, a, b: xp.power(a, b),
    unchecked_fmod=lambda xp, a, b: xp.fmod(a, b),
    unchecked_floor_divide=lambda xp, a, b: xp.floor_divide(a, b),
)


@fused
def squared_difference(xp: Arrays, a: Tensor, b: Tensor) -> Tensor:
    return xp.square(a - b)


@fused
def add_n(xp: Arrays, *terms: Tensor) -> Tensor:
    require(len({tuple(x.shape) for x in terms}) == 1, "the shapes differ")
    return functools.reduce(operator.add, terms)


@fused
def add_to(xp: Arrays, base: Tensor, term: Tensor) -> Tensor:
    return base + term


@formula
def reciprocal_no_nan(xp: Arrays, x: Tensor) -> Tensor:
    return xp.where(xp.is_zero(x), 0, xp.reciprocal(xp.where(xp.is_zero(x), 1, x)))


@fused
def xdivy(xp: Arrays, a: Tensor, b: Tensor) -> Tensor:
    return a / xp.where(xp.is_zero(a) & ~(xp.abs(b) > 0), 1, b)


@fused
def xlogy(xp: Arrays, a: Tensor, b: Tensor) -> Tensor:
    return a * xp.log(xp.where(xp.is_zero(a) & ~((b > 0) & xp.isfinite(b)), 1, b))


@fused
def rsqrt(xp: Arrays, x: Tensor) -> Tensor:
    return xp.reciprocal(xp.sqrt(x))


@fused
def log2(xp: Arrays, x: Tensor) -> Tensor:
    return xp.log(x) / math.log(2)


@fused
def log10(xp: Arrays, x: Tensor) -> Tensor:
    return xp.log(x) / math.log(10)


@formula
def isclose(xp: Arrays, a: Tensor, b: Tensor, rtol: float, atol: float, equal_nan: bool) -> Tensor:
    is_near = xp.isfinite(a) & xp.isfinite(b) & (xp.abs(a - b) <= atol + rtol * xp.abs(b))
    is_close = is_near | xp.equal(a, b)
    return is_close | (xp.isnan(a) & xp.isnan(b)) if equal_nan else is_close


@formula
def straight_through(xp: Arrays, value: Tensor, stand_in: Tensor) -> Tensor:
    finite = xp.where(xp.isfinite(stand_in), stand_in, 0)
    return xp.stop_gradient(value) + (finite - xp.stop_gradient(finite))


@fused
def sigmoid_grad(xp: Arrays, y: Tensor, dy: Tensor) -> Tensor:
    return dy * y * (1 - y)


@fused
def gelu_grad(xp: Arrays, x: Tensor, dy: Tensor) -> Tensor:
    density = xp.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
    return dy * (0.5 * (1 + xp.erf(x * math.sqrt(0.5))) + x * density)


@fused
def softmax_grad(xp: Arrays, y: Tensor, dy: Tensor, axis: int) -> Tensor:
    return y * (dy - xp.sum(y * dy, [axis], keepdims=True))


@fused
def celu(xp: Arrays, x: Tensor, alpha: float) -> Tensor:
    return xp.where(x > 0, x, alpha * xp.expm1(xp.at_most(x, 0) / alpha))


@formula
def log_sigmoid(xp: Arrays, x: Tensor) -> Tensor:
    return -xp.soft_relu(-x)


@fused
def mish(xp: Arrays, x: Tensor) -> Tensor:
    return x * xp.tanh(xp.soft_relu(x))


@fused
def glu(xp: Arrays, x: Tensor, axis: int) -> Tensor:
    value, gate = xp.chunks(x, 2, axis)
    return value * xp.sigmoid(gate)


@formula
def hardtanh(xp: Arrays, x: Tensor, low: float, high: float) -> Tensor:
    return xp.where(x <= low, low, xp.where(x >= high, high, x))


@fused
def hardsigmoid(xp: Arrays, x: Tensor) -> Tensor:
    return (hardtanh(xp, x, -3, 3) + 3) / 6


@fused
def hardswish(xp: Arrays, x: Tensor) -> Tensor:
    return x * hardsigmoid(xp, x)


@fused
def softshrink(xp: Arrays, x: Tensor, limit: float) -> Tensor:
    return xp.where(xp.abs(x) <= limit, 0, xp.where(x > 0, x - limit, x + limit))


@formula
def threshold(xp: Arrays, x: Tensor, limit: float, fill: float) -> Tensor:
    return xp.where(x <= (limit if xp.is_float(x) else math.floor(limit)), fill, x)


@fused
def lerp(xp: Arrays, start: Tensor, end: Tensor, weight: Tensor) -> Tensor:
    gap = end - start
    return xp.where(xp.abs(weight) < 0.5, start + weight * gap, end - (1 - weight) * gap)
