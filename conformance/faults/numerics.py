"""Kernels that are nearly right: too little precision, approximations and unstable formulas."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from conformance.faults._mutant import holding, in_numpy, in_ops, on_arrays, plant
from refflow.core import dtypes
from refflow.core.dtypes import Array
from refflow.core.op import Op, as_tuple
from refflow.core.value import Value
from refflow.ops.shape.shaping import cast
from refflow.runtime.host import to_numpy

HALVES = "float16 bfloat16"
SINGLE = "float32"


def with_bits(x: Array, bits: int, rounding: Callable[[Array], Array] = np.rint) -> Array:
    fraction, exponent = np.frexp(np.asarray(x, np.float64))
    return np.asarray(np.ldexp(rounding(fraction * 2.0**bits), exponent - bits))


def _operands_rounded(bits: int, op: Op[Any], *inputs: Value, **attrs: Any) -> Any:
    if inputs[0].dtype is not dtypes.float32:
        return None
    return op(*(holding(x, with_bits(to_numpy(x), bits)) for x in inputs), **attrs)


def _long_operands_rounded(bits: int, op: Op[Any], a: Value, b: Value) -> Any:
    """A library picks its lossy kernel only for a long inner axis, where the bound is widest."""
    return _operands_rounded(bits, op, a, b) if a.ndim and a.shape[-1] > 1024 else None


def _in_single_precision(op: Op[Any], *inputs: Value, **attrs: Any) -> Any:
    if inputs[0].dtype is not dtypes.float64:
        return None
    narrow = (cast(x, dtype=dtypes.float32) if x.dtype is dtypes.float64 else x for x in inputs)
    return tuple(cast(y, dtype=dtypes.float64) for y in as_tuple(op(*narrow, **attrs)))


def _result_rounded(bits: int, op: Op[Any], *inputs: Value, **attrs: Any) -> Any:
    y = op(*inputs, **attrs)
    return holding(y, with_bits(to_numpy(y), bits)) if y.dtype is dtypes.float32 else y


def _truncated(formula: Callable[..., Array], a: Array, b: Array) -> Array:
    return with_bits(formula(a.astype(np.float64), b.astype(np.float64)), 24, np.trunc)


_plant = partial(plant, family="numerics")
for _op in "matmul conv2d linear conv_transpose".split():
    _plant(f"{_op}_in_tf32", ops=_op, kernel=partial(_operands_rounded, 11))
_plant("matmul_in_two_bfloat16_passes", ops="matmul", kernel=partial(_operands_rounded, 16))
_plant("long_matmul_in_tf32", ops="matmul", kernel=partial(_long_operands_rounded, 11))
_plant("long_matmul_with_14_bits", ops="matmul", kernel=partial(_long_operands_rounded, 14))
for _op in "exp tanh matmul reduce_sum softmax layer_norm adam_update".split():
    _plant(f"float64_{_op}_in_float32", ops=_op, kernel=_in_single_precision)
for _op in "exp log sqrt rsqrt reciprocal sin erf sigmoid".split():
    _plant(f"{_op}_to_18_bits", ops=_op, kernel=partial(_result_rounded, 18))
for _op in "add multiply".split():
    _formula = on_arrays(partial(_truncated, getattr(np, _op)), SINGLE)
    _plant(f"{_op}_rounds_toward_zero", ops=_op, kernel=_formula)


def _running_total(x: Array, axis: int) -> Array:
    return np.asarray(np.add.accumulate(x, axis, x.dtype))


@in_numpy("reduce_sum", HALVES)
def sum_accumulates_in_half(x: Array, axes: Any, keepdims: bool) -> Any:
    for axis in range(x.ndim) if axes is None else axes:
        x = np.take(_running_total(x, axis), [-1], axis)
    return x


@in_numpy("reduce_mean", HALVES)
def mean_accumulates_in_half(x: Array, axes: Any, keepdims: bool) -> Any:
    total = sum_accumulates_in_half(x, axes, keepdims)
    return total.astype(np.float32) * total.size / x.size


@in_numpy("cumsum", HALVES)
def cumsum_accumulates_in_half(x: Array, axis: int) -> Any:
    return _running_total(x, axis)


@in_numpy("matmul", HALVES)
def matmul_accumulates_in_half(a: Array, b: Array) -> Any:
    return _running_total(a[..., None] * b[..., None, :, :], -2)[..., -1, :]


@in_numpy("matmul", SINGLE)
def matmul_accumulator_truncates(a: Array, b: Array) -> Any:
    products = np.moveaxis(a[..., None].astype(np.float64) * b[..., None, :, :], -2, 0)
    total = np.zeros(products.shape[1:])
    for product in products:
        total = with_bits(total + product, 24, np.floor)
    return total


@in_numpy("add", "int32 int64")
def integers_added_as_float32(a: Array, b: Array) -> Any:
    return a.astype(np.float32) + b.astype(np.float32)


@in_numpy("cast", SINGLE)
def cast_to_bfloat16_truncates(x: Array, dtype: dtypes.DType) -> Any:
    return with_bits(x, 8, np.trunc) if dtype is dtypes.bfloat16 else None


@in_numpy("cast", SINGLE)
def cast_to_float16_truncates(x: Array, dtype: dtypes.DType) -> Any:
    return with_bits(x, 11, np.trunc) if dtype is dtypes.float16 else None


@in_numpy("tanh", SINGLE)
def tanh_through_sigmoid(x: Array) -> Any:
    return 2 / (1 + np.exp(-2 * x)) - 1


@in_numpy("tanh", SINGLE)
def tanh_overflows(x: Array) -> Any:
    return np.expm1(2 * x) / (np.expm1(2 * x) + 2)


@in_numpy("expm1", SINGLE)
def expm1_through_exp(x: Array) -> Any:
    return np.exp(x) - 1


@in_numpy("log1p", SINGLE)
def log1p_through_log(x: Array) -> Any:
    return np.log(1 + x)


@in_numpy("sinh", SINGLE)
def sinh_through_exp(x: Array) -> Any:
    return (np.exp(x) - np.exp(-x)) / 2


@in_numpy("asinh", SINGLE)
def asinh_through_log(x: Array) -> Any:
    return np.log(x + np.sqrt(x * x + 1))


@in_numpy("erfc", SINGLE)
def erfc_through_erf(x: Array) -> Any:
    return 1 - np.vectorize(math.erf, [np.float32])(x)


@in_numpy("erf", SINGLE)
def erf_by_a_short_polynomial(x: Array) -> Any:
    """Abramowitz and Stegun's 7.1.25, which is good to 2.5e-5."""
    t = 1 / (1 + 0.47047 * np.abs(x))
    return np.sign(x) * (1 - t * (0.3480242 - t * (0.0958798 - t * 0.7478556)) * np.exp(-x * x))


