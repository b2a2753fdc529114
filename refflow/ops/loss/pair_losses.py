"""Losses that compare tensors element by element, or row by row."""

from functools import partial
from typing import Any

import numpy as np

from refflow.core.cases import Case, Cases, Extent, fractions, given, signed, uniform
from refflow.core.dtypes import float32, float64
from refflow.core.errors import require
from refflow.core.op import composite
from refflow.core.traits import FLOAT32, Family
from refflow.core.value import TensorType, Value
from refflow.ops._axes import (
    loss_axes,
)
from refflow.ops._checks import refuse_where
from refflow.ops._shapes import broadcast_shapes
from refflow.ops.elementwise._declare import elementwise_composite, positive
from refflow.ops.elementwise.activations import sigmoid, softplus
from refflow.ops.elementwise.arithmetic import abs_, clip, minimum, square
from refflow.ops.elementwise.elementary import exp, log, log1p, xlogy
from refflow.ops.logic import where
from refflow.ops.loss.class_losses import reduced
from refflow.ops.reductions import reduce_sum
from refflow.ops.reductions.vector_norms import pairwise_distance

_FAMILY = Family("pair_losses", FLOAT32)

_probability = partial(uniform, low=0.0625, high=0.9375)

# The sigmoids of these logits stay clear of these targets, so that no gradient is nearly zero.
_of_logits = elementwise_composite(
    partial(signed, low=1.25, high=4),
    partial(uniform, low=0.375, high=0.625),
    family=_FAMILY,
    specials=(),
)


def _element_axes(*inputs: TensorType, reduction: str, **_: Any) -> str:
    return loss_axes("...", "...", reduction)


@composite(family=_FAMILY, axes=_element_axes, widens=True)
def l1_loss(x: Value, target: Value, *, reduction: str = "mean") -> Value:
    """|x - target|."""
    return reduced(abs_(x - target), reduction)


@composite(family=_FAMILY, axes=_element_axes, widens=True)
def mse_loss(x: Value, target: Value, *, reduction: str = "mean") -> Value:
    """(x - target)^2."""
    return reduced(square(x - target), reduction)


@composite(family=_FAMILY, axes=_element_axes, widens=True)
def smooth_l1_loss(x: Value, target: Value, *, beta: float = 1.0, reduction: str = "mean") -> Value:
    """With d = |x - target|: d^2 / (2 beta) below beta, and d - beta / 2 from there on."""
    require(beta >= 0, "beta must not be negative")
    if not beta:
        return l1_loss(x, target, reduction=reduction)
    difference = x - target
    near = clip(difference, low=-beta, high=beta)
    return reduced(near * (difference - 0.5 * near) / beta, reduction)


@l1_loss.cases
@mse_loss.cases
@smooth_l1_loss.cases
def distance_loss_cases(n: Extent) -> Cases:
    # The differences stay clear of the kinks at 0 and 1.
    x, target = signed(n(5), n(3), low=1.5, high=3), uniform(n(5), n(3), low=-0.25, high=0.25)
    for reduction in ("none", "sum", "mean"):
        yield Case(reduction, x, target, reduction=reduction)
    yield Case("equal", given([1, 2]), given([1, 0])).at_kink()
    yield Case("unknown-reduction", x, target, reduction="median").refused()


@smooth_l1_loss.cases
def smooth_l1_loss_cases(n: Extent) -> Cases:
    x, target = given([-3, -1, 0.25, 1.5, 4]), given([0.5, 0, 0, 0.25, 1])
    yield Case("beta", x, target, beta=2.0, reduction="none")
    yield Case("zero-beta", x, target, beta=0.0)


@elementwise_composite(_probability, _probability, family=_FAMILY, specials=())
def bernoulli_surprise(probability: Value, target: Value) -> Value:
    """-target * log(p) - (1 - target) * log(1 - p), with each logarithm held above -100.

    The gradient holds p and 1 - p above 1e-12 instead, so that it stays of use at 0 and 1.
    """
    log_yes, log_no = _logarithms(probability)
    return (target - 1) * log_no - target * log_yes


def _logarithms(probability: Value) -> tuple[Value, Value]:
    return clip(log(probability), low=-100), clip(log1p(-probability), low=-100)


@bernoulli_surprise.vjp("probability")
def bernoulli_surprise_probability_gradient(dy: Value, probability: Value, target: Value) -> Value:
    floor = max(1e-12, float(dy.dtype.limits.smallest_normal))
    yes, no = clip(probability, low=floor), clip(1 - probability, low=floor)
    return dy * ((1 - target) / no - target / yes)


