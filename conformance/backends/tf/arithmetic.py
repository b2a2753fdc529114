"""Elementwise ops, reductions and matrix products."""

from functools import partial
from typing import Any

import tensorflow as tf

from conformance.backends.tf._table import (
    BOOL_AS_INT,
    OPS,
    Ints,
    Tensor,
    broadcasting,
    summing,
    through,
    translates,
)

for _name in "add subtract multiply divide maximum minimum".split():
    OPS[_name] = broadcasting(getattr(tf.math, _name))
for _name in "negative square exp log sqrt rsqrt sin cos tanh".split():
    OPS[_name] = getattr(tf.math, _name)
for _name in "equal not_equal logical_and logical_or logical_not".split():
    OPS[_name] = getattr(tf.math, _name)
for _name in "greater greater_equal less less_equal".split():
    OPS[_name] = through(BOOL_AS_INT, getattr(tf.math, _name))
OPS.update(where=broadcasting(tf.where), cast=tf.cast, matmul=summing(tf.matmul))


def reduction(function: Any, x: Tensor, axes: Ints | None, keepdims: bool) -> Tensor:
    return function(x, axis=axes, keepdims=keepdims)


for _name in "reduce_sum reduce_mean".split():
    OPS[_name] = summing(partial(reduction, getattr(tf.math, _name)))
for _name in "reduce_max reduce_min".split():
    OPS[_name] = through(BOOL_AS_INT, partial(reduction, getattr(tf.math, _name)))


@translates
@summing
def sum_to(x: Tensor, shape: Ints) -> Tensor:
    _, axes = tf.raw_ops.BroadcastGradientArgs(s0=tf.shape(x), s1=tf.constant(shape, tf.int32))
    return tf.reshape(tf.reduce_sum(x, axes), shape)


@translates
def outer_sum(a: Tensor, b: Tensor) -> Tensor:
    rows = list(range(a.ndim - 1))
    return tf.tensordot(a, b, [rows, rows])