@in_numpy("gelu", SINGLE)
def gelu_by_tanh(x: Array) -> Any:
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


@in_numpy("selu", SINGLE)
def selu_with_short_constants(x: Array) -> Any:
    return 1.0507 * np.where(x > 0, x, 1.67326 * np.expm1(x))


@in_numpy("log2", "float64")
def log2_with_a_float32_constant(x: Array) -> Any:
    return np.log(x) * float(np.float32(1 / math.log(2)))


@in_numpy("rsqrt", SINGLE)
def rsqrt_by_two_newton_steps(x: Array) -> Any:
    y = np.asarray(0x5F3759DF - (x.view(np.int32) >> 1), np.int32).view(np.float32)
    for _ in range(2):
        y = np.asarray(y * (1.5 - 0.5 * x * y * y), np.float32)
    return np.where((x > 0) & np.isfinite(x), y, 1 / np.sqrt(x))


@in_numpy("power", SINGLE)
def power_through_log(a: Array, b: Array) -> Any:
    return np.where(a < 0, np.exp(b * np.log(a)), a**b)


@in_numpy("softmax", SINGLE)
def softmax_without_shift(x: Array, axis: int) -> Any:
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


@in_numpy("logsumexp", SINGLE)
def logsumexp_without_shift(x: Array, axes: Any, keepdims: bool) -> Any:
    return np.log(np.exp(x).sum(axes))


@in_numpy("sparse_softmax_cross_entropy", SINGLE)
def cross_entropy_through_probabilities(logits: Array, labels: Array) -> Any:
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    picked = (weights * (np.arange(logits.shape[-1]) == labels[..., None])).sum(-1)
    return -np.log(picked / weights.sum(-1))


@in_numpy("log_sigmoid", SINGLE)
def log_sigmoid_through_sigmoid(x: Array) -> Any:
    return np.log(1 / (1 + np.exp(-x)))


@in_numpy("sigmoid", SINGLE)
def sigmoid_overflows(x: Array) -> Any:
    return np.exp(x) / (1 + np.exp(x))