@bernoulli_surprise.vjp("target")
def bernoulli_surprise_target_gradient(dy: Value, probability: Value) -> Value:
    log_yes, log_no = _logarithms(probability)
    return dy * (log_no - log_yes)


@composite(family=_FAMILY, axes=_element_axes, widens=True)
def binary_cross_entropy(
    probability: Value, target: Value, weight: Value | None = None, *, reduction: str = "mean"
) -> Value:
    """weight * `bernoulli_surprise`. A probability outside [0, 1] is an error."""
    require(probability.shape == target.shape, "the target must have the shape of the input")
    refuse_where((probability < 0) | (probability > 1), "a probability lies outside [0, 1]")
    losses = bernoulli_surprise(probability, target)
    return _weighted(losses, weight, reduction)


def _weighted(losses: Value, weight: Value | None, reduction: str) -> Value:
    return reduced(losses if weight is None else losses * weight, reduction)


@binary_cross_entropy.cases
def binary_cross_entropy_cases(n: Extent) -> Cases:
    x = _probability(n(5), n(3))
    yield Case("mean", x, x)
    yield Case("weighted", x, x, positive(n(3)), reduction="none")
    certain = given([0, 0, 1, 1]), given([0, 1, 0, 1])
    yield Case("certain", *certain, reduction="none").values_only()
    yield Case("above-one", given([0.5, 1.5]), given([0, 1])).refused()


@_of_logits
def sigmoid_cross_entropy(logits: Value, target: Value) -> Value:
    """target * softplus(-logits) + (1 - target) * softplus(logits)."""
    return target * softplus(-logits) + (1 - target) * softplus(logits)


@sigmoid_cross_entropy.variant
def sigmoid_cross_entropy_variant(logits: Value, target: Value) -> Value:
    """The usual form, with one logarithm. It cancels where a logit is very negative."""
    return (1 - target) * logits + softplus(-logits)


@sigmoid_cross_entropy.variant
def sigmoid_cross_entropy_mirrored_variant(logits: Value, target: Value) -> Value:
    """It cancels where a logit is very positive."""
    return softplus(logits) - target * logits


@_of_logits
def sigmoid_residual(logits: Value, target: Value) -> Value:
    """sigmoid(logits) - target, without its cancellation where both are near one."""
    return (1 - target) * sigmoid(logits) - target * sigmoid(-logits)


@sigmoid_residual.variant
def sigmoid_residual_variant(logits: Value, target: Value) -> Value:
    return sigmoid(logits) - target


@sigmoid_cross_entropy.vjp("logits")
def sigmoid_cross_entropy_logits_gradient(dy: Value, logits: Value, target: Value) -> Value:
    return dy * sigmoid_residual(logits, target)


@sigmoid_cross_entropy.vjp("target")
def sigmoid_cross_entropy_target_gradient(dy: Value, logits: Value) -> Value:
    return -dy * logits


@composite(family=_FAMILY, axes=_element_axes, widens=True)
def binary_cross_entropy_with_logits(
    logits: Value,
    target: Value,
    weight: Value | None = None,
    positive_weight: Value | None = None,
    *,
    reduction: str = "mean",
) -> Value:
    """weight * (positive_weight * target * softplus(-x) + (1 - target) * softplus(x)).

    For a positive weight alone, give a weight of 1.
    """
    require(logits.shape == target.shape, "the target must have the shape of the input")
    losses = sigmoid_cross_entropy(logits, target)
    if positive_weight is not None:
        losses = losses + (positive_weight - 1) * target * softplus(-logits)
    return _weighted(losses, weight, reduction)


@binary_cross_entropy_with_logits.variant
def binary_cross_entropy_with_logits_variant(
    logits: Value, target: Value, *weights: Value, reduction: str
) -> Value | None:
    """The definition as it stands."""
    if len(weights) < 2:
        return None
    losses = weights[1] * target * softplus(-logits) + (1 - target) * softplus(logits)
    return _weighted(losses, weights[0], reduction)


@binary_cross_entropy_with_logits.variant
def binary_cross_entropy_with_logits_mirrored_variant(
    logits: Value, target: Value, *weights: Value, reduction: str
) -> Value | None:
    """Its gradient has one sigmoid, and cancels where a logit is very positive."""
    if len(weights) < 2:
        return None
    gain = weights[1] * target
    return _weighted((gain + 1 - target) * softplus(logits) - gain * logits, weights[0], reduction)


