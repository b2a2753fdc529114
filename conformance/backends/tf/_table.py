"""The table from refflow's op names to TensorFlow calls."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from conformance.backends.tables import BOOL_AS_INT as BOOL_AS_INT
from conformance.backends.tables import Ints as Ints
from conformance.backends.tables import Table
from conformance.backends.tables import Tensor as Tensor

OPS = Table(
    lambda values, dtype: tf.constant(np.asarray(values).astype(dtype)), lambda x: x.dtype.name
)
translates, through, summing, chained = OPS.enter, OPS.through, OPS.summing, OPS.chained

NARROW_AS_INT32 = dict.fromkeys(("bool", "uint8", "int8"), "int32")

broadcast_to = summing(lambda x, shape: tf.broadcast_to(x, tf.constant(shape, tf.int32)))


def number_like(number: float, x: Tensor) -> Tensor:
    """`tf.cast` would take a Python number through float32."""
    return OPS.constant(number, x.dtype.name)


def broadcasting(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Keeps an elementwise op in its own dtype, and widens only the sum in its gradient."""

    def call(*operands: Tensor, **attrs: Any) -> Tensor:
        shape = functools.reduce(tf.broadcast_static_shape, (x.shape for x in operands)).as_list()
        is_half = [OPS.is_on_cpu and x.dtype in (tf.float16, tf.bfloat16) for x in operands]
        pairs = zip(operands, is_half, strict=True)
        return function(
            *(broadcast_to(x, shape=shape) if half else x for x, half in pairs), **attrs
        )

    return call
