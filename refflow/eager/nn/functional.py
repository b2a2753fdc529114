"""`flow.nn.functional`."""

from refflow.eager.pointwise import relu as relu
from refflow.eager.pointwise import tanh as tanh
from refflow.eager.tensors import Tensor
from refflow.ops import losses, reductions, shaping
from refflow.ops import softmax as softmaxes


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    y = input.value @ shaping.swap_axes(weight.value, 0, 1)
    return Tensor(y if bias is None else y + bias.value)


def softmax(input: Tensor, dim: int = -1) -> Tensor:
    return Tensor(softmaxes.softmax(input.value, axis=dim))


def cross_entropy(input: Tensor, target: Tensor) -> Tensor:
    logits = shaping.move_axis(input.value, 1, -1)
    return Tensor(reductions.reduce_mean(losses.sparse_softmax_cross_entropy(logits, target.value)))