@binary_cross_entropy.judged
@binary_cross_entropy_with_logits.judged
def has_weights_no_larger_than_the_input(x: TensorType, *others: TensorType, **_: Any) -> bool:
    return broadcast_shapes(x.shape, *(y.shape for y in others)) == x.shape


@binary_cross_entropy_with_logits.cases
def binary_cross_entropy_with_logits_cases(n: Extent) -> Cases:
    x, target = uniform(n(5), n(3)), _probability(n(5), n(3))
    yield Case("mean", x, target)
    yield Case("none", x, target, reduction="none")
    weights = positive(n(5), n(3)), positive(n(3))
    yield Case("weighted", x, target, *weights, reduction="none").values_only()
    large = given([-200.3, -200.3, 0, 200.3, 200.3]), given([0, 1, 1, 0, 1])
    yield Case("large-logits", *large, reduction="none").only(float32, float64)
    yield Case("other-shape", uniform(2, 3), uniform(3)).refused()


@composite(family=_FAMILY, axes=_element_axes, widens=True)
def kl_divergence(
    log_probs: Value, target: Value, *, log_target: bool = False, reduction: str = "mean"
) -> Value:
    """target * (log(target) - log_probs), and zero where the target is not positive.

    With `log_target`, the target's logarithm is given. `batchmean` divides the sum by the size
    of the first axis.
    """
    if log_target:
        losses = exp(target) * (target - log_probs)
    else:
        counts = ~(target <= 0)
        target = where(counts, target, 0)
        losses = xlogy(target, target) - target * where(counts, log_probs, 0)
    if reduction == "batchmean":
        return reduce_sum(losses) / (losses.shape[0] if losses.ndim else 1)
    return reduced(losses, reduction)


@kl_divergence.cases
def kl_divergence_cases(n: Extent) -> Cases:
    x, target = uniform(n(5), n(3), high=0), _probability(n(5), n(3))
    yield Case("none", x, target, reduction="none")
    yield Case("batchmean", x, target, reduction="batchmean").only(float32, float64)
    yield Case("log-target", x, x, log_target=True).tying("log_target").only(float32, float64)
    yield Case("zero-target", given([-1, -2]), given([0, 1]), reduction="none").values_only()


@composite(family=_FAMILY, axes=_element_axes, widens=True)
def margin_ranking_loss(
    a: Value, b: Value, target: Value, *, margin: float = 0.0, reduction: str = "mean"
) -> Value:
    """max(margin - target * (a - b), 0), where the target is 1 if a should be larger, or -1."""
    return reduced(clip(margin - target * (a - b), low=0), reduction)


@margin_ranking_loss.cases
def margin_ranking_loss_cases(n: Extent) -> Cases:
    operands = given([1, 2, -1, 0.5, 3]), given([2, 0.5, -1.25, 3, 1]), given([1, 1, 1, -1, -1])
    yield Case("mean", *operands)
    yield Case("margin", *operands, margin=0.5, reduction="none")
    scores, signs = uniform(n(7)), given(np.sign(fractions(n(7)) - 0.5))
    yield Case("drawn", scores, scores, signs, margin=0.25, reduction="sum")


def _row_axes(*inputs: TensorType, reduction: str, **_: Any) -> str:
    return loss_axes("... [width]", "...", reduction)


@composite(family=_FAMILY, axes=_row_axes, widens=True)
def triplet_margin_loss(
    anchor: Value,
    near: Value,
    far: Value,
    *,
    margin: float = 1.0,
    order: float = 2,
    epsilon: float = 1e-6,
    swap: bool = False,
    reduction: str = "mean",
) -> Value:
    """max(margin + d(anchor, near) - d(anchor, far), 0), where d is `pairwise_distance`.

    With `swap`, d(near, far) stands in for d(anchor, far) where it is smaller.
    """
    distance = partial(pairwise_distance, order=order, epsilon=epsilon)
    apart = distance(anchor, far)
    apart = minimum(apart, distance(near, far)) if swap else apart
    return reduced(clip(margin + distance(anchor, near) - apart, low=0), reduction)


@triplet_margin_loss.cases
def triplet_margin_loss_cases(n: Extent) -> Cases:
    anchor, near = given([[0, 1], [2, -1], [1, 1]]), given([[3, 4], [2.5, 0], [-1, 2]])
    far = given([[2, 3.5], [-4, 5], [1.5, 0]])
    yield Case("mean", anchor, near, far)
    yield Case("swap", anchor, near, far, margin=0.5, swap=True, reduction="none")
    yield Case("order-1", anchor, near, far, order=1, epsilon=0.25, reduction="sum")
    yield Case("drawn", *[uniform(n(5), n(4))] * 3, reduction="none")
