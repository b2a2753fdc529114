"""The table from refflow's op names to TensorFlow calls."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import tensorflow as tf

Tensor = Any
Ints = list[int]
Function = TypeVar("Function", bound=Callable[..., Any])

OPS: dict[str, Callable[..., Any]] = {}


def translates(function: Function) -> Function:
    """Enters a function under its own name."""
    OPS[function.__name__.rstrip("_")] = function
    return function


def through(wider: dict[Any, Any], function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Runs an op in a wider dtype, where TensorFlow has no fit CPU kernel for the given one."""

    @functools.wraps(function)
    def call(*operands: Tensor, **attrs: Any) -> Tensor:
        dtype = operands[0].dtype
        if dtype not in wider:
            return function(*operands, **attrs)
        widened = [tf.cast(x, wider[dtype]) if x.dtype == dtype else x for x in operands]
        result = function(*widened, **attrs)
        return tf.nest.map_structure(
            lambda y: tf.cast(y, dtype) if y.dtype == wider[dtype] else y, result
        )

    return call


BOOL_AS_INT = {tf.bool: tf.int32}
NARROW_AS_INT32 = dict.fromkeys((tf.bool, tf.uint8, tf.int8), tf.int32)

# On a CPU, TensorFlow adds half precision in half precision, where OneFlow calls for float32. An
# op that sums, or whose gradient does, is cast around as a port to TensorFlow would have to.
summing = functools.partial(through, {tf.float16: tf.float32, tf.bfloat16: tf.float32})
broadcast_to = summing(lambda x, shape: tf.broadcast_to(x, tf.constant(shape, tf.int32)))


def broadcasting(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Keeps an elementwise op in its own dtype, and widens only the sum in its gradient."""

    def call(*operands: Tensor, **attrs: Any) -> Tensor:
        shape = functools.reduce(tf.broadcast_static_shape, (x.shape for x in operands)).as_list()
        is_half = [x.dtype in (tf.float16, tf.bfloat16) for x in operands]
        pairs = zip(operands, is_half, strict=True)
        return function(
            *(broadcast_to(x, shape=shape) if half else x for x, half in pairs), **attrs
        )

    return call
