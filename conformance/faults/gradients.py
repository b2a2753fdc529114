"""Wrong gradients under right values, and faults in how gradients accumulate."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from conformance.cases.evaluate import Interpreter
from conformance.faults._mutant import holding, in_ops, in_steps, plant
from conformance.faults.numerics import with_bits
from refflow.core import autodiff
from refflow.core.dtypes import Array, float32, float64
from refflow.core.op import Op
from refflow.core.registry import OPS
from refflow.core.value import Value
from refflow.ops.shape.shaping import identity, stop_gradient
from refflow.runtime.host import to_numpy


def _with_gradient(formula: Callable[..., Any], op: Op[Any], *inputs: Value, **attrs: Any) -> Any:
    """The first operand's gradient comes from a formula of dy, y and the op's arguments."""
    first, *others = inputs
    if first.node is None or first.dtype not in (float32, float64) or not first.size:
        return None
    right = op(stop_gradient(first), *others, **attrs)
    y = right.with_node(None)

    def pullback(cotangents: list[Value | None]) -> list[Value | None]:
        (dy,) = cotangents
        assert dy is not None
        with np.errstate(all="ignore"):
            wrong = formula(*map(to_numpy, (dy, y, *inputs)), **attrs)
        return [holding(first, _summed_to(np.asarray(wrong), first.shape)).with_node(None), dy]

    autodiff.record_function(op.name, [first, right], [y], pullback)
    return y


def _summed_to(array: Array, shape: tuple[int, ...]) -> Array:
    array = np.broadcast_to(array, np.broadcast_shapes(array.shape, shape))
    padded = (1,) * (array.ndim - len(shape)) + shape
    return np.asarray(array.sum(tuple(axis for axis, size in enumerate(padded) if size == 1)))


def _kept(y: Array, x: Array, axes: Any) -> Array:
    return y.reshape(x.sum(axes, keepdims=True).shape)


def _overwritten(dy: Array, y: Array, x: Array, index: Array, axis: int) -> Array:
    dx = np.zeros_like(x)
    np.put_along_axis(dx, index, dy, axis)
    return dx


def _first_of_the_batch(dy: Array, y: Array, a: Array, b: Array) -> Array:
    full = dy @ np.swapaxes(b, -1, -2)
    return np.asarray(full[(0,) * (full.ndim - a.ndim)][tuple(map(slice, a.shape))])


_FORMULAS: dict[str, tuple[str, Callable[..., Any]]] = {
    "relu_passes_at_zero": ("relu", lambda dy, y, x: dy * (x >= 0)),
    "abs_has_slope_one_at_zero": ("abs", lambda dy, y, x: np.where(x < 0, -dy, dy)),
    "exp_gradient_is_off_by_1e_5": ("exp", lambda dy, y, x: dy * y * 1.00001),
    "tanh_gradient_from_the_input": ("tanh", lambda dy, y, x: dy * (1 - x * x)),
    "sigmoid_saves_its_result_in_half": (
        "sigmoid",
        lambda dy, y, x: dy * with_bits(y, 11) * (1 - with_bits(y, 11)),
    ),
    "sqrt_gradient_adds_an_epsilon": ("sqrt", lambda dy, y, x: dy / (2 * y + 1e-5)),
    "log_gradient_adds_an_epsilon": ("log", lambda dy, y, x: dy / (x + 1e-12)),
    "cos_gradient_loses_its_sign": ("cos", lambda dy, y, x: dy * np.sin(x)),
    "floor_passes_its_gradient": ("floor", lambda dy, y, x: dy),
    "clip_passes_its_gradient": ("clip", lambda dy, y, x, low, high: dy),
    "power_gradient_divides_by_the_base": ("power", lambda dy, y, a, b: dy * b * y / a),
    "product_gradient_divides_by_a_factor": (
        "reduce_prod",
        lambda dy, y, x, axes, keepdims: _kept(dy * y, x, axes) / x,
    ),
    "every_tie_gets_the_whole_gradient": (
        "reduce_max",
        lambda dy, y, x, axes, keepdims: _kept(dy, x, axes) * (x == _kept(y, x, axes)),
    ),
    "mean_gradient_divides_by_all_elements": (
        "reduce_mean",
        lambda dy, y, x, axes, keepdims: _kept(dy, x, axes) / x.size,
    ),
    "softmax_gradient_is_only_diagonal": ("softmax", lambda dy, y, x, axis: dy * y * (1 - y)),
    "softmax_gradient_is_zero": ("softmax", lambda dy, y, x, axis: 0 * dy),
    "cumsum_gradient_runs_forward": ("cumsum", lambda dy, y, x, axis: dy.cumsum(axis)),
    "flip_gradient_is_not_flipped": ("flip", lambda dy, y, x, axes: dy),
    "transpose_gradient_is_not_inverted": (
        "transpose",
        lambda dy, y, x, perm: dy.transpose(perm).reshape(x.shape),
    ),
    "repeated_indices_overwrite_their_gradient": ("gather_along", _overwritten),
    "broadcast_matmul_gradient_takes_one_batch": ("matmul", _first_of_the_batch),
    "matmul_gradient_in_tf32": (
        "matmul",
        lambda dy, y, a, b: with_bits(dy, 11) @ with_bits(np.swapaxes(b, -1, -2), 11),
    ),
    "broadcast_gradient_is_averaged": ("add", lambda dy, y, a, b: dy * a.size / max(dy.size, 1)),
}
for _name, (_op, _formula) in _FORMULAS.items():
    plant(_name, "gradients", _op, partial(_with_gradient, _formula))


@in_ops("layer_norm")
def layer_norm_statistics_are_constants(op: Op[Any], x: Value, *affine: Value, **attrs: Any) -> Any:
    y = op(x, *affine, **attrs)
    axes = tuple(range(attrs["begin_axis"] % x.ndim, x.ndim))
    variance = OPS["moments"](stop_gradient(x), axes=axes, keepdims=True)[1]
    linear = x * OPS["rsqrt"](variance + attrs["epsilon"])
    return None if affine else holding(linear, to_numpy(y))


@in_ops("conv2d")
def conv2d_weight_has_no_gradient(op: Op[Any], x: Value, weight: Value, **attrs: Any) -> Any:
    return op(x, stop_gradient(weight), **attrs)


@in_ops("stop_gradient")
def gradient_is_not_stopped(op: Op[Any], x: Value) -> Any:
    return identity(x)


@in_steps("backward")
class RetainedLeafAccumulatesTwice(Interpreter):
    def retain_grad(self, x: Value) -> tuple[()]:
        self.keepers.append(x)
        return ()


@in_steps("backward")
class GradIncludesWhatHasAccumulated(Interpreter):
    def gradient_of(self, y: Value, dy: Value, x: Value) -> Value:
        return super().gradient_of(y, dy, x) + self.totals.get(x.node, 0)


@in_steps("backward")
class GradAlsoAccumulates(Interpreter):
    def gradient_of(self, y: Value, dy: Value, x: Value) -> Value:
        self.backward(y, dy)
        return super().gradient_of(y, dy, x)


@in_steps("backward")
class BackwardOverwrites(Interpreter):
    def backward(self, y: Value, dy: Value) -> tuple[()]:
        self.totals.clear()
        return super().backward(y, dy)