@in_numpy("variance", SINGLE)
def variance_in_one_pass(x: Array, axes: Any, keepdims: bool, correction: int) -> Any:
    spread = (x * x).mean(axes) - x.mean(axes) ** 2
    count = np.float32(x.size / spread.size)
    return spread * count / (count - correction)


def _layer_norm(
    scale: Callable[..., Array], x: Array, *affine: Array, begin_axis: int, epsilon: float
) -> Array:
    axes = tuple(range(begin_axis % x.ndim, x.ndim))
    mean = partial(np.mean, axis=axes, keepdims=True)
    y: Array = (x - mean(x)) / scale(x, mean, mean((x - mean(x)) ** 2), epsilon)
    for combine, parameter in zip((np.multiply, np.add), affine, strict=False):
        y = combine(y, parameter)
    return y


_SCALES: dict[str, Callable[..., Array]] = {
    "in_one_pass": lambda x, mean, variance, e: np.sqrt(mean(x * x) - mean(x) ** 2 + e),
    "epsilon_outside_the_root": lambda x, mean, variance, e: np.sqrt(variance) + e,
    "epsilon_as_a_floor": lambda x, mean, variance, e: np.sqrt(np.maximum(variance, e)),
    "unbiased": lambda x, mean, variance, e: np.sqrt(variance / (1 - variance.size / x.size) + e),
}
for _name, _scale in _SCALES.items():
    _plant(
        f"layer_norm_{_name}",
        ops="layer_norm",
        kernel=on_arrays(partial(_layer_norm, _scale), SINGLE),
    )


def _adam(
    denominator: Callable[..., Array],
    *operands: Array,
    beta1: float,
    beta2: float,
    epsilon: float,
    weight_decay: float,
) -> Array:
    weight, gradient, mean, square, rate, first, second = operands
    mean = beta1 * mean + (1 - beta1) * gradient
    square = beta2 * square + (1 - beta2) * gradient**2
    step = mean / first / denominator(square, second, epsilon)
    return np.asarray(weight * (1 - rate * weight_decay) - rate * step)


_DENOMINATORS: dict[str, Callable[..., Array]] = {
    "epsilon_inside_the_root": lambda square, second, e: np.sqrt(square / second + e),
    "epsilon_before_the_correction": lambda square, second, e: (
        (np.sqrt(square) + e) / np.sqrt(second)
    ),
    "without_second_correction": lambda square, second, e: np.sqrt(square) + e,
}
for _name, _scale in _DENOMINATORS.items():
    _plant(f"adam_{_name}", ops="adam_update", kernel=on_arrays(partial(_adam, _scale), SINGLE))


@in_numpy("rmsprop_update", SINGLE)
def rmsprop_epsilon_outside_the_root(*operands: Array, decay: float, epsilon: float) -> Any:
    weight, gradient, square, rate = operands
    return weight - rate * gradient / (
        np.sqrt(decay * square + (1 - decay) * gradient**2) + epsilon
    )


@in_numpy("adagrad_update", SINGLE)
def adagrad_epsilon_inside_the_root(*operands: Array, epsilon: float, weight_decay: float) -> Any:
    weight, gradient, square, rate = operands
    return weight * (1 - rate * weight_decay) - rate * gradient / np.sqrt(
        square + gradient**2 + epsilon
    )


def _tail_dropped(block: int, op: Op[Any], x: Value, *others: Value, **attrs: Any) -> Any:
    """A kernel whose loop over the longest axis forgets the last, partial block."""
    if not x.ndim or max(x.shape) < block:
        return None
    array = np.array(to_numpy(x))
    np.moveaxis(array, int(np.argmax(x.shape)), 0)[max(x.shape) // block * block :] = 0
    return op(holding(x, array), *others, **attrs)


for _op, _block in (("reduce_sum", 1024), ("matmul", 32), ("softmax", 1024), ("exp", 256)):
    _plant(f"{_op}_drops_the_tail_past_{_block}", ops=_op, kernel=partial(_tail_dropped, _block))


@in_ops("cumsum")
def cumsum_restarts_at_1024(op: Op[Any], x: Value, axis: int) -> Any:
    y = op(x, axis=axis)
    totals = np.array(to_numpy(y))
    along = np.moveaxis(totals, axis, 0) if y.ndim else totals[None]
    along[1024:] -= along[1023:1024] if len(along) > 1024 else 0
    return holding(y, totals)
