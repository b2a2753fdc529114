"""Faults of one code path: a size, a rank, a dtype, a pair of attributes or a layout."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from conformance.cases.evaluate import Interpreter
from conformance.faults._mutant import holding, in_numpy, in_ops, in_steps, plant
from refflow.core import dtypes
from refflow.core.dtypes import Array
from refflow.core.op import Op, as_tuple
from refflow.core.registry import OPS
from refflow.core.sharding import P
from refflow.core.value import Value
from refflow.dist.layout import Layout
from refflow.ops.shape.shaping import stop_gradient
from refflow.runtime.host import shards_of, to_numpy

Condition = Callable[..., Any]


def _spoiled(y: Value) -> Value:
    """The last element of the result, or of its last piece, keeps what the memory held."""
    held = shards_of(y) if y.layout else {0: to_numpy(y)}
    pieces = {rank: np.array(piece) for rank, piece in held.items()}
    for piece in [piece for piece in pieces.values() if piece.size][-1:]:
        piece.flat[-1] = 7
    return Value(pieces if y.layout else pieces[0], y.type, y.layout, y.node)


def _wrong_where(condition: Condition, op: Op[Any], *inputs: Value, **attrs: Any) -> Any:
    y, *others = as_tuple(op(*inputs, **attrs))
    return (_spoiled(y) if condition(*inputs, **attrs) else y, *others)


def _is_strided(x: Value) -> bool:
    return not x.is_literal and not x.array.flags.c_contiguous


_PATHS: dict[str, tuple[str, Condition]] = {
    "matmul_tiles_of_16": (
        "matmul",
        lambda a, b: not any(n % 16 for n in a.shape[-2:] + b.shape[-1:]),
    ),
    "softmax_rows_in_packs_of_8": (
        "softmax",
        lambda x, axis: x.ndim and axis in (-1, x.ndim - 1) and x.shape[-1] % 8 == 0,
    ),
    "half_gelu_in_packs_of_8": ("gelu", lambda x: x.dtype.is_half and x.size % 8 == 0),
    "layer_norm_rows_past_2048": ("layer_norm", lambda x, *_, **__: x.shape[-1] > 2048),
    "rms_norm_rows_past_1024": ("rms_norm", lambda x, *_, **__: x.shape[-1] > 1024),
    "relu_grid_past_65535": ("relu", lambda x: x.size > 65535),
    "log_softmax_rows_past_256": ("log_softmax", lambda x, axis: x.ndim > 1 and x.shape[0] > 256),
    "conv2d_channels_past_32": ("conv2d", lambda x, weight, **_: weight.shape[0] > 32),
    "conv2d_pointwise": (
        "conv2d",
        lambda x, weight, **_: weight.size == weight.shape[0] * weight.shape[1],
    ),
    "conv2d_winograd": (
        "conv2d",
        lambda x, weight, **a: (
            weight.shape[2:] == (3, 3)
            and a["strides"] == a["dilations"] == (1, 1)
            and a["groups"] == 1
        ),
    ),
    "conv2d_depthwise_channels_last": (
        "conv2d",
        lambda x, weight, **a: a["channels_last"] and 1 < a["groups"] == x.shape[-1],
    ),
    "conv1d_dilated_with_a_stride": (
        "conv1d",
        lambda x, weight, **a: a["strides"][0] > 1 and a["dilations"][0] > 1,
    ),
    "max_pool_channels_last_with_ceil_mode": (
        "max_pool",
        lambda x, **a: a["channels_last"] and a["ceil_mode"],
    ),
    "momentum_nesterov_with_weight_decay": (
        "momentum_update",
        lambda *_, **a: a["nesterov"] and a["weight_decay"],
    ),
    "variance_kept_without_correction": (
        "variance",
        lambda x, **a: a["keepdims"] and not a["correction"],
    ),
    "smallest_top_k_on_the_first_axis": (
        "top_k",
        lambda x, **a: not a["largest"] and x.ndim > 1 and a["axis"] % x.ndim == 0,
    ),
    "transpose_of_five_axes": ("transpose", lambda x, perm: x.ndim >= 5),
    "multiply_broadcasts_five_axes": ("multiply", lambda a, b: a.ndim >= 5 and a.shape != b.shape),
    "reduce_min_over_separate_axes": (
        "reduce_min",
        lambda x, axes, **_: (
            axes and x.ndim and max(np.diff(sorted(a % x.ndim for a in axes)), default=0) > 1
        ),
    ),
    "matmul_of_one_row": ("matmul", lambda a, b: a.shape[-2] == 1 and a.shape[-1] > 1),
    "concat_of_more_than_eight": ("concat", lambda *parts, axis: len(parts) > 8),
    "subtract_with_a_scalar_first": ("subtract", lambda a, b: a.is_literal),
    "where_with_strided_last_operand": ("where", lambda condition, a, b: _is_strided(b)),
    "int8_maximum": ("maximum", lambda a, b: a.dtype is dtypes.int8),
    "bfloat16_avg_pool_in_3d": (
        "avg_pool",
        lambda x, **_: x.dtype is dtypes.bfloat16 and x.ndim == 5,
    ),
    "float16_sum_past_1024": (
        "reduce_sum",
        lambda x, **_: x.dtype is dtypes.float16 and max(x.shape, default=0) > 1024,
    ),
    "add_of_a_tensor_to_itself": ("add", lambda a, b: a is b),
    "add_of_an_expanded_view": (
        "add",
        lambda a, b: any(not x.is_literal and x.size > 1 and 0 in x.data.strides for x in (a, b)),
    ),
}
for _name, (_op, _condition) in _PATHS.items():
    plant(_name, "corners", _op, partial(_wrong_where, _condition))

_SHARDED_PATHS: dict[str, tuple[str, Condition]] = {
    "layer_norm_on_a_2d_mesh": ("layer_norm", lambda x, *_, **__: len(x.layout.sbp) == 2),
    "float16_matmul_on_a_split_inner_axis": (
        "matmul",
        lambda a, b: a.dtype is dtypes.float16 and a.layout.sbp[0].axis == a.ndim - 1,
    ),
    "integer_sum_over_a_split": ("reduce_sum", lambda x, **_: not x.dtype.is_floating_point),
    "sum_on_two_ranks": ("reduce_sum", lambda x, **_: len(x.data) == 2),
    "add_on_ranks_that_omit_0": (
        "add",
        lambda a, b: a.layout and 0 not in a.layout.placement.ranks,
    ),
    "concat_of_a_partial_and_a_split": (
        "concat",
        lambda *parts, axis: len({P in x.layout.sbp for x in parts}) == 2,
    ),
    "relu_with_an_empty_shard": (
        "relu",
        lambda x: x.size and not all(p.size for p in x.data.values()),
    ),
}
for _name, (_op, _condition) in _SHARDED_PATHS.items():
    plant(_name, "corners", _op, partial(_wrong_where, _condition), sharded=True)


@in_steps("boxing")
class LongMessagesLoseTheirEnd(Interpreter):
    def convert(self, x: Value, layout: Layout) -> Value:
        y = super().convert(x, layout)
        return _spoiled(y) if x.layout != layout and x.size > 4096 else y


@in_steps("boxing")
class MeshOfUnequalSidesIsTransposed(Interpreter):
    def convert(self, x: Value, layout: Layout) -> Value:
        y = super().convert(x, layout)
        return _spoiled(y) if len(set(layout.placement.mesh)) > 1 else y


@in_numpy("sin", "float32")
def sin_reduces_its_range_in_float32(x: Array) -> Any:
    period = np.float32(2 * np.pi)
    return np.sin(np.where(np.abs(x) > 100, x - period * np.rint(x / period), x))


@in_numpy("floor", "float32 float64")
def floor_through_int32(x: Array) -> Any:
    return np.where(np.isfinite(x), np.floor(x).astype(np.int32), x)


@in_numpy("greater", "int64")
def int64_compared_as_float64(a: Array, b: Array) -> Any:
    return a.astype(np.float64) > b.astype(np.float64)


@in_numpy("reduce_max", "int64")
def int64_max_in_32_bits(x: Array, axes: Any, keepdims: bool) -> Any:
    return x.astype(np.int32).max(axes)


@in_numpy("sort", "uint8")
def uint8_sorted_as_signed(x: Array, axis: int, descending: bool) -> Any:
    ordered = np.sort(x.astype(np.int8), axis)
    return np.flip(ordered, axis) if descending else ordered


@in_numpy("argmax")
def argmax_position_in_8_bits(x: Array, axis: int) -> Any:
    return x.argmax(axis).astype(np.uint8)


@in_numpy("cast", "float32")
def cast_to_integer_rounds_down(x: Array, dtype: dtypes.DType) -> Any:
    return np.floor(x) if dtype is dtypes.int32 else None


@in_numpy("cast", "float32")
def cast_to_bool_through_an_integer(x: Array, dtype: dtypes.DType) -> Any:
    return x.astype(np.int64) if dtype is dtypes.bool_ else None


@in_numpy("vector_norm", "float16")
def float16_norm_squares_in_half(x: Array, order: float, axes: Any, keepdims: bool) -> Any:
    return np.sqrt((x * x).astype(np.float32).sum(axes)) if order == 2 else None


@in_numpy("log_softmax", "float32")
def log_softmax_is_nan_beside_a_mask(x: Array, axis: int) -> Any:
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)) + 0 * x


@in_numpy("mish", "float32")
def mish_overflows(x: Array) -> Any:
    square = (1 + np.exp(x)) ** 2
    return np.where(x > 5, x * (square - 1) / (square + 1), x * np.tanh(np.log1p(np.exp(x))))


@in_numpy("cumprod", "float32")
def cumprod_drops_nan(x: Array, axis: int) -> Any:
    return np.nancumprod(x, axis)


@in_ops("divide")
def divisor_has_no_gradient_when_broadcast(op: Op[Any], a: Value, b: Value) -> Any:
    return op(a, stop_gradient(b)) if 1 < b.size < a.size else None


@in_ops("group_norm")
def group_norm_beta_has_no_gradient(op: Op[Any], *inputs: Value, **attrs: Any) -> Any:
    return op(*inputs[:2], *map(stop_gradient, inputs[2:]), **attrs)


@in_ops("pad")
def reflected_border_has_no_gradient(op: Op[Any], x: Value, **attrs: Any) -> Any:
    if attrs["mode"] != "reflect":
        return None
    return holding(op(x, **attrs | {"mode": "constant"}), to_numpy(op(x, **attrs)))


@in_ops("linear")
def bfloat16_linear_gradient_is_doubled(op: Op[Any], x: Value, *others: Value) -> Any:
    is_struck = x.dtype is dtypes.bfloat16 and x.ndim > 2
    return op(x + (x - stop_gradient(x)), *others) if is_struck else None


@in_ops("tanh", symptom="refusal")
def tanh_has_no_second_derivative(op: Op[Any], x: Value) -> Any:
    y = stop_gradient(op(x))
    return holding(x * (1 - y * y), to_numpy(y))


@in_ops("max_pool")
def max_pool_pads_with_zeros(op: Op[Any], x: Value, **attrs: Any) -> Any:
    if attrs["channels_last"] or attrs["ceil_mode"] or not np.any(attrs["pads"]):
        return None
    padded = OPS["pad"](x, pads=((0, 0), (0, 0), *attrs["pads"]))
    return op(padded, **attrs | {"pads": ((0, 0),) * len(attrs["pads"])})
