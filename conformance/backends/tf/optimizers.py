"""Optimizer updates through TensorFlow's training kernels, and what is done to gradients."""

from typing import Any

import tensorflow as tf

from conformance.backends.tables import offered
from conformance.backends.tf._table import Tensor, translates

Tensors = tuple[Tensor, ...]


def _apply(kernel: Any, state: dict[str, Tensor], decay: float = 0.0, **arguments: Any) -> Tensors:
    """Runs a kernel on variables that start as `state`, and returns their new values."""
    dtype, rate = state["var"].dtype, arguments.get("lr", arguments.get("alpha"))
    wide = tf.float64 if dtype == tf.float64 else tf.float32
    variables = {name: tf.Variable(tf.cast(x, wide)) for name, x in state.items()}
    variables["var"].assign_sub(tf.cast(rate, wide) * decay * variables["var"])
    numbers = {
        name: x if isinstance(x, bool) else tf.cast(tf.convert_to_tensor(x, dtype_hint=wide), wide)
        for name, x in arguments.items()
    }
    kernel(**{name: variable.handle for name, variable in variables.items()}, **numbers)
    return tuple(tf.cast(variable, dtype) for variable in variables.values())


@translates
def sgd_update(weight: Tensor, gradient: Tensor, rate: Tensor, weight_decay: float) -> Tensor:
    kernel = tf.raw_ops.ResourceApplyGradientDescent
    return _apply(kernel, {"var": weight}, weight_decay, alpha=rate, delta=gradient)[0]


@translates
def momentum_update(
    weight: Tensor,
    gradient: Tensor,
    velocity: Tensor,
    rate: Tensor,
    beta: float,
    dampening: float,
    nesterov: bool,
    maximize: bool,
    weight_decay: float,
) -> Tensors:
    if nesterov and dampening:
        raise NotImplementedError("its kernel does not dampen Nesterov's step")
    return _apply(
        tf.raw_ops.ResourceApplyMomentum,
        {"var": weight, "accum": velocity},
        -weight_decay if maximize else weight_decay,
        lr=-rate if maximize else rate,
        grad=gradient * (1 - dampening),
        momentum=beta,
        use_nesterov=nesterov,
    )


@translates
def heavy_ball_update(
    weight: Tensor,
    gradient: Tensor,
    velocity: Tensor,
    rate: Tensor,
    beta: float,
    weight_decay: float,
) -> Tensors:
    kernel, state = tf.raw_ops.ResourceApplyKerasMomentum, {"var": weight, "accum": velocity}
    return _apply(kernel, state, weight_decay, lr=rate, grad=gradient, momentum=beta)


def _adam(
    kernel: Any, names: str, *operands: Tensor, weight_decay: float, epsilon: float, **betas: float
) -> Tensors:
    """TensorFlow adds epsilon before the bias correction, so it is scaled to match.

    It takes each correction as one less a power, which would cancel, so they go into the rate.
    """
    weight, gradient, *moments, rate, correction1, correction2 = operands
    correction1, correction2 = (tf.cast(x, tf.float64) for x in (correction1, correction2))
    gain = tf.sqrt(correction2) / correction1
    return _apply(
        kernel,
        dict(zip(names.split(), (weight, *moments), strict=True)),
        weight_decay / float(gain),
        lr=tf.cast(rate, tf.float64) * gain,
        grad=gradient,
        beta1_power=0.0,
        beta2_power=0.0,
        epsilon=epsilon * tf.sqrt(correction2),
        **betas,
    )


@translates
def adam_update(*operands: Tensor, **attrs: float) -> Tensors:
    return _adam(tf.raw_ops.ResourceApplyAdam, "var m v", *operands, **attrs)


@translates
def amsgrad_update(*operands: Tensor, **attrs: float) -> Tensors:
    return _adam(tf.raw_ops.ResourceApplyAdamWithAmsgrad, "var m v vhat", *operands, **attrs)


def _rmsprop(
    kernel: Any,
    state: dict[str, Tensor],
    gradient: Tensor,
    rate: Tensor,
    decay: float,
    epsilon: float,
) -> Tensors:
    state = state | {"mom": tf.zeros_like(gradient)}
    return _apply(kernel, state, lr=rate, grad=gradient, rho=decay, momentum=0.0, epsilon=epsilon)[
        :-1
    ]


@translates
def rmsprop_update(
    weight: Tensor, gradient: Tensor, mean_square: Tensor, rate: Tensor, **attrs: float
) -> Tensors:
    state = {"var": weight, "ms": mean_square}
    return _rmsprop(tf.raw_ops.ResourceApplyRMSProp, state, gradient, rate, **attrs)


@translates
def centered_rmsprop_update(
    weight: Tensor,
    gradient: Tensor,
    mean_square: Tensor,
    mean: Tensor,
    rate: Tensor,
    **attrs: float,
) -> Tensors:
    state = {"var": weight, "ms": mean_square, "mg": mean}
    return _rmsprop(tf.raw_ops.ResourceApplyCenteredRMSProp, state, gradient, rate, **attrs)


@translates
def adagrad_update(
    weight: Tensor,
    gradient: Tensor,
    sum_square: Tensor,
    rate: Tensor,
    epsilon: float,
    weight_decay: float,
) -> Tensors:
    kernel, state = tf.raw_ops.ResourceApplyAdagradV2, {"var": weight, "accum": sum_square}
    return _apply(kernel, state, weight_decay, lr=rate, grad=gradient, epsilon=epsilon)


@translates
def adadelta_update(
    weight: Tensor,
    gradient: Tensor,
    mean_square: Tensor,
    mean_square_step: Tensor,
    rate: Tensor,
    **attrs: float,
) -> Tensors:
    state = {"var": weight, "accum": mean_square, "accum_update": mean_square_step}
    return _apply(tf.raw_ops.ResourceApplyAdadelta, state, lr=rate, grad=gradient, **attrs)


def _widened(tensors: Tensors) -> list[Tensor]:
    return [x if x.dtype == tf.float64 else tf.cast(x, tf.float32) for x in tensors]


@translates
def square_sum(*tensors: Tensor) -> Tensor:
    return 2 * tf.add_n([tf.nn.l2_loss(x) for x in _widened(tensors)])


@translates
def global_norm(*tensors: Tensor, order: float) -> Tensor:
    offered(order > 0, "its norms have a positive order")
    if order == 2:
        return tf.linalg.global_norm(_widened(tensors))
    return tf.norm(tf.concat([tf.reshape(x, [-1]) for x in _widened(tensors)], 0), order)


@translates
def clip_by_global_norm(*gradients: Tensor, limit: float, order: float, epsilon: float) -> Tensors:
    norm = global_norm(*gradients, order=order)
    clipped, _ = tf.clip_by_global_norm(
        _widened(gradients), tf.constant(limit, norm.dtype), norm + epsilon
    )
    return (*(tf.cast(x, gradients[0].dtype) for x in clipped), norm)
