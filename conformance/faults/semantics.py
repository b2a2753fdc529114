"""Kernels that compute another function: at NaN, at ties, or for an attribute that they ignore."""

from functools import partial
from typing import Any

import numpy as np

from conformance.cases.evaluate import Interpreter
from conformance.faults._mutant import holding, in_numpy, in_ops, in_steps, on_arrays, plant
from refflow.core.dtypes import Array
from refflow.core.errors import OpError
from refflow.core.graph import Call
from refflow.core.op import Op
from refflow.core.registry import OPS
from refflow.core.value import Value
from refflow.ops.shape.slicing import slice_update
from refflow.runtime.host import from_numpy, to_numpy

FLOATS = "float32 float64"
_plant = partial(plant, family="semantics")


def _ignoring(settings: dict[str, Any], op: Op[Any], *inputs: Value, **attrs: Any) -> Any:
    y = op(*inputs, **attrs)
    try:
        return op(*inputs, **attrs | settings)
    except OpError:
        return y


_IGNORED: dict[str, dict[str, Any]] = {
    "max_pool": {"ceil_mode": False},
    "avg_pool": {"ceil_mode": False, "count_include_pad": True, "divisor": None},
    "conv2d": {"dilations": (1, 1)},
    "resize": {"align_corners": False},
    "grid_sample": {"padding": "zeros", "align_corners": False},
    "pad": {"mode": "constant", "fill": 0},
    "cross_entropy": {"label_smoothing": 0.0},
    "smooth_l1_loss": {"beta": 1.0},
    "softplus": {"beta": 1.0},
    "elu": {"alpha": 1.0},
    "variance": {"correction": 0},
    "tril": {"diagonal": 0},
    "sort": {"descending": False},
    "searchsorted": {"right": False},
    "batch_norm": {"epsilon": 0.0},
    "group_norm": {"epsilon": 1e-5},
    "rms_norm": {"epsilon": 1e-5},
    "momentum_update": {"nesterov": False, "dampening": 0.0},
    "adam_update": {"weight_decay": 0.0},
    "dropout": {"shared_axes": ()},
}
for _op, _settings in _IGNORED.items():
    for _name, _value in _settings.items():
        _plant(f"{_op}_ignores_{_name}", ops=_op, kernel=partial(_ignoring, {_name: _value}))

_FORMULAS: dict[str, tuple[str, Any]] = {
    "greater_is_true_for_nan": ("greater", lambda a, b: ~(a <= b)),
    "greater_equal_is_true_for_nan": ("greater_equal", lambda a, b: ~(a < b)),
    "not_equal_is_false_for_nan": ("not_equal", lambda a, b: (a < b) | (a > b)),
    "max_skips_nan": ("reduce_max", lambda x, axes, keepdims: np.fmax.reduce(x, axes)),
    "min_skips_nan": ("reduce_min", lambda x, axes, keepdims: np.fmin.reduce(x, axes)),
    "max_starts_from_zero": ("reduce_max", lambda x, axes, keepdims: x.max(axes, initial=0)),
    "max_starts_from_the_lowest_finite": (
        "reduce_max",
        lambda x, axes, keepdims: x.max(axes, initial=np.finfo(x.dtype).min),
    ),
    "maximum_skips_nan": ("maximum", np.fmax),
    "relu_drops_nan": ("relu", lambda x: np.where(x > 0, x, 0)),
    "where_multiplies": ("where", lambda c, a, b: c * a + ~c * b),
    "round_halves_away_from_zero": ("round", lambda x: np.trunc(x + np.copysign(0.5, x))),
    "floor_truncates": ("floor", np.trunc),
    "sign_of_zero_is_one": ("sign", lambda x: np.where(x == 0, 1, np.sign(x))),
    "mod_takes_the_sign_of_the_dividend": ("mod", np.fmod),
    "atan2_through_atan": ("atan2", lambda a, b: np.arctan(a / b)),
    "xlogy_is_nan_at_zero": ("xlogy", lambda a, b: a * np.log(b)),
    "cumsum_is_exclusive": ("cumsum", lambda x, axis: x.cumsum(axis) - x),
    "roll_goes_backward": ("roll", lambda x, shifts, axes: np.roll(x, np.negative(shifts), axes)),
}
for _name, (_op, _formula) in _FORMULAS.items():
    _plant(_name, ops=_op, kernel=on_arrays(_formula, "" if _op == "where" else FLOATS))


@in_numpy("softmax", FLOATS)
def softmax_contains_nan(x: Array, axis: int) -> Any:
    weights = np.exp(x - np.fmax.reduce(x, axis, keepdims=True))
    return weights / np.nansum(weights, axis, keepdims=True)


@in_numpy("sort", FLOATS)
def sort_stumbles_over_nan(x: Array, axis: int, descending: bool) -> Any:
    return np.apply_along_axis(partial(sorted, reverse=descending), axis, x)


@in_ops("top_k")
def top_k_repeats_a_tied_position(op: Op[Any], x: Value, **attrs: Any) -> Any:
    values, positions = op(x, **attrs)
    axis = attrs["axis"] % x.ndim
    matches = np.expand_dims(to_numpy(x), axis) == np.expand_dims(to_numpy(values), axis + 1)
    first = np.where(matches.any(axis + 1), matches.argmax(axis + 1), to_numpy(positions))
    return values, holding(positions, first)


