"""The parts of batch normalisation, recurrent cells, fused updates and loss scaling."""

from typing import Any

from conformance.backends.pytorch._table import (
    OPS,
    F,
    Namespace,
    Tensor,
    as_dtype,
    chained,
    is_half,
    linalg,
    moved,
    summing,
    torch,
    translates,
)
from conformance.backends.pytorch.optimizers import adam_step

Tensors = tuple[Tensor, ...]

aten = Namespace("ops", "aten")

OPS.update(
    gru_cell=summing(torch.gru_cell),
    lstm_cell=summing(lambda x, h, c, *weights: tuple(torch.lstm_cell(x, [h, c], *weights))),
    rnn_cell=summing(
        lambda *operands, nonlinearity: getattr(torch, f"rnn_{nonlinearity}_cell")(*operands)
    ),
    adam_bias_correction=lambda steps_taken, beta: 1 - torch.pow(beta, steps_taken + 1),
    cast_scale=lambda x, factor, scale: x.to(factor.dtype) * factor.reshape(()) * scale,
)


def _as_batch(x: Tensor, axis: int) -> Tensor:
    """One example, with the channels second."""
    return moved(x, axis, 0)[None]


@translates
@chained
def batch_norm_stats(x: Tensor, axis: int, epsilon: float) -> Tensors:
    """PyTorch's kernels of these names need a GPU, so other ops of its own stand in."""
    variance, mean = torch.var_mean(_as_batch(x, axis)[0, ..., None].flatten(1), 1, correction=0)
    return mean, torch.rsqrt(variance + epsilon)


@translates
def batch_norm_gather_stats(
    means: Tensor, invstds: Tensor, counts: Tensor, *moving: Tensor, momentum: float, epsilon: float
) -> Tensors:
    """It merges the ranks in pairs by Chan's formula, which the kernels on a GPU use."""
    counts = counts.reshape(len(means), 1).to(means.dtype).expand_as(means)
    within = torch.where(counts > 0, (invstds**-2 - epsilon) * counts, 0)
    parts = torch.stack([counts, means, within], 1)
    while len(parts) > 1:
        first, second = F.pad(parts, (0, 0, 0, 0, 0, len(parts) % 2)).chunk(2)
        (count, mean, squares), (more, other, theirs) = first.unbind(1), second.unbind(1)
        share, gap = more / (count + more).clamp(min=1), other - mean
        merged = count + more, mean + gap * share, squares + theirs + gap**2 * count * share
        parts = torch.stack(merged, 1)
    total, mean, squares = parts[0]
    latest = zip(moving, (mean, squares / (total - 1)), strict=False)
    return (
        mean,
        torch.rsqrt(squares / total + epsilon),
        *(torch.lerp(*pair, momentum) for pair in latest),
    )


@translates
@summing
def batch_norm_backward_reduce(
    dy: Tensor, x: Tensor, mean: Tensor, invstd: Tensor, axis: int
) -> Tensors:
    dy = dy.reshape_as(x)  # the kernel does not compare the shapes

    def of_gamma_and_beta(scale: Tensor) -> Any:
        operands = _as_batch(dy, axis), _as_batch(x, axis), torch.ones_like(mean), None, None
        wanted = [False, True, True]
        return aten.native_batch_norm_backward(*operands, mean, scale, True, 0.0, wanted)[1:]

    return *reversed(of_gamma_and_beta(torch.ones_like(invstd))), *of_gamma_and_beta(invstd)


@translates
@chained
def batch_norm_elemt(
    x: Tensor, mean: Tensor, invstd: Tensor, gamma: Tensor, beta: Tensor, axis: int
) -> Tensor:
    halves = torch.full_like(mean, 0.5)  # with an epsilon of 0.5, the variance has no effect
    y = F.batch_norm(_as_batch(x, axis), mean, halves, invstd * gamma, beta, eps=0.5)
    return moved(y[0], 0, axis)


