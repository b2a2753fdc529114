"""Activations, biases and dropout."""

from collections.abc import Sequence
from typing import Any

from refflow.core.dtypes import int8
from refflow.core.errors import require
from refflow.core.value import Value
from refflow.lazy.framework.blob import Blob
from refflow.lazy.framework.job import current_job
from refflow.lazy.framework.tracing import checked, emit, random_key, traced
from refflow.lazy.functions.padding import is_channels_last
from refflow.ops import random
from refflow.ops.elementwise import activations as ops
from refflow.ops.nn import fused
from refflow.ops.nn import softmax as softmaxes
from refflow.ops.nn.normalization import bias_add as add_along
from refflow.ops.shape.shaping import as_dtype

__all__ = [
    "bias_add", "dropout", "elu", "fused_bias_add_dropout", "fused_bias_add_gelu",
    "fused_self_attention_query_mul_key_and_value", "hardtanh", "leaky_relu", "logsoftmax",
    "random_mask_like", "relu6", "softmax", "softmax_grad", "swish",
]  # fmt: skip

Name = str | None
NoiseShape = Sequence[int] | None


@traced
def leaky_relu(x: Value, alpha: float = 0.2, name: Name = None) -> Value:
    return ops.leaky_relu(x, slope=alpha)


@traced
def elu(x: Value, alpha: float = 1.0, name: Name = None) -> Value:
    return ops.elu(x, alpha=alpha)


@traced
def swish(x: Value, beta: float = 1.0, name: Name = None) -> Value:
    return ops.silu(x, beta=beta)


@traced
def hardtanh(x: Value, min_val: float = -1.0, max_val: float = 1.0, name: Name = None) -> Value:
    return ops.hardtanh(x, low=min_val, high=max_val)


def relu6(x: Blob, name: Name = None) -> Any:
    return hardtanh(x, 0.0, 6.0)


@traced
def softmax(logits: Value, axis: int | None = None, name: Name = None) -> Value:
    return softmaxes.softmax(logits, axis=-1 if axis is None else axis)


@traced
def logsoftmax(logits: Value, axis: int | None = None, name: Name = None) -> Value:
    return softmaxes.log_softmax(logits, axis=-1 if axis is None else axis)


@traced
def softmax_grad(y: Value, dy: Value, axis: int | None = None, name: Name = None) -> Value:
    return softmaxes.softmax_grad(y, dy, axis=-1 if axis is None else axis)


def _channel_axis(data_format: str | None) -> int:
    return -1 if data_format and is_channels_last(data_format) else 1


@traced
def bias_add(value: Value, bias: Value, data_format: str | None = None, name: Name = None) -> Value:
    return add_along(value, bias, axis=_channel_axis(data_format))


@traced
def fused_bias_add_gelu(
    value: Value, bias: Value, data_format: str | None = None, name: Name = None
) -> Value:
    axis = _channel_axis(data_format)
    if value.dtype.is_half:  # OneFlow's kernel rounds the sum, and so equals the two ops
        return ops.gelu(add_along(value, bias, axis=axis))
    return fused.fused_bias_add_gelu(value, bias, axis=axis)


def _drops(rate: float) -> bool:
    require(0 <= rate < 1, f"dropout: a rate lies in [0, 1), and {rate} does not")
    return rate > 0 and current_job().desc.trains


def dropout(
    x: Blob, rate: float, noise_shape: NoiseShape = None, seed: int | None = None, name: Name = None
) -> Any:
    """Only train jobs drop. Along an axis where `noise_shape` has a one, elements share a fate."""
    if not _drops(rate):
        return checked(x)
    noise = tuple(noise_shape or x.shape)
    fits = len(noise) == len(x.shape) and all(
        n in (1, s) for n, s in zip(noise, x.shape, strict=True)
    )
    require(fits, f"dropout: the noise_shape {noise} does not broadcast to {x.sample!r}")
    shared = tuple(axis for axis, size in enumerate(x.shape) if noise[axis] != size)
    return traced(random.dropout)(x, random_key(seed, x), rate=rate, shared_axes=shared)


def fused_bias_add_dropout(
    value: Blob,
    bias: Blob,
    data_format: str | None = None,
    rate: float = 0.0,
    noise_shape: NoiseShape = None,
    seed: int | None = None,
    name: Name = None,
) -> Any:
    if not _drops(rate) or noise_shape:
        return dropout(bias_add(value, bias, data_format), rate, noise_shape, seed)
    key, axis = random_key(seed, value), _channel_axis(data_format)
    return traced(fused.fused_bias_add_dropout)(value, bias, key, axis=axis, rate=rate)


def random_mask_like(
    like: Blob,
    rate: float,
    seed: int | None = None,
    noise_shape: NoiseShape = None,
    name: Name = None,
) -> Any:
    """Zero with probability `rate`, and otherwise one, as int8."""
    require(noise_shape is None, "random_mask_like has no noise_shape")

    def mask(x: Value, key: Value) -> Value:
        return as_dtype(random.dropout_mask(x, key, rate=rate), int8)

    return emit("random_mask_like", mask, [like, random_key(seed, like)])


@traced
def fused_self_attention_query_mul_key_and_value(
    x: Value, head_size: int, alpha: float = 1.0, name: Name = None
) -> tuple[Value, Value]:
    return fused.fused_self_attention_query_mul_key_and_value(x, head_size=head_size, alpha=alpha)
