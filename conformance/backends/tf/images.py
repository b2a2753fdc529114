"""Convolution, pooling and resizing. TensorFlow's CPU kernels take the channels last."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from conformance.backends.tables import offered
from conformance.backends.tf._table import OPS, Ints, Tensor, summing, translates
from conformance.backends.tf.arrays import moved

_MOST_GROUPS = 256


def _with_channels_last(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(function)
    def call(*operands: Tensor, channels_last: bool = False, **attrs: Any) -> Tensor:
        if channels_last:
            return function(*operands, **attrs)
        return moved(function(*(moved(x, [1], [-1]) for x in operands), **attrs), [-1], [1])

    return summing(call)


def _padded(x: Tensor, pads: list[Ints], fill: float = 0.0) -> Tensor:
    return tf.pad(x, [[0, 0], *pads, [0, 0]], constant_values=fill)


def _format(x: Tensor) -> str:
    """The 3-D gradients fail unless it is spelt out."""
    return f"N{'DHW'[5 - x.ndim :]}C"


def _convolved(
    x: Tensor, weight: Tensor, strides: Ints, pads: list[Ints], dilations: Ints, groups: int
) -> Tensor:
    offered(groups <= _MOST_GROUPS, "it differentiates one group at a time, which is too slow here")
    if max(strides) > 1 and max(dilations) > 1:  # it takes one or the other
        dense = _convolved(x, weight, [1] * len(strides), pads, dilations, groups)
        return dense[(slice(None), *(slice(None, None, stride) for stride in strides))]
    filters = tf.split(moved(weight, [0], [-1]), groups, -1)
    options = {"data_format": _format(x), "dilations": dilations}
    pairs = zip(tf.split(_padded(x, pads), groups, -1), filters, strict=True)
    # On a CPU, TensorFlow differentiates neither groups nor native dilation.
    return tf.concat([tf.nn.convolution(*pair, strides, **options) for pair in pairs], -1)


OPS.update(dict.fromkeys(("conv1d", "conv2d", "conv3d"), _with_channels_last(_convolved)))


@translates
@_with_channels_last
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    strides: Ints,
    pads: list[Ints],
    dilations: Ints,
    output_padding: Ints,
    groups: int,
) -> Tensor:
    offered(max(dilations) == 1, "its CPU kernel takes no dilation")
    offered(groups <= _MOST_GROUPS, "it takes one group at a time, which is too slow here")
    spans = zip(x.shape[1:-1], strides, weight.shape[1:-1], strict=True)
    shape = [x.shape[0], *((n - 1) * s + k for n, s, k in spans), weight.shape[-1]]
    pairs = zip(
        tf.split(x, groups, -1), tf.split(moved(weight, [0], [-1]), groups, -1), strict=True
    )
    y = tf.concat([tf.nn.conv_transpose(*pair, shape, strides, "VALID") for pair in pairs], -1)
    y = _padded(y, [[0, extra] for extra in output_padding])
    cuts = (slice(a, size - b) for (a, b), size in zip(pads, y.shape[1:-1], strict=True))
    return y[(slice(None), *cuts)]


@translates
@_with_channels_last
def conv_filter_gradient(x: Tensor, dy: Tensor, kernel: Ints, groups: int, **attrs: Any) -> Tensor:
    weight = tf.zeros([dy.shape[-1], *kernel, x.shape[-1] // groups], x.dtype)
    with tf.GradientTape() as tape:
        tape.watch(weight)
        y = _convolved(x, weight, groups=groups, **attrs)
    return tape.gradient(y, weight, dy)


@translates
@_with_channels_last
def max_pool(
    x: Tensor, kernel: Ints, strides: Ints, pads: list[Ints], dilations: Ints, ceil_mode: bool
) -> Tensor:
    if ceil_mode or not tf.reduce_all(tf.math.is_finite(x)):
        raise NotImplementedError("it has no ceil_mode, and defines no maximum of NaN or -inf")
    if max(strides) > 1 and max(dilations) > 1:
        raise NotImplementedError("it takes strides or dilations, not both")
    if x.dtype == tf.float64 and len(kernel) == 3:
        raise NotImplementedError("its 3-D kernel takes no float64")
    x = _padded(x, pads, x.dtype.min)
    if max(dilations) == 1:  # tf.nn.pool takes no stride that is longer than the kernel
        return tf.nn.max_pool(x, kernel, strides, "VALID", _format(x))
    return tf.nn.pool(x, kernel, "MAX", strides, "VALID", _format(x), dilations)


@translates
@_with_channels_last
def avg_pool(
    x: Tensor,
    kernel: Ints,
    strides: Ints,
    pads: list[Ints],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None,
) -> Tensor:
    if ceil_mode or divisor or not count_include_pad:
        raise NotImplementedError("it has no ceil_mode, divisor or explicit padding")
    return tf.nn.avg_pool(_padded(x, pads), kernel, strides, "VALID", _format(x))


@translates
@_with_channels_last
def resize(x: Tensor, extents: Ints, mode: str, align_corners: bool, scales: Any) -> Tensor:
    if x.ndim != 4 or scales or mode == "cubic" or x.dtype == tf.float64:
        raise NotImplementedError("it resizes planes to a size in float32, and tabulates cubics")
    if mode == "nearest":
        return tf.compat.v1.image.resize_nearest_neighbor(x, extents)
    return tf.compat.v1.image.resize_bilinear(x, extents, align_corners, None, not align_corners)