def _lists(tensors: Tensors, count: int) -> list[list[Tensor]]:
    """Copies that lie alike in memory, since the kernels write into them as flat buffers."""
    places = torch.arange(len(tensors)).reshape(count, -1).tolist()
    return [[tensors[at].contiguous().clone() for at in row] for row in places]


def _prepared(tensors: Tensors, count: int, scale: float, l1: float, l2: float) -> Any:
    weights, gradients, *states = _lists(tensors, count)
    gradients = [dx.to(x.dtype) for x, dx in zip(weights, gradients, strict=True)]
    torch._foreach_mul_(gradients, scale)
    torch._foreach_add_(gradients, torch._foreach_sign(weights), alpha=l1)
    torch._foreach_add_(gradients, weights, alpha=l2)
    return weights, gradients, *states


def _copies(weights: list[Tensor], dtype: str | None) -> list[Tensor]:
    return [x.to(as_dtype(dtype)) for x in weights] if dtype else []


@translates
@chained
def multi_tensor_sgd_update(
    *tensors: Tensor, rate: float, weight_decay: float, copies_as: str | None, **terms: float
) -> Tensors:
    weights, gradients = _prepared(tensors, 2, **terms)
    plain = {"momentum": 0.0, "dampening": 0.0, "nesterov": False, "maximize": False}
    torch._fused_sgd_(
        weights, gradients, [], lr=rate, weight_decay=weight_decay, is_first_step=False, **plain
    )
    return *weights, *_copies(weights, copies_as)


@translates
@chained
def multi_tensor_momentum_update(
    *tensors: Tensor,
    rate: float,
    beta: float,
    dampening: float,
    nesterov: bool,
    maximize: bool,
    copies_as: str | None,
    **terms: float,
) -> Tensors:
    """Its own `maximize` would negate the velocity too."""
    weights, gradients, velocities = _prepared(tensors, 3, **terms)
    options = {"momentum": beta, "dampening": dampening, "nesterov": nesterov, "maximize": False}
    options |= {"lr": -rate if maximize else rate, "weight_decay": 0.0, "is_first_step": False}
    torch._fused_sgd_(weights, gradients, velocities, **options)
    return *weights, *velocities, *_copies(weights, copies_as)


@translates
@chained
def multi_tensor_adam_update(
    *tensors: Tensor,
    rate: float,
    corrections: list[float],
    beta1: float,
    beta2: float,
    epsilon: float,
    weight_decay: float,
    copies_as: str | None,
    **terms: float,
) -> Tensors:
    weights, gradients, means, squares = _prepared(tensors, 4, **terms)
    step, on_rate, on_epsilon = adam_step(corrections[0], corrections[1], beta1, beta2)
    steps = [torch.tensor(float(step))] * len(weights)
    options = {
        "lr": rate * on_rate,
        "beta1": beta1,
        "beta2": beta2,
        "weight_decay": weight_decay / on_rate,
        "eps": epsilon * on_epsilon,
    }
    torch._fused_adamw_(
        weights, gradients, means, squares, [], steps, amsgrad=False, maximize=False, **options
    )
    return *weights, *means, *squares, *_copies(weights, copies_as)


@translates
@summing
def multi_tensor_moving_average(*tensors: Tensor, decay: float) -> Tensors:
    return tuple(torch._foreach_lerp(*_lists(tensors, 2), 1 - decay))


@translates
def power_sum(*tensors: Tensor, order: float) -> Tensor:
    joined = torch.cat([x.reshape(-1) for x in tensors])
    sizes = (joined.float() if is_half(joined) else joined).abs()
    return sizes.pow(order).sum() if order else linalg.vector_norm(sizes, 0)


@translates
def unscale_gradients(factor: Tensor, *gradients: Tensor) -> Tensors:
    """The kernel behind `GradScaler.unscale_`."""
    (unscaled,), found = _lists(gradients, 1), torch.zeros([1], dtype=torch.float32)
    torch._amp_foreach_non_finite_check_and_unscale_(unscaled, found, factor.float())
    return *unscaled, found.reshape(()) > 0
