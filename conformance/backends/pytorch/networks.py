"""Activations, softmax, its loss and optimizer updates."""

from conformance.backends.pytorch._table import (
    OPS,
    F,
    Tensor,
    torch,
    translates,
)

OPS.update(
    relu=torch.relu,
    softmax=lambda x, axis: torch.softmax(x, axis),
    log_softmax=lambda x, axis: torch.log_softmax(x, axis),
    sgd_update=lambda weight, gradient, rate: weight - rate * gradient,
)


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
