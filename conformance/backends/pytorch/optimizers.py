"""Updates, as one step of the framework's own optimizer from a given state, and their helpers."""

import math
from typing import Any

from conformance.backends.pytorch._table import (
    OPS,
    Namespace,
    Tensor,
    chained,
    is_half,
    nn,
    summing,
    torch,
    translates,
)
from conformance.backends.tables import offered

Tensors = tuple[Tensor, ...]

optim, utils = Namespace("optim"), Namespace("nn", "utils")

_ONEFLOW_NAMES = {
    "momentum_buffer": "momentum_buf",
    "square_avg": "square_avgs",
    "acc_delta": "acc_deltas",
}


def _parameter(weight: Tensor, gradient: Tensor) -> Tensor:
    """A trace would take a `Parameter` for a constant, and only OneFlow needs one."""
    parameter = weight.detach().clone()
    parameter = parameter if Namespace.framework == "torch" else nn.Parameter(parameter)
    parameter.grad = gradient.clone()
    return parameter


def _stepped(
    kind: str,
    weight: Tensor,
    gradient: Tensor,
    state: dict[str, Tensor],
    rate: Tensor | float,
    steps_taken: int = 1,
    **options: Any,
) -> Tensors:
    parameter = _parameter(weight, gradient)
    rate = rate if isinstance(rate, float) else rate.item()
    optimizer = getattr(optim, kind)([parameter], lr=rate, **options)
    state = {name: x.clone() for name, x in state.items()}
    if Namespace.framework == "torch":
        step = steps_taken if gradient.is_sparse else torch.tensor(float(steps_taken))
        optimizer.state[parameter] = state | {"step": step}
    else:
        renamed = {_ONEFLOW_NAMES.get(name, name): x for name, x in state.items()}
        optimizer._state.update({parameter: state | renamed, "step": steps_taken})
    optimizer.step()
    return (parameter.detach(), *state.values())


def _decayed(weight: Tensor, rate: Tensor, weight_decay: float) -> Tensor:
    """Most optimizers here have only the kind of decay that joins the gradient."""
    return weight - rate * weight_decay * weight


@translates
@chained
def sgd_update(weight: Tensor, gradient: Tensor, rate: Tensor, weight_decay: float) -> Tensor:
    return _stepped("SGD", _decayed(weight, rate, weight_decay), gradient, {}, rate)[0]


@translates
@chained
def momentum_update(
    weight: Tensor,
    gradient: Tensor,
    velocity: Tensor,
    rate: Tensor,
    beta: float,
    weight_decay: float,
    **options: Any,
) -> Tensors:
    if options["nesterov"] and options["dampening"]:
        raise NotImplementedError("its optimizer does not dampen Nesterov's step")
    # To maximize, PyTorch negates the gradient before it enters the velocity, and OneFlow after.
    sign = -1 if options["maximize"] and Namespace.framework == "torch" else 1
    weight, state = _decayed(weight, rate, weight_decay), {"momentum_buffer": sign * velocity}
    weight, velocity = _stepped("SGD", weight, gradient, state, rate, momentum=beta, **options)
    return weight, sign * velocity


def adam_step(first: float, second: float, beta1: float, beta2: float) -> tuple[int, float, float]:
    """The optimizers count steps. This is the step that is nearest to two bias corrections.

    With it go the factors on the rate and on epsilon that make up the difference.
    """
    step = max(round(math.log(1 - first, beta1)), 1) if 0 < first < 1 and beta1 else 10**6
    on_epsilon = math.sqrt(second / (1 - beta2**step))
    return step, on_epsilon * (1 - beta1**step) / first, on_epsilon


def _adam(
    kind: str, *operands: Tensor, beta1: float, beta2: float, epsilon: float, **options: Any
) -> Tensors:
    weight, gradient, *moments, rate, first, second = operands
    step, on_rate, on_epsilon = adam_step(first.item(), second.item(), beta1, beta2)
    if kind == "SparseAdam":  # it adds epsilon before the bias correction
        on_epsilon = math.sqrt(second.item())
    if kind == "AdamW":
        options["weight_decay"] /= on_rate
    rate = rate.item() * (1 if kind == "LAMB" else on_rate)  # LAMB scales its step to the weight
    state = dict(zip(("exp_avg", "exp_avg_sq", "max_exp_avg_sq"), moments, strict=False))
    options |= {"betas": (beta1, beta2), "eps": epsilon * on_epsilon}
    return _stepped(kind, weight, gradient, state, rate, step - 1, **options)


