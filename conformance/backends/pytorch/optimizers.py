"""Optimizer updates, as one step of the framework's own optimizer from a given state."""

import math
from typing import Any

from conformance.backends.pytorch._table import (
    OPS,
    Namespace,
    Tensor,
    is_half,
    nn,
    summing,
    torch,
    translates,
)

Tensors = tuple[Tensor, ...]

optim, utils = Namespace("optim"), Namespace("nn", "utils")

_ONEFLOW_NAMES = {
    "momentum_buffer": "momentum_buf",
    "square_avg": "square_avgs",
    "acc_delta": "acc_deltas",
}


def _parameter(weight: Tensor, gradient: Tensor) -> Tensor:
    parameter = nn.Parameter(weight.clone())
    parameter.grad = gradient.clone()
    return parameter


def _stepped(
    kind: str,
    weight: Tensor,
    gradient: Tensor,
    state: dict[str, Tensor],
    rate: Tensor,
    steps_taken: int = 1,
    **options: Any,
) -> Tensors:
    parameter = _parameter(weight, gradient)
    optimizer = getattr(optim, kind)([parameter], lr=rate.item(), **options)
    state = {name: x.clone() for name, x in state.items()}
    if Namespace.framework == "torch":
        optimizer.state[parameter] = state | {"step": torch.tensor(float(steps_taken))}
    else:
        renamed = {_ONEFLOW_NAMES.get(name, name): x for name, x in state.items()}
        optimizer._state.update({parameter: state | renamed, "step": steps_taken})
    optimizer.step()
    return (parameter.detach(), *state.values())


def _decayed(weight: Tensor, rate: Tensor, weight_decay: float) -> Tensor:
    """Most optimizers here have only the kind of decay that joins the gradient."""
    return weight - rate * weight_decay * weight


@translates
@summing
def sgd_update(weight: Tensor, gradient: Tensor, rate: Tensor, weight_decay: float) -> Tensor:
    return _stepped("SGD", _decayed(weight, rate, weight_decay), gradient, {}, rate)[0]


@translates
@summing
def momentum_update(
    weight: Tensor,
    gradient: Tensor,
    velocity: Tensor,
    rate: Tensor,
    beta: float,
    weight_decay: float,
    **options: Any,
) -> Tensors:
    # To maximize, PyTorch negates the gradient before it enters the velocity, and OneFlow after.
    sign = -1 if options["maximize"] and Namespace.framework == "torch" else 1
    weight, state = _decayed(weight, rate, weight_decay), {"momentum_buffer": sign * velocity}
    weight, velocity = _stepped("SGD", weight, gradient, state, rate, momentum=beta, **options)
    return weight, sign * velocity


def _adam(
    kind: str, *operands: Tensor, beta1: float, beta2: float, epsilon: float, **options: Any
) -> Tensors:
    """The optimizers count steps, so the count is read back from the bias correction."""
    weight, gradient, *moments, rate, correction, _ = operands
    step = 10**6 if correction.item() == 1 else round(math.log(1 - correction.item(), beta1))
    state = dict(zip(("exp_avg", "exp_avg_sq", "max_exp_avg_sq"), moments, strict=False))
    return _stepped(
        kind, weight, gradient, state, rate, step - 1, betas=(beta1, beta2), eps=epsilon, **options
    )


@translates
@summing
def adam_update(*operands: Tensor, **attrs: Any) -> Tensors:
    return _adam("AdamW", *operands, **attrs)


@translates
@summing
def amsgrad_update(*operands: Tensor, **attrs: Any) -> Tensors:
    return _adam("AdamW", *operands, amsgrad=True, **attrs)


@translates
@summing
def lamb_update(*operands: Tensor, **attrs: Any) -> Tensors:
    return _adam("LAMB", *operands, **attrs)


def _rmsprop(
    weight: Tensor, gradient: Tensor, *rest: Tensor, decay: float, epsilon: float
) -> Tensors:
    if Namespace.framework == "torch":
        raise NotImplementedError("it adds epsilon outside the root")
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


OPS.update(rmsprop_update=summing(_rmsprop), centered_rmsprop_update=summing(_rmsprop))


@translates
@summing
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
@summing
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
    parameters = [_parameter(x, x) for x in gradients]
    norm = utils.clip_grad_norm_(parameters, limit, order)
    return (*(parameter.grad for parameter in parameters), norm)
