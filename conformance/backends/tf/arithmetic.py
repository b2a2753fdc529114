"""Elementwise ops, reductions and matrix products."""

from functools import partial
from typing import Any

import tensorflow as tf

from conformance.backends.tables import within_dtype
from conformance.backends.tf._table import (
    BOOL_AS_INT,
    NARROW_AS_INT32,
    OPS,
    Ints,
    Tensor,
    broadcasting,
    number_like,
    summing,
    through,
    translates,
)

for _name in "add subtract multiply divide maximum minimum squared_difference xdivy".split():
    OPS[_name] = broadcasting(getattr(tf.math, _name))
for _name in "negative square exp log sqrt rsqrt sin cos tanh reciprocal reciprocal_no_nan".split():
    OPS[_name] = getattr(tf.math, _name)
for _name in "equal not_equal logical_and logical_or logical_xor logical_not".split():
    OPS[_name] = getattr(tf.math, _name)
for _name in "greater greater_equal less less_equal".split():
    OPS[_name] = through(BOOL_AS_INT, getattr(tf.math, _name))
OPS.update(where=broadcasting(tf.where), cast=tf.cast, matmul=summing(tf.matmul))


OPS.update(abs=through(NARROW_AS_INT32, tf.abs), sign=through(NARROW_AS_INT32, tf.sign))
# TensorFlow's gradient of 0^0 is NaN, so that base is replaced.
OPS["power"] = broadcasting(
    lambda a, b: tf.pow(tf.where((a == 0) & (b == 0), tf.ones_like(a), a), b)
)
OPS["unchecked_power"] = broadcasting(tf.pow)
OPS.update(add_n=summing(lambda *terms: tf.add_n(terms)))
for _name, _test in {
    "isnan": tf.math.is_nan,
    "isinf": tf.math.is_inf,
    "isfinite": tf.math.is_finite,
}.items():
    OPS[_name] = partial(
        lambda test, x: test(x if x.dtype.is_floating else tf.cast(x, tf.float32)), _test
    )


@translates
def clip(x: Tensor, low: float | None, high: float | None) -> Tensor:
    low, high = within_dtype([low, high], x.dtype.name)
    if low is None or high is None:
        limit, number = (tf.minimum, high) if low is None else (tf.maximum, low)
        if number is None:
            raise ValueError("it needs a limit")
        return limit(x, number_like(number, x))
    return tf.clip_by_value(x, number_like(low, x), number_like(high, x))


def reduction(function: Any, x: Tensor, axes: Ints | None, keepdims: bool) -> Tensor:
    return function(x, axis=axes, keepdims=keepdims)


for _name in "reduce_sum reduce_mean reduce_prod".split():
    OPS[_name] = summing(partial(reduction, getattr(tf.math, _name)))
for _name in "reduce_max reduce_min".split():  # the gradient counts the ties
    OPS[_name] = summing(through(BOOL_AS_INT, partial(reduction, getattr(tf.math, _name))))


@translates
@summing
def sum_to(x: Tensor, shape: Ints) -> Tensor:
    _, axes = tf.raw_ops.BroadcastGradientArgs(s0=tf.shape(x), s1=tf.constant(shape, tf.int32))
    return tf.reshape(tf.reduce_sum(x, axes), shape)


@translates
@summing
def outer_sum(a: Tensor, b: Tensor) -> Tensor:
    rows = list(range(a.ndim - 1))
    return tf.tensordot(a, b, [rows, rows])


@translates
def reduce_any(x: Tensor, axes: Ints | None, keepdims: bool) -> Tensor:
    return tf.reduce_any(tf.cast(x, tf.bool), axes, keepdims)


@translates
def reduce_all(x: Tensor, axes: Ints | None, keepdims: bool) -> Tensor:
    return tf.reduce_all(tf.cast(x, tf.bool), axes, keepdims)


OPS["cumsum"] = summing(tf.cumsum)


@translates
@summing
def cumprod(x: Tensor, axis: int) -> Tensor:
    """TensorFlow's gradient divides by x, so with a zero the products double their reach."""
    if tf.reduce_all(x != 0):
        return tf.math.cumprod(x, axis)
    y = OPS.moved(x, range(x.ndim)[axis], 0)
    for reach in (2**bit for bit in range((len(y) - 1).bit_length())):
        y = tf.concat([y[:reach], y[reach:] * y[:-reach]], 0)
    return OPS.moved(y, 0, axis)


for _name in ("reduce_max", "reduce_min"):
    OPS[f"two_stage_{_name}"] = partial(
        lambda name, x, axes, keepdims, **_: OPS[name](x, axes=axes, keepdims=keepdims), _name
    )
