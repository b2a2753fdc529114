"""The functions that stand directly under `flow`, and are methods of tensors."""

from collections.abc import Callable, Sequence
from typing import Any

from refflow.core import dtypes
from refflow.core.dtypes import Scalar
from refflow.core.op import Op
from refflow.core.value import Value
from refflow.eager.sizes import as_shape
from refflow.eager.tensors import Tensor, method
from refflow.ops import activations, arithmetic, elementary, linalg, reductions, shaping


def _unary(op: Op[Value], *names: str) -> Callable[[Tensor], Tensor]:
    return method(*names)(lambda input: Tensor(op(input.value)))


def _binary(op: Op[Value], name: str, operator: str) -> Callable[..., Tensor]:
    def function(input: Tensor | Scalar, other: Tensor | Scalar) -> Tensor:
        if isinstance(input, Tensor) and isinstance(other, Tensor):
            dtype = dtypes.promote(input.dtype, other.dtype)
            return Tensor(op(*(shaping.as_dtype(x.value, dtype) for x in (input, other))))
        return Tensor(op(*(x.value if isinstance(x, Tensor) else x for x in (input, other))))

    method(f"__r{operator}__")(lambda self, other: function(other, self))
    return method(name, f"__{operator}__")(function)


def _reduction(op: Op[Value], name: str) -> Callable[..., Tensor]:
    def function(
        input: Tensor, dim: int | Sequence[int] | None = None, keepdim: bool = False
    ) -> Tensor:
        axes = None if dim is None else as_shape([dim])
        return Tensor(op(input.value, axes=axes, keepdims=keepdim))

    return method(name)(function)


neg = _unary(arithmetic.negative, "neg", "__neg__")
exp = _unary(elementary.exp, "exp")
log = _unary(elementary.log, "log")
tanh = _unary(elementary.tanh, "tanh")
relu = _unary(activations.relu, "relu")
add = _binary(arithmetic.add, "add", "add")
sub = _binary(arithmetic.subtract, "sub", "sub")
mul = _binary(arithmetic.multiply, "mul", "mul")
div = _binary(arithmetic.divide, "div", "truediv")
matmul = _binary(linalg.matmul, "matmul", "matmul")
sum = _reduction(reductions.reduce_sum, "sum")
mean = _reduction(reductions.reduce_mean, "mean")


@method("reshape")
def reshape(input: Tensor, *shape: Any) -> Tensor:
    return Tensor(shaping.reshape(input.value, shape=as_shape(shape)))


@method("permute")
def permute(input: Tensor, *dims: Any) -> Tensor:
    return Tensor(shaping.transpose(input.value, perm=as_shape(dims)))