@translates
@chained
def adam_update(*operands: Tensor, **attrs: Any) -> Tensors:
    return _adam("AdamW", *operands, **attrs)


@translates
@chained
def amsgrad_update(*operands: Tensor, **attrs: Any) -> Tensors:
    return _adam("AdamW", *operands, amsgrad=True, **attrs)


@translates
@chained
def lazy_adam_update(weight: Tensor, gradient: Tensor, *rest: Tensor, **attrs: Any) -> Tensors:
    return _adam("SparseAdam", weight, gradient.to_sparse(), *rest, **attrs)


def _rmsprop(
    weight: Tensor, gradient: Tensor, *rest: Tensor, decay: float, epsilon: float
) -> Tensors:
    state = dict(zip(("square_avg", "grad_avg"), rest[:-1], strict=False))
    return _stepped(
        "RMSprop",
        weight,
        gradient,
        state,
        rest[-1],
        alpha=decay,
        eps=epsilon,
        centered=len(state) == 2,
    )


if Namespace.framework == "oneflow":  # PyTorch has no LAMB, and adds epsilon outside the root
    OPS.update(
        lamb_update=chained(lambda *operands, **attrs: _adam("LAMB", *operands, **attrs)),
        rmsprop_update=chained(_rmsprop),
        centered_rmsprop_update=chained(_rmsprop),
    )


@translates
@chained
def adagrad_update(
    weight: Tensor,
    gradient: Tensor,
    sum_square: Tensor,
    rate: Tensor,
    epsilon: float,
    weight_decay: float,
) -> Tensors:
    weight = _decayed(weight, rate, weight_decay)
    return _stepped("Adagrad", weight, gradient, {"sum": sum_square}, rate, eps=epsilon)


@translates
@chained
def adadelta_update(
    weight: Tensor,
    gradient: Tensor,
    mean_square: Tensor,
    mean_square_step: Tensor,
    rate: Tensor,
    rho: float,
    epsilon: float,
) -> Tensors:
    state = {"square_avg": mean_square, "acc_delta": mean_square_step}
    return _stepped("Adadelta", weight, gradient, state, rate, rho=rho, eps=epsilon)


@translates
def clip_by_global_norm(*gradients: Tensor, limit: float, order: float, epsilon: float) -> Tensors:
    if epsilon != 1e-6 or is_half(gradients[0]):
        raise NotImplementedError("its epsilon is 1e-6, and its norm has the gradients' dtype")
    offered(order, "with an order of zero it counts tensors, and not elements")
    parameters = [_parameter(x, x) for x in gradients]
    norm = utils.clip_grad_norm_(parameters, limit, order)
    return (*(parameter.grad for parameter in parameters), norm)


@translates
@chained
def moving_average(average: Tensor, latest: Tensor, decay: float) -> Tensor:
    """The average that `AveragedModel` keeps, without the wrapper that stops its gradient."""
    update = Namespace("optim", "swa_utils").get_ema_avg_fn(decay)
    return update.__wrapped__(average, latest, None)


@translates
def count_not_finite(*tensors: Tensor) -> Tensor:
    return torch.stack([torch.logical_not(torch.isfinite(x)).sum() for x in tensors]).sum()


@translates
def dynamic_loss_scale_schedule(
    scale: Tensor, good_steps: Tensor, not_finite: Tensor, period: int, multiplier: float
) -> Tensors:
    """The kernel behind `GradScaler.update`."""
    if not multiplier <= scale.item() < 2.0**127:
        raise NotImplementedError("it has no floor, and stays where a step would overflow")
    new, steps = scale.float().clone(), good_steps.int()
    torch._amp_update_scale_(new, steps, not_finite.float(), multiplier, 1 / multiplier, period)
    return new.to(scale.dtype), steps.long()


@translates
@summing
def shortened_rows(table: Tensor, index: Tensor, limit: float, order: float) -> Tensor:
    offered(table.ndim == 2, "its table is a matrix")
    return torch.embedding_renorm_(table.clone(), index, limit, order)
