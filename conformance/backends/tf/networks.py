"""Activations, normalisations, convolution, losses and optimizer updates."""

import tensorflow as tf

from conformance.backends.tf._table import OPS, Ints, Tensor, summing, translates
from conformance.backends.tf.arrays import moved

OPS.update(relu=tf.nn.relu, softmax=tf.nn.softmax, log_softmax=tf.nn.log_softmax)


@translates
@summing
def bias_add(x: Tensor, bias: Tensor, axis: int) -> Tensor:
    return moved(tf.nn.bias_add(moved(x, [axis], [-1]), bias), [-1], [axis])


@translates
@summing
def layer_norm(
    x: Tensor, gamma: Tensor = None, beta: Tensor = None, *, begin_axis: int, epsilon: float
) -> Tensor:
    mean, variance = tf.nn.moments(x, list(range(begin_axis % x.ndim, x.ndim)), keepdims=True)
    return tf.nn.batch_normalization(x, mean, variance, beta, gamma, epsilon)


@translates
@summing
def conv2d(
    x: Tensor,
    weight: Tensor,
    strides: Ints,
    pads: list[Ints],
    dilations: Ints,
    groups: int,
    channels_last: bool,
) -> Tensor:
    if not channels_last:
        x, weight = moved(x, [1], [-1]), moved(weight, [1], [-1])
    x = tf.pad(x, [[0, 0], *pads, [0, 0]])
    pairs = zip(
        tf.split(x, groups, -1), tf.split(moved(weight, [0], [-1]), groups, -1), strict=True
    )
    # On a CPU, TensorFlow differentiates neither groups nor native dilation.
    parts = [tf.nn.convolution(*pair, strides, dilations=dilations) for pair in pairs]
    y = tf.concat(parts, -1)
    return y if channels_last else moved(y, [-1], [1])


@translates
def sparse_softmax_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
