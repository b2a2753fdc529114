"""Optimizer updates. Each returns the new weight, then its new state in the order of its inputs.

Numbers that change between steps are operands, and the other settings are attributes.
`weight_decay` is the decoupled kind: it also takes rate * weight_decay * weight from the weight.
Penalties that join the gradient come first, from `regularized_gradient`.
"""

from functools import partial
from typing import Any

from refflow.core.axes import EACH
from refflow.core.cases import Case, Cases, Draw, Extent, given, signed, uniform
from refflow.core.dtypes import float32, int64
from refflow.core.errors import require
from refflow.core.op import composite
from refflow.core.traits import FLOAT32, Family, Gradient
from refflow.core.value import Value, literal
from refflow.ops.elementwise._declare import elementwise_composite, positive
from refflow.ops.elementwise.arithmetic import maximum, square
from refflow.ops.elementwise.derived import lerp
from refflow.ops.elementwise.elementary import sqrt
from refflow.ops.elementwise.powers import power
from refflow.ops.logic import equal, where
from refflow.ops.reductions.vector_norms import vector_norm
from refflow.ops.shape.shaping import as_dtype

_FAMILY = Family("optimizers", FLOAT32)

Two = tuple[Value, Value]
Three = tuple[Value, Value, Value]
Four = tuple[Value, Value, Value, Value]
_TWO, _THREE, _FOUR = (EACH + ", ..." * states for states in (1, 2, 3))


def _check_shapes(weight: Value, *others: Value) -> None:
    fits = all(other.shape == weight.shape for other in others)
    require(fits, "the gradient and the state must have the shape of the weight")


def _decayed(weight: Value, rate: Value, weight_decay: float) -> Value:
    return weight - (rate * weight_decay) * weight if weight_decay else weight


@elementwise_composite(uniform, uniform, family=_FAMILY, linear_in=["average latest"], specials=())
def moving_average(average: Value, latest: Value, *, decay: float = 0.9) -> Value:
    """decay * average + (1 - decay) * latest."""
    return decay * average + (1 - decay) * latest


@moving_average.variant
def moving_average_variant(average: Value, latest: Value, *, decay: float) -> Value:
    return lerp(average, latest, 1 - literal(decay, average.dtype))


def _case(name: str, n: Extent, states: str, *numbers: float, **attrs: Any) -> Case:
    """`states` has a sign for each state: + for one that is positive, and ± for any other."""
    draws: list[Draw] = [uniform(n(5), n(3)), signed(n(5), n(3))]
    draws += [(positive if state == "+" else uniform)(n(5), n(3)) for state in states]
    return Case(name, *draws, *numbers, **attrs).values_only()


@composite(family=_FAMILY, widens=True, is_pointwise=True)
def sgd_update(
    weight: Value, gradient: Gradient, rate: Value, *, weight_decay: float = 0.0
) -> Value:
    """weight - rate * gradient."""
    _check_shapes(weight, gradient)
    return _decayed(weight, rate, weight_decay) - rate * gradient


@sgd_update.variant
def sgd_update_variant(
    weight: Value, gradient: Value, rate: Value, *, weight_decay: float
) -> Value:
    return weight - rate * (gradient + weight_decay * weight if weight_decay else gradient)


sgd_update.shards_by_axes()


@sgd_update.cases
def sgd_update_cases(n: Extent) -> Cases:
    yield _case("matrix", n, "", 0.1)
    yield _case("decay", n, "", 0.25, weight_decay=0.5)
    yield Case("other-shape", uniform(2, 3), uniform(3, 2), 0.1).refused()


@composite(family=_FAMILY, axes=_TWO, widens=True, is_pointwise=True)
def momentum_update(
    weight: Value,
    gradient: Gradient,
    velocity: Value,
    rate: Value,
    *,
    beta: float,
    dampening: float = 0.0,
    nesterov: bool = False,
    maximize: bool = False,
    weight_decay: float = 0.0,
) -> Two:
    """velocity = beta * velocity + (1 - dampening) * gradient, and weight - rate * velocity.

    Nesterov's step is gradient + beta * velocity. To `maximize`, the step is added.
    """
    _check_shapes(weight, gradient, velocity)
    velocity = beta * velocity + ((1 - dampening) * gradient if dampening else gradient)
    step = rate * (gradient + beta * velocity if nesterov else velocity)
    weight = _decayed(weight, rate, weight_decay)
    return weight + step if maximize else weight - step, velocity


