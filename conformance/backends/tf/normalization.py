"""Normalisations, and the bias."""

from typing import Any

import tensorflow as tf

from conformance.backends.tf._table import OPS, Tensor, chained, summing, translates
from conformance.backends.tf.arrays import moved


@translates
@summing
def bias_add(x: Tensor, bias: Tensor, axis: int) -> Tensor:
    if x.ndim == 1:  # it takes no lone vector
        return bias_add(x[None], bias, axis=range(1)[axis] + 1)[0]
    return moved(tf.nn.bias_add(moved(x, [axis], [-1]), bias), [-1], [axis])


@translates
@chained
def layer_norm(
    x: Tensor, gamma: Tensor = None, beta: Tensor = None, *, begin_axis: int, epsilon: float
) -> Tensor:
    mean, variance = tf.nn.moments(x, list(range(begin_axis % x.ndim, x.ndim)), keepdims=True)
    return tf.nn.batch_normalization(x, mean, variance, beta, gamma, epsilon)


@translates
@chained
def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    gamma: Tensor = None,
    beta: Tensor = None,
    *,
    axis: int,
    epsilon: float,
) -> Tensor:
    y = tf.nn.batch_normalization(moved(x, [axis], [-1]), mean, variance, beta, gamma, epsilon)
    return moved(y, [-1], [axis])


@translates
@chained
def sync_batch_norm(x: Tensor, *affine: Tensor, axis: int, epsilon: float) -> Any:
    mean, variance = tf.nn.moments(x, [other for other in range(x.ndim) if other != axis % x.ndim])
    count = int(tf.size(x)) // x.shape[axis]
    y = batch_norm(x, mean, variance, *affine, axis=axis, epsilon=epsilon)
    return y, mean, variance * (count / (count - 1))


OPS.update(batch_norm_training=sync_batch_norm)
