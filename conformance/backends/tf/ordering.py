"""Extremes, sorting and searching."""

import math

import tensorflow as tf

from conformance.backends.tables import offered
from conformance.backends.tf._table import BOOL_AS_INT, OPS, Tensor, summing, through, translates

OPS.update(argmax=through(BOOL_AS_INT, tf.argmax), argmin=through(BOOL_AS_INT, tf.argmin))


def _comparable(x: Tensor) -> Tensor:
    """TensorFlow gives NaN no place in an order, so it becomes the one number above infinity."""
    if not x.dtype.is_floating:
        return tf.cast(x, tf.int64)
    x = tf.cast(x, tf.float64)
    return tf.where(tf.math.is_nan(x), tf.constant(math.inf, x.dtype), tf.minimum(x, x.dtype.max))


@translates
def argsort(x: Tensor, axis: int, descending: bool) -> Tensor:
    direction = "DESCENDING" if descending else "ASCENDING"
    return tf.cast(tf.argsort(_comparable(x), axis, direction, stable=True), tf.int64)


@translates
def sort(x: Tensor, axis: int, descending: bool) -> tuple[Tensor, Tensor]:
    index = argsort(x, axis, descending)
    return OPS["gather_along"](x, index, axis=axis), index


@translates
def top_k(x: Tensor, k: int, axis: int, largest: bool) -> tuple[Tensor, Tensor]:
    swapped = tf.experimental.numpy.swapaxes
    keys = swapped(_comparable(x), range(x.ndim)[axis], -1)
    index = swapped(tf.math.top_k(keys if largest else -keys, k).indices, axis, -1)
    return OPS["gather_along"](x, index, axis=axis), tf.cast(index, tf.int64)


@translates
def in_top_k(predictions: Tensor, targets: Tensor, k: int) -> Tensor:
    offered(k < 2**31, "its k is an int32")
    return tf.math.in_top_k(targets, tf.cast(predictions, tf.float32), k)


@translates
@summing
def searchsorted(sequence: Tensor, values: Tensor, right: bool) -> Tensor:
    rows = tf.reshape(values, [-1]) if sequence.ndim == 1 else values
    found = tf.searchsorted(sequence, rows, "right" if right else "left", tf.int64)
    return tf.reshape(found, values.shape)