momentum_update.shards_by_axes()


@momentum_update.cases
def momentum_update_cases(n: Extent) -> Cases:
    yield _case("matrix", n, "±", 0.1, beta=0.9)
    yield _case("dampened-decay", n, "±", 0.25, beta=0.9, dampening=0.25, weight_decay=0.5)
    yield _case("nesterov", n, "±", 0.25, beta=0.9, nesterov=True)
    yield _case("maximize", n, "±", 0.25, beta=0.9, maximize=True)


@composite(family=_FAMILY, axes=_TWO, widens=True, is_pointwise=True)
def heavy_ball_update(
    weight: Value,
    gradient: Gradient,
    velocity: Value,
    rate: Value,
    *,
    beta: float,
    weight_decay: float = 0.0,
) -> Two:
    """velocity = beta * velocity - rate * gradient, and weight + velocity: the lazy API's momentum.

    It differs from `momentum_update` in the state that it keeps, and whenever the rate changes.
    """
    _check_shapes(weight, gradient, velocity)
    velocity = beta * velocity - rate * gradient
    return _decayed(weight, rate, weight_decay) + velocity, velocity


heavy_ball_update.shards_by_axes()


@heavy_ball_update.cases
def heavy_ball_update_cases(n: Extent) -> Cases:
    yield _case("matrix", n, "±", 0.1, beta=0.9)
    yield _case("decay", n, "±", 0.25, beta=0.9, weight_decay=0.5)


def _adam_step(mean: Value, mean_square: Value, correction2: Value, epsilon: float) -> Value:
    return mean / (sqrt(mean_square) / sqrt(correction2) + epsilon)


@composite(family=_FAMILY, axes=_THREE, widens=True, is_pointwise=True)
def adam_update(
    weight: Value,
    gradient: Gradient,
    mean: Value,
    mean_square: Value,
    rate: Value,
    correction1: Value,
    correction2: Value,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    weight_decay: float = 0.0,
) -> Three:
    """weight - rate * (mean / correction1) / (sqrt(mean_square / correction2) + epsilon).

    The two averages first take in the gradient and its square. At step t, counted from 1, a
    correction is 1 - beta^t, or 1 for none. With `weight_decay`, this is AdamW.
    """
    _check_shapes(weight, gradient, mean, mean_square)
    mean = moving_average(mean, gradient, decay=beta1)
    mean_square = moving_average(mean_square, square(gradient), decay=beta2)
    step = (rate / correction1) * _adam_step(mean, mean_square, correction2, epsilon)
    return _decayed(weight, rate, weight_decay) - step, mean, mean_square


adam_update.shards_by_axes()


@composite(family=_FAMILY, axes=_FOUR, widens=True, is_pointwise=True)
def amsgrad_update(
    weight: Value,
    gradient: Gradient,
    mean: Value,
    mean_square: Value,
    largest_square: Value,
    rate: Value,
    correction1: Value,
    correction2: Value,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    weight_decay: float = 0.0,
) -> Four:
    """`adam_update`, dividing by the largest mean square so far."""
    _check_shapes(weight, gradient, mean, mean_square, largest_square)
    mean = moving_average(mean, gradient, decay=beta1)
    mean_square = moving_average(mean_square, square(gradient), decay=beta2)
    largest_square = maximum(largest_square, mean_square)
    step = (rate / correction1) * _adam_step(mean, largest_square, correction2, epsilon)
    return _decayed(weight, rate, weight_decay) - step, mean, mean_square, largest_square


amsgrad_update.shards_by_axes()


@composite(family=_FAMILY, axes=_THREE, widens=True, is_pointwise=True)
def lazy_adam_update(
    weight: Value,
    gradient: Gradient,
    mean: Value,
    mean_square: Value,
    rate: Value,
    correction1: Value,
    correction2: Value,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
) -> Three:
    """`adam_update` for the elements whose gradient is not zero. The others keep all they have."""
    new = adam_update(
        weight, gradient, mean, mean_square, rate, correction1, correction2,
        beta1=beta1, beta2=beta2, epsilon=epsilon,
    )  # fmt: skip
    is_idle = equal(gradient, 0)
    return (
        where(is_idle, weight, new[0]),
        where(is_idle, mean, new[1]),
        where(is_idle, mean_square, new[2]),
    )


lazy_adam_update.shards_by_axes()