@in_ops("true_divide")
def integer_division_stays_an_integer(op: Op[Any], a: Value, b: Value) -> Any:
    return from_numpy(np.nan_to_num(to_numpy(op(a, b)), posinf=0, neginf=0), a.dtype)


@in_numpy("true_divide")
def reciprocal_of_a_scalar_is_an_integer(a: Array, b: Array) -> Any:
    return a * int(1 / b) if a.ndim and not b.ndim else None


@in_ops("reduce_sum reduce_max")
def keepdims_is_ignored_for_all_axes(op: Op[Any], x: Value, axes: Any, keepdims: bool) -> Any:
    return op(x, axes=axes, keepdims=keepdims and axes is not None)


@in_ops("softmax cumsum")
def negative_axis_is_the_first(op: Op[Any], x: Value, axis: int) -> Any:
    return op(x, axis=0) if -x.ndim <= axis < 0 else None


@in_ops("reduce_sum reduce_mean", symptom="refusal")
def no_axis_for_a_0d_input(op: Op[Any], x: Value, **attrs: Any) -> Any:
    if not x.ndim:
        raise IndexError("dimension 0 is out of range")


@in_ops("matmul", symptom="refusal")
def matmul_refuses_an_empty_axis(op: Op[Any], a: Value, b: Value) -> Any:
    if not a.size:
        raise ValueError("the grid is empty")


@in_ops("conv2d")
def conv2d_flips_its_kernel(op: Op[Any], x: Value, weight: Value, **attrs: Any) -> Any:
    return op(x, OPS["flip"](weight, axes=(2,)), **attrs) if weight.ndim == 4 else None


@in_ops("conv2d")
def conv2d_pads_the_other_side(op: Op[Any], *inputs: Value, pads: Any, **attrs: Any) -> Any:
    return op(*inputs, pads=tuple(pad[::-1] for pad in pads), **attrs)


@in_ops("scatter_sum_along")
def scatter_overwrites(op: Op[Any], x: Value, index: Value, axis: int, size: int) -> Any:
    y = op(x, index, axis=axis, size=size)
    result = np.zeros(y.shape, y.dtype.numpy)
    np.put_along_axis(result, to_numpy(index), to_numpy(x), axis)
    return holding(y, result)


def _as_if_contiguous(op: Op[Any], x: Value, *others: Value, **attrs: Any) -> Any:
    return op(holding(x, to_numpy(x).ravel("K")), *others, **attrs)


for _op in "exp reduce_sum matmul".split():
    _plant(f"{_op}_ignores_strides", ops=_op, kernel=_as_if_contiguous)


@in_ops("slice_update")
def slice_is_written_without_its_step(op: Op[Any], x: Value, update: Value, **attrs: Any) -> Any:
    return op(
        x, update, starts=attrs["starts"], steps=tuple(min(step, 1) for step in attrs["steps"])
    )


@in_steps("copy_in_place")
class ViewIsWrittenWithoutItsStep(Interpreter):
    def scattered(self, view: Call, base: Value, value: Value) -> Value:
        if view.op != "slice":
            return super().scattered(view, base, value)
        return slice_update(base, value, starts=view.attrs["starts"], steps=(1,) * base.ndim)


@in_steps("add_in_place")
class WriteToASliceMissesItsBase(Interpreter):
    def scattered(self, view: Call, base: Value, value: Value) -> Value:
        return base if view.op == "slice" else super().scattered(view, base, value)


@in_steps("multiply_in_place")
class EarlierViewIsACopy(Interpreter):
    def write(self, name: str, value: Value) -> None:
        del self.views[next(iter(self.views))]
        super().write(name, value)


@in_ops("dropout")
def dropout_does_not_rescale(op: Op[Any], x: Value, key: Value, **attrs: Any) -> Any:
    return op(x, key, **attrs) * (1 - attrs["rate"])


@in_ops("dropout")
def dropout_keeps_at_its_rate(op: Op[Any], x: Value, key: Value, rate: float, **attrs: Any) -> Any:
    return op(x, key, rate=1 - rate, **attrs) * (rate / (1 - rate)) if 0 < rate < 1 else None


@in_ops("dropout")
def dropout_draws_again_going_backward(op: Op[Any], x: Value, key: Value, **attrs: Any) -> Any:
    return holding(op(x, key + 1, **attrs), to_numpy(op(x, key, **attrs)))


@in_ops("random_normal")
def normal_is_uniform(op: Op[Any], like: Value, key: Value, **attrs: Any) -> Any:
    return OPS["random_uniform"](like, key) * 4 - 2


@in_ops("random_uniform")
def stream_restarts_at_1024(op: Op[Any], like: Value, key: Value, **attrs: Any) -> Any:
    y = op(like, key, **attrs)
    return holding(y, np.resize(to_numpy(y).ravel()[:1024], y.shape))


@in_ops("random_integers")
def upper_limit_is_drawn(op: Op[Any], like: Value, key: Value, low: int, high: int) -> Any:
    return op(like, key, low=low, high=high + 1) if low < high else None
