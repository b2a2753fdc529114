"""`flow.math`."""

from collections.abc import Callable, Sequence

from refflow.core.dtypes import Scalar, int8
from refflow.core.op import Op
from refflow.core.value import Value
from refflow.lazy.blob import Blob, call
from refflow.ops import activations, arithmetic, elementary, logic, reductions, shaping


def _unary(op: Op[Value]) -> Callable[..., Blob]:
    def function(x: Blob, name: str | None = None) -> Blob:
        return call(op, x)

    return function


def _binary(op: Op[Value]) -> Callable[..., Blob]:
    def function(x: Blob | Scalar, y: Blob | Scalar, name: str | None = None) -> Blob:
        return call(op, x, y)

    return function


def _comparison(op: Op[Value]) -> Callable[..., Blob]:
    """The lazy API has no bool results: comparisons give int8."""

    def function(x: Blob, y: Blob, name: str | None = None) -> Blob:
        return call(shaping.cast, call(op, x, y), dtype=int8)

    return function


def _reduction(op: Op[Value]) -> Callable[..., Blob]:
    def function(
        input_tensor: Blob,
        axis: int | Sequence[int] | None = None,
        keepdims: bool = False,
        name: str | None = None,
    ) -> Blob:
        axes = None if axis is None else (axis,) if isinstance(axis, int) else tuple(axis)
        result = call(op, input_tensor, axes=axes, keepdims=keepdims)
        # The lazy API has no 0-d blobs.
        return result if result.shape else call(shaping.reshape, result, shape=(1,))

    return function


negative = _unary(arithmetic.negative)
square = _unary(arithmetic.square)
exp = _unary(elementary.exp)
log = _unary(elementary.log)
sqrt = _unary(elementary.sqrt)
rsqrt = _unary(elementary.rsqrt)
sin = _unary(elementary.sin)
cos = _unary(elementary.cos)
tanh = _unary(elementary.tanh)
relu = _unary(activations.relu)

add = _binary(arithmetic.add)
subtract = _binary(arithmetic.subtract)
multiply = _binary(arithmetic.multiply)
divide = _binary(arithmetic.divide)
maximum = _binary(arithmetic.maximum)
minimum = _binary(arithmetic.minimum)

equal = _comparison(logic.equal)
not_equal = _comparison(logic.not_equal)
greater = _comparison(logic.greater)
greater_equal = _comparison(logic.greater_equal)
less = _comparison(logic.less)
less_equal = _comparison(logic.less_equal)

reduce_sum = _reduction(reductions.reduce_sum)
reduce_mean = _reduction(reductions.reduce_mean)
reduce_max = _reduction(reductions.reduce_max)
reduce_min = _reduction(reductions.reduce_min)