@composite(family=_FAMILY, axes="[...] -> ...", widens=True)
def lamb_update(
    weight: Value,
    gradient: Gradient,
    mean: Value,
    mean_square: Value,
    rate: Value,
    correction1: Value,
    correction2: Value,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-6,
    weight_decay: float = 0.0,
) -> Three:
    """`adam_update` with the rate multiplied by |weight| / |Adam's step|, unless either is zero.

    The norms are those of the whole tensors, however they are split. As in OneFlow, and unlike
    in the paper, the weight decay is no part of the step whose norm is taken.
    """
    _check_shapes(weight, gradient, mean, mean_square)
    mean = moving_average(mean, gradient, decay=beta1)
    mean_square = moving_average(mean_square, square(gradient), decay=beta2)
    step = _adam_step(mean, mean_square, correction2, epsilon) / correction1
    size, length = vector_norm(weight), vector_norm(step)
    rate = rate * where((size > 0) & (length > 0), size / length, 1)
    return _decayed(weight, rate, weight_decay) - rate * step, mean, mean_square


@adam_update.at_step
@amsgrad_update.at_step
@lazy_adam_update.at_step
@lamb_update.at_step
def adam_corrections(step: int, *, beta1: float, beta2: float, **_: Any) -> tuple[float, float]:
    return 1 - beta1**step, 1 - beta2**step


@composite(family=_FAMILY, axes=EACH, dtypes=[int64])
def adam_bias_correction(steps_taken: Value, *, beta: float) -> Value:
    """1 - beta^(steps_taken + 1) in float32, from a count that is kept on the device."""
    return 1 - power(beta, as_dtype(steps_taken + 1, float32))


@adam_bias_correction.cases
def adam_bias_correction_cases(n: Extent) -> Cases:
    yield Case("steps", given([0, 1, 999, 10**6]), beta=0.999)


# The rate and the corrections at the third step, with betas of 1/2 and 3/4.
_THIRD_STEP = 0.25, 1 - 0.5**3, 1 - 0.75**3
_COARSE = {"beta1": 0.5, "beta2": 0.75, "epsilon": 0.25}


def _adam_cases(states: str, n: Extent) -> Cases:
    yield _case("uncorrected", n, states, 0.1, 1.0, 1.0)
    yield _case("third-step-decay", n, states, *_THIRD_STEP, **_COARSE, weight_decay=0.5)


adam_update.cases(partial(_adam_cases, "±+"))
amsgrad_update.cases(partial(_adam_cases, "±++"))
lamb_update.cases(partial(_adam_cases, "±+"))


@lamb_update.cases
def lamb_update_cases(n: Extent) -> Cases:
    states = signed(4), uniform(4), positive(4)
    yield Case("zero-weight", given([0] * 4), *states, *_THIRD_STEP, **_COARSE).values_only()


@lazy_adam_update.cases
def lazy_adam_update_cases(n: Extent) -> Cases:
    yield _case("none-idle", n, "±+", *_THIRD_STEP, **_COARSE)
    tensors = uniform(3, 2), given([[1, -2], [0, 0], [0, 0.5]]), uniform(3, 2), positive(3, 2)
    yield Case("some-idle", *tensors, *_THIRD_STEP, **_COARSE).values_only()


@composite(family=_FAMILY, axes="[...] -> ...", widens=True)
def lars_update(
    weight: Value,
    gradient: Gradient,
    velocity: Value,
    rate: Value,
    *,
    beta: float = 0.9,
    epsilon: float = 1e-9,
    coefficient: float = 1e-4,
    weight_decay: float = 0.0,
) -> Two:
    """`heavy_ball_update` with the rate multiplied by a trust ratio, unless a norm is zero.

    The ratio is coefficient * |weight| / (epsilon + |gradient| + weight_decay * |weight|).
    """
    size, length = vector_norm(weight), vector_norm(gradient)
    trust = coefficient * size / (epsilon + length + weight_decay * size)
    rate = rate * where((size > 0) & (length > 0), trust, 1)
    return heavy_ball_update(weight, gradient, velocity, rate, beta=beta, weight_decay=weight_decay)


@lars_update.cases
def lars_update_cases(n: Extent) -> Cases:
    yield _case("matrix", n, "±", 0.5, coefficient=0.25)
    yield _case("decay", n, "±", 0.5, coefficient=0.75, epsilon=0.5, weight_decay=0.5)
    yield Case("zero-weight", given([0] * 4), signed(4), uniform(4), 0.5).values_only()


