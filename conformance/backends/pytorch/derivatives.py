"""Ops that are the gradients of others, from the framework's backward kernels or its autograd."""

from collections.abc import Callable

from conformance.backends.pytorch._table import (
    F,
    Ints,
    Namespace,
    Tensor,
    chained,
    summing,
    torch,
    translates,
)

aten, autograd = Namespace("ops", "aten"), Namespace("autograd")


def _slope(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """The slope of an elementwise function at x. It can be differentiated in turn."""
    x = x if x.requires_grad else x.detach().requires_grad_()
    y = function(x)
    return autograd.grad([y], [x], [torch.ones_like(y)], True, True)[0]


@translates
@summing
def gelu_grad(x: Tensor, dy: Tensor) -> Tensor:
    return aten.gelu_backward(*torch.broadcast_tensors(dy, x))


@translates
@summing
def softmax_grad(y: Tensor, dy: Tensor, axis: int) -> Tensor:
    return aten._softmax_backward_data(dy, y, axis, y.dtype)


@translates
@summing
def max_pool_gradient(dy: Tensor, index: Tensor, extents: Ints) -> Tensor:
    if len(extents) != 2:
        raise NotImplementedError("only planes are translated")
    image = torch.zeros([*dy.shape[:2], *extents], dtype=dy.dtype)
    return aten.adaptive_max_pool2d_backward(dy, image, index)


@translates
@chained
def regularized_gradient(
    weight: Tensor, gradient: Tensor, scale: Tensor = 1, *, l1: float, l2: float
) -> Tensor:
    """As the optimizers add their weight decay. The square of a weight would overflow first."""
    sparse = torch.add(scale * gradient.to(weight.dtype), _slope(torch.abs, weight), alpha=l1)
    return torch.add(sparse, weight, alpha=l2)


@translates
@chained
def sigmoid_residual(logits: Tensor, target: Tensor) -> Tensor:
    logits, target = torch.broadcast_tensors(logits, target)
    return _slope(lambda x: -target * F.logsigmoid(x) - (1 - target) * F.logsigmoid(-x), logits)
