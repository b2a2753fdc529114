"""Elementary and special functions, rounding, whole division and activations."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from conformance.backends.tables import offered
from conformance.backends.tf._table import (
    BOOL_AS_INT,
    OPS,
    Tensor,
    broadcasting,
    chained,
    number_like,
    summing,
    through,
    translates,
)


def _below_float64(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For a kernel that rounds its constants to float32 whatever the dtype."""

    def call(x: Tensor, **attrs: Any) -> Tensor:
        if x.dtype == tf.float64:
            raise NotImplementedError("its constants are float32")
        return function(x, **attrs)

    return call


@summing
def _by_rows(x: Tensor, axis: int, function: Callable[..., Tensor]) -> Tensor:
    offered(x.ndim <= 5, "oneDNN's kernel takes at most five axes")
    return function(x, axis)


for _name in "expm1 log1p tan sinh cosh asinh acosh atanh floor ceil round sigmoid".split():
    OPS[_name] = getattr(tf.math, _name)
for _name in "asin acos atan erfc lgamma log_sigmoid".split():
    OPS[_name] = summing(getattr(tf.math, _name))
for _name in "bitwise_and bitwise_or bitwise_xor".split():
    OPS[_name] = through(BOOL_AS_INT, getattr(tf.bitwise, _name))
OPS.update(
    xlogy=broadcasting(tf.math.xlogy),
    atan2=summing(tf.atan2),
    trunc=lambda x: tf.where(x < 0, tf.math.ceil(x), tf.floor(x)),
    polygamma=summing(lambda x, order: tf.math.polygamma(tf.cast(order, x.dtype), x)),
    bitwise_not=lambda x: tf.logical_not(x) if x.dtype == tf.bool else tf.bitwise.invert(x),
    floor_divide=summing(tf.math.floordiv),
    unchecked_floor_divide=summing(tf.math.floordiv),
    trunc_divide=summing(tf.truncatediv),
    mod=summing(tf.math.floormod),
    erf=summing(lambda x: tf.math.erf(tf.clip_by_value(x, -30, 30))),  # it gives NaN at infinity
    leaky_relu=_below_float64(lambda x, slope: tf.nn.leaky_relu(x, slope)),
    relu=tf.nn.relu,
    softmax=partial(_by_rows, function=tf.nn.softmax),
    log_softmax=partial(_by_rows, function=tf.nn.log_softmax),
    selu=tf.nn.selu,
    softsign=tf.nn.softsign,
    silu=chained(lambda x, beta: tf.nn.silu(x, number_like(beta, x))),
    gelu=_below_float64(chained(tf.nn.gelu)),
    gelu_tanh=_below_float64(chained(partial(tf.nn.gelu, approximate=True))),
)


@translates
@summing
def sigmoid_grad(y: Tensor, dy: Tensor) -> Tensor:
    y, dy = tf.experimental.numpy.broadcast_arrays(y, dy)
    return tf.raw_ops.SigmoidGrad(y=y, dy=dy)


@translates
@chained
def fmod(a: Tensor, b: Tensor) -> Tensor:
    """TensorFlow does not differentiate its truncating remainder."""
    if a.dtype.is_floating:
        return tf.sign(a) * tf.math.floormod(tf.abs(a), tf.abs(b))
    return tf.cast(tf.truncatemod(tf.cast(a, tf.int64), tf.cast(b, tf.int64)), a.dtype)


OPS["unchecked_fmod"] = fmod


@translates
@chained
def erfinv(x: Tensor) -> Tensor:
    """TensorFlow goes through (x + 1) / 2, which cancels near zero. A Newton step mends that."""
    y = tf.math.erfinv(x)
    error = tf.stop_gradient((tf.math.erf(y) - x) * tf.exp(y * y) * (math.sqrt(math.pi) / 2))
    return tf.where(tf.abs(x) < 0.5, y - error, y)


@translates
def elu(x: Tensor, alpha: float) -> Tensor:
    return tf.where(x > 0, x, alpha * tf.nn.elu(x))


@translates
@chained
def softplus(x: Tensor, beta: float, threshold: float | None) -> Tensor:
    y = tf.math.softplus(beta * x) / beta
    return y if threshold is None else tf.where(beta * x > threshold, x, y)


@translates
def hardtanh(x: Tensor, low: float, high: float) -> Tensor:
    if (low, high) == (0, 6):
        return tf.nn.relu6(x)
    clipped = OPS["clip"](x, low=low, high=high)
    on_a_limit = (clipped == number_like(low, x)) | (clipped == number_like(high, x))
    return tf.where(on_a_limit, tf.stop_gradient(clipped), x)