@composite(family=_FAMILY, axes=_TWO, widens=True, is_pointwise=True)
def rmsprop_update(
    weight: Value,
    gradient: Gradient,
    mean_square: Value,
    rate: Value,
    *,
    decay: float = 0.99,
    epsilon: float = 1e-8,
) -> Two:
    """weight - rate * gradient / sqrt(mean_square + epsilon), once the average takes in gradient^2.

    Epsilon is under the root, as in OneFlow and TensorFlow, and unlike in PyTorch.
    """
    _check_shapes(weight, gradient, mean_square)
    mean_square = moving_average(mean_square, square(gradient), decay=decay)
    return weight - rate * gradient / sqrt(mean_square + epsilon), mean_square


rmsprop_update.shards_by_axes()


@composite(family=_FAMILY, axes=_THREE, widens=True, is_pointwise=True)
def centered_rmsprop_update(
    weight: Value,
    gradient: Gradient,
    mean_square: Value,
    mean: Value,
    rate: Value,
    *,
    decay: float = 0.99,
    epsilon: float = 1e-8,
) -> Three:
    """`rmsprop_update` with the variance, mean_square - mean^2, under the root."""
    _check_shapes(weight, gradient, mean_square, mean)
    mean_square = moving_average(mean_square, square(gradient), decay=decay)
    mean = moving_average(mean, gradient, decay=decay)
    step = rate * gradient / sqrt(mean_square - square(mean) + epsilon)
    return weight - step, mean_square, mean


centered_rmsprop_update.shards_by_axes()


@rmsprop_update.cases
def rmsprop_update_cases(n: Extent) -> Cases:
    yield _case("matrix", n, "+", 0.1)
    yield _case("large-epsilon", n, "+", 0.25, decay=0.75, epsilon=0.5)


@centered_rmsprop_update.cases
def centered_rmsprop_update_cases(n: Extent) -> Cases:
    x, mean_square = uniform(n(5), n(3)), uniform(n(5), n(3), low=5, high=8)
    yield Case("matrix", x, x, mean_square, x, 0.25, decay=0.75, epsilon=0.5).values_only()


@composite(family=_FAMILY, axes=_TWO, widens=True, is_pointwise=True)
def adagrad_update(
    weight: Value,
    gradient: Gradient,
    sum_square: Value,
    rate: Value,
    *,
    epsilon: float = 1e-10,
    weight_decay: float = 0.0,
) -> Two:
    """weight - rate * gradient / (sqrt(sum_square) + epsilon), once the sum takes in gradient^2.

    A rate that decays with the step is the caller's to compute.
    """
    _check_shapes(weight, gradient, sum_square)
    sum_square = sum_square + square(gradient)
    step = rate * gradient / (sqrt(sum_square) + epsilon)
    return _decayed(weight, rate, weight_decay) - step, sum_square


adagrad_update.shards_by_axes()


@adagrad_update.cases
def adagrad_update_cases(n: Extent) -> Cases:
    yield _case("matrix", n, "+", 0.1)
    yield _case("large-epsilon-decay", n, "+", 0.25, epsilon=0.5, weight_decay=0.5)


@composite(family=_FAMILY, axes=_THREE, widens=True, is_pointwise=True)
def adadelta_update(
    weight: Value,
    gradient: Gradient,
    mean_square: Value,
    mean_square_step: Value,
    rate: Value,
    *,
    rho: float = 0.9,
    epsilon: float = 1e-6,
) -> Three:
    """weight - rate * gradient * sqrt(mean_square_step + epsilon) / sqrt(mean_square + epsilon).

    The mean square takes in gradient^2 before the step, and the other average its square after.
    """
    _check_shapes(weight, gradient, mean_square, mean_square_step)
    mean_square = moving_average(mean_square, square(gradient), decay=rho)
    step = gradient * sqrt(mean_square_step + epsilon) / sqrt(mean_square + epsilon)
    return (
        weight - rate * step,
        mean_square,
        moving_average(mean_square_step, square(step), decay=rho),
    )


adadelta_update.shards_by_axes()


@adadelta_update.cases
def adadelta_update_cases(n: Extent) -> Cases:
    yield _case("matrix", n, "++", 1.0)
    yield _case("large-epsilon", n, "++", 0.25, rho=0.75, epsilon=0.5)
