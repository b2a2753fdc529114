"""Activations, normalisations, convolution, losses and optimizer updates."""

from conformance.backends.pytorch._table import (
    OPS,
    F,
    Ints,
    Tensor,
    moved,
    summing,
    torch,
    translates,
)

OPS.update(
    relu=torch.relu,
    softmax=lambda x, axis: torch.softmax(x, axis),
    log_softmax=lambda x, axis: torch.log_softmax(x, axis),
    bias_add=lambda x, bias, axis: moved(moved(x, axis, -1) + bias, -1, axis),
    sgd_update=lambda weight, gradient, rate: weight - rate * gradient,
)


@translates
@summing
def layer_norm(
    x: Tensor, gamma: Tensor = None, beta: Tensor = None, *, begin_axis: int, epsilon: float
) -> Tensor:
    shape = tuple(x.shape[begin_axis:])
    if beta is not None and tuple(gamma.shape) == tuple(beta.shape) == shape:
        return F.layer_norm(x, shape, gamma, beta, epsilon)
    y = F.layer_norm(x, shape, eps=epsilon)
    y = y if gamma is None else y * gamma
    return y if beta is None else y + beta


@translates
@summing
def conv2d(
    x: Tensor,
    weight: Tensor,
    strides: Ints,
    pads: list[Ints],
    dilations: Ints,
    groups: int,
    channels_last: bool,
) -> Tensor:
    if channels_last:
        x, weight = moved(x, -1, 1), moved(weight, -1, 1)
    padding = [before for before, _ in pads]
    if any(before != after for before, after in pads):
        x, padding = F.pad(x, [size for pad in reversed(pads) for size in pad]), [0] * len(pads)
    y = F.conv2d(x, weight, None, strides, padding, dilations, groups)
    return moved(y, 1, -1) if channels_last else y


@translates
def sparse_softmax_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    rows = logits.reshape(-1, logits.shape[-1])
    return F.cross_entropy(rows, labels.reshape(-1).long(), reduction="none").reshape(labels.shape)


@translates
def momentum_update(
    weight: Tensor, gradient: Tensor, velocity: Tensor, rate: Tensor, beta: float
) -> tuple[Tensor, Tensor]:
    velocity = beta * velocity + gradient
    return weight - rate * velocity, velocity
