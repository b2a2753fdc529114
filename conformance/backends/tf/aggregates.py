"""Norms, moments and sums of products."""

import math

import tensorflow as tf

from conformance.backends.tf._table import OPS, Ints, Tensor, chained, summing, translates

OPS.update(
    logsumexp=summing(lambda x, axes, keepdims: tf.reduce_logsumexp(x, axes, keepdims)),
    l2_normalize=summing(lambda x, axes, epsilon: tf.math.l2_normalize(x, axes, epsilon)),
    einsum=summing(lambda *operands, equation: tf.einsum(equation, *operands)),
    tensordot=summing(lambda a, b, axes_a, axes_b: tf.tensordot(a, b, [axes_a, axes_b])),
    dot=summing(lambda a, b: tf.tensordot(a, b, 1)),
    inverse=tf.linalg.inv,
)


def _axes(x: Tensor, axes: Ints | None) -> Ints:
    return list(range(x.ndim)) if axes is None else axes


@translates
@summing
def moments(x: Tensor, axes: Ints | None, keepdims: bool) -> tuple[Tensor, Tensor]:
    # Over no axes, it would squeeze all those of size one.
    mean, spread = tf.nn.moments(x, _axes(x, axes), keepdims=keepdims or axes == [])
    return mean, spread


def _unbiasing(x: Tensor, axes: Ints | None, correction: int) -> Tensor:
    count = tf.constant(math.prod(x.shape[axis] for axis in _axes(x, axes)), x.dtype)
    return count / (count - correction)


@translates
@chained
def variance(x: Tensor, axes: Ints | None, keepdims: bool, correction: int) -> Tensor:
    return tf.math.reduce_variance(x, axes, keepdims) * _unbiasing(x, axes, correction)


@translates
@chained
def std(x: Tensor, axes: Ints | None, keepdims: bool, correction: int) -> Tensor:
    return tf.math.reduce_std(x, axes, keepdims) * tf.sqrt(_unbiasing(x, axes, correction))


@translates
@summing
def vector_norm(x: Tensor, order: float, axes: Ints | None, keepdims: bool) -> Tensor:
    if order <= 0 or (axes and len(axes) > 1) or not tf.reduce_all(x != 0):
        raise NotImplementedError("tf.norm takes one axis and a positive order, and no zero row")
    return tf.norm(x, order, axes and axes[0], keepdims)


@translates
@summing
def cross(a: Tensor, b: Tensor, axis: int) -> Tensor:
    shape, swapped = tf.broadcast_static_shape(a.shape, b.shape), tf.experimental.numpy.swapaxes
    a, b = (swapped(tf.broadcast_to(x, shape), axis, -1) for x in (a, b))
    return swapped(tf.linalg.cross(a, b), axis, -1)


@translates
@chained
def linear(x: Tensor, weight: Tensor, bias: Tensor = None) -> Tensor:
    y = tf.linalg.matvec(weight, x)
    return y if bias is None else y + bias
