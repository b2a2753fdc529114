"""The steps of an eager program: writes in place, and gradients that accumulate."""

from conformance.backends.pytorch._table import OPS, Namespace

_autograd = Namespace("autograd")

OPS.update(
    copy_in_place=lambda x, value: x.copy_(value),
    add_in_place=lambda x, value: x.add_(value),
    multiply_in_place=lambda x, value: x.mul_(value),
    track=lambda x: x.detach().clone().requires_grad_(),
    retain_grad=lambda x: x.retain_grad(),
    backward=lambda y, dy: y.backward(dy, retain_graph=True),
    accumulated=lambda x: x.grad.clone(),
    gradient_of=lambda y, dy, x: _autograd.grad([y], [x], [dy], True, True)[0],
)
