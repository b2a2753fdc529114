"""Normalisations, the bias and classifiers."""

from typing import Any

from conformance.backends.pytorch._table import (
    OPS,
    F,
    Namespace,
    Tensor,
    chained,
    moved,
    summing,
    torch,
    translates,
)
from conformance.backends.tables import offered


@translates
@summing
def bias_add(x: Tensor, bias: Tensor, axis: int) -> Tensor:
    return moved(moved(x, axis, -1) + bias, -1, axis)


def _over(parameter: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The kernels do not broadcast a scale or a shift."""
    fits = parameter is None or tuple(parameter.shape) == shape
    return parameter if fits else parameter.expand(shape)


@translates
@summing
def layer_norm(
    x: Tensor, gamma: Tensor = None, beta: Tensor = None, *, begin_axis: int, epsilon: float
) -> Tensor:
    shape = tuple(x.shape[begin_axis:])
    if Namespace.framework == "oneflow" and beta is None and gamma is not None:
        return F.layer_norm(x, shape, eps=epsilon) * gamma  # it takes both or neither
    return F.layer_norm(x, shape, _over(gamma, shape), _over(beta, shape), epsilon)


@translates
@summing
def rms_norm(x: Tensor, gamma: Tensor = None, *, begin_axis: int, epsilon: float) -> Tensor:
    shape = tuple(x.shape[begin_axis:])
    return F.rms_norm(x, shape, _over(gamma, shape), epsilon)


@translates
@summing
def group_norm(
    x: Tensor, gamma: Tensor = None, beta: Tensor = None, *, groups: int, epsilon: float
) -> Tensor:
    offered(x.numel() != groups, "it needs more than one value in a group")
    return F.group_norm(x, groups, gamma, beta, epsilon)


@translates
@summing
def instance_norm(
    x: Tensor, gamma: Tensor = None, beta: Tensor = None, *, epsilon: float
) -> Tensor:
    offered(set(x.shape[2:]) != {1}, "it needs more than one value in a plane")
    return F.instance_norm(x, weight=gamma, bias=beta, eps=epsilon)


@translates
@summing
def batch_norm(
    x: Tensor, mean: Tensor, variance: Tensor, *affine: Tensor, axis: int, epsilon: float
) -> Tensor:
    if mean.requires_grad:
        raise NotImplementedError("it does not differentiate the statistics")
    if x.ndim == 1:
        return F.batch_norm(x[None], mean, variance, *affine, eps=epsilon)[0]
    return moved(F.batch_norm(moved(x, axis, 1), mean, variance, *affine, eps=epsilon), 1, axis)


@translates
@summing
def batch_norm_training(x: Tensor, *affine: Tensor, axis: int, epsilon: float) -> Any:
    """With a momentum of one, the moving statistics become those of this batch."""
    moving = [torch.zeros(x.shape[axis], dtype=x.dtype) for _ in range(2)]
    y = F.batch_norm(moved(x, axis, 1), *moving, *affine, training=True, momentum=1.0, eps=epsilon)
    return moved(y, 1, axis), *moving


@translates
@chained
def normalization_add_relu(x: Tensor, addend: Tensor, *affine: Tensor, **attrs: Any) -> Any:
    y, *statistics = batch_norm_training(x, *affine, **attrs)
    return torch.relu(y + addend), *statistics


@translates
@chained
def combined_margin_loss(x: Tensor, labels: Tensor, m1: float, m2: float, m3: float) -> Tensor:
    index = labels.long().unsqueeze(-1)
    angle = torch.acos(torch.gather(x, x.ndim - 1, index))
    return torch.scatter(x, x.ndim - 1, index, torch.cos(m1 * angle + m2) - m3)


OPS.update(
    sync_batch_norm=batch_norm_training,
    moving_statistic=summing(lambda old, new, momentum: torch.lerp(old, new, momentum)),
    mean_square=chained(lambda x, axes: torch.square(x).mean(axes, keepdim=True)),
    distributed_sparse_softmax_cross_entropy=lambda logits, labels: OPS[
        "sparse_softmax_cross_entropy"
    ](logits, labels),
)
