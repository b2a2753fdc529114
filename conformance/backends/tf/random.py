"""refflow's random streams, in TensorFlow's integer ops."""

import math

import numpy as np
import tensorflow as tf

from conformance.backends.tf._table import OPS, Tensor, translates

_SIGNIFICAND_BITS = {tf.float16: 11, tf.bfloat16: 8, tf.float32: 24, tf.float64: 53}


@translates
def random_bits(position: Tensor, key: Tensor, count: int) -> Tensor:
    def mixed(z: Tensor, shift: int) -> Tensor:
        return tf.bitwise.bitwise_xor(z, tf.bitwise.right_shift(z, shift))

    z = tf.bitcast(position + 1, tf.uint64) * np.uint64(0x9E3779B97F4A7C15)
    z = mixed(z + tf.bitcast(key, tf.uint64), 30) * np.uint64(0xBF58476D1CE4E5B9)
    z = mixed(mixed(z, 27) * np.uint64(0x94D049BB133111EB), 31)
    return tf.bitcast(tf.bitwise.right_shift(z, 64 - count), tf.int64)


def _unit(position: Tensor, key: Tensor, dtype: tf.DType) -> Tensor:
    count = _SIGNIFICAND_BITS[dtype]
    return tf.cast(random_bits(position, key, count), dtype) * 2.0**-count


@translates
def random_uniform(like: Tensor, key: Tensor, low: float, high: float) -> Tensor:
    return _unit(OPS["flat_positions"](like), key, like.dtype) * (high - low) + low


@translates
def random_normal(like: Tensor, key: Tensor, mean: float, std: float) -> Tensor:
    position = 2 * OPS["flat_positions"](like)
    radius = tf.sqrt(-2 * tf.math.log1p(-_unit(position, key, tf.float64)))
    values = radius * tf.cos(2 * math.pi * _unit(position + 1, key, tf.float64))
    return tf.cast(values * std + mean, like.dtype)
