"""Losses over classes. A `reduction` covers the whole batch, however that is split."""

from typing import Any

import numpy as np

from refflow.core.cases import Case, Cases, Extent, fractions, given, indices, uniform
from refflow.core.dtypes import int32, int64
from refflow.core.errors import require
from refflow.core.op import composite
from refflow.core.sharding import Shard
from refflow.core.traits import FLOAT32, Family
from refflow.core.value import TensorType, Value
from refflow.ops._axes import (
    loss_axes,
)
from refflow.ops._shapes import replaced
from refflow.ops.elementwise._declare import positive
from refflow.ops.elementwise.arithmetic import clip
from refflow.ops.elementwise.elementary import log
from refflow.ops.index.indexing import gather, gather_along, localized
from refflow.ops.logic import not_equal, where
from refflow.ops.nn.softmax import log_softmax
from refflow.ops.reductions import reduce_mean, reduce_sum
from refflow.ops.shape.shaping import as_dtype, full, reshape, with_unit_axes

_FAMILY = Family("losses", FLOAT32)


def reduced(losses: Value, reduction: str) -> Value:
    require(reduction in ("none", "sum", "mean"), "the reduction must be none, sum or mean")
    if reduction == "none":
        return losses
    return reduce_sum(losses) if reduction == "sum" else reduce_mean(losses)


def _at_labels(x: Value, labels: Value, axis: int) -> Value:
    require(x.ndim and labels.shape == replaced(x.shape, axis), "it needs one label per example")
    return reshape(gather_along(x, with_unit_axes(labels, axis), axis=axis), shape=labels.shape)


def _class_axis(x: Value | TensorType) -> int:
    return 1 if x.ndim > 1 else 0


def _label_axes(log_probs: TensorType, *others: TensorType, **_: Any) -> str:
    return f"*batch classes@{_class_axis(log_probs)}, *batch, classes -> *batch, *batch"


@composite(family=_FAMILY, axes=_label_axes)
def label_losses(
    log_probs: Value, labels: Value, weight: Value | None = None, *, ignore_index: int = -100
) -> tuple[Value, Value]:
    """For each example, -weight[label] * log_probs[label] and weight[label], or zeros if ignored.

    The classes lie along axis 1, or along the only axis.
    """
    axis, counts = _class_axis(log_probs), not_equal(labels, ignore_index)
    labels = where(counts, labels, 0)
    picked = where(counts, -_at_labels(log_probs, labels, axis), 0)
    if weight is None:
        return picked, as_dtype(counts, picked.dtype)
    require(weight.shape == (log_probs.shape[axis],), "it needs one weight per class")
    weights = where(counts, gather(weight, labels), 0)
    return picked * weights, weights


label_losses.shards_by_axes()


@label_losses.on_shard
def label_losses_on_shard(
    shard: Shard, log_probs: Value, labels: Value, *weight: Value, ignore_index: int
) -> tuple[Value, Value]:
    window, axis = shard.inputs[0], _class_axis(log_probs)
    if not window.is_split(axis):
        return label_losses(log_probs, labels, *weight, ignore_index=ignore_index)
    counts = not_equal(labels, ignore_index)
    labels, is_held = localized(where(counts, labels, 0), window, axis)
    if not window.shape[axis]:
        zeros = full(labels.shape, 0, log_probs.dtype)
        return zeros, zeros
    return label_losses(log_probs, where(counts & is_held, labels, -1), *weight, ignore_index=-1)


@label_losses.cases
def label_losses_cases(n: Extent) -> Cases:
    operands = uniform(n(7), 3, n(2)), indices(n(7), n(2), below=3), positive(3)
    yield Case("weighted", *operands, ignore_index=1).values_only()


def _over_weights(losses: Value, weights: Value, reduction: str) -> Value:
    if reduction == "mean":
        return reduce_sum(losses) / reduce_sum(weights)
    return reduced(losses, reduction)


def _class_loss_axes(
    x: TensorType, target: TensorType, *weight: TensorType, reduction: str, **_: Any
) -> str:
    scores = f"*batch [classes]@{_class_axis(x)}"
    wanted = scores if target.dtype.is_floating_point else "*batch"
    return loss_axes(f"{scores}, {wanted}, classes", "*batch", reduction)


@composite(family=_FAMILY, axes=_class_loss_axes, widens=True)
def nll_loss(
    log_probs: Value,
    labels: Value,
    weight: Value | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Value:
    """`label_losses`, reduced. The mean divides by the total weight, and is NaN if that is zero."""
    losses, weights = label_losses(log_probs, labels, weight, ignore_index=ignore_index)
    return _over_weights(losses, weights, reduction)


@composite(family=_FAMILY, axes=_class_loss_axes, widens=True)
def cross_entropy(
    logits: Value,
    target: Value,
    weight: Value | None = None,
    *,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
) -> Value:
    """`nll_loss` of the log-softmax, with a share `label_smoothing` spread over all the classes.

    A floating-point target holds each class's probability. Nothing is then ignored, and the mean
    divides by the number of examples.
    """
    require(0 <= label_smoothing <= 1, "label_smoothing must lie between 0 and 1")
    axis = _class_axis(logits)
    log_probs = log_softmax(logits, axis=axis)
    share = label_smoothing / max(logits.shape[axis], 1)

    def over_classes(terms: Value) -> Value:
        if weight is not None:
            require(weight.shape == (logits.shape[axis],), "it needs one weight per class")
            terms = terms * reshape(weight, shape=weight.shape + (1,) * (logits.ndim - axis - 1))
        return -reduce_sum(terms, axes=(axis,))

    if target.dtype.is_floating_point:
        require(target.shape == logits.shape, "probabilities must have the shape of the logits")
        target = target * (1 - label_smoothing) + share if label_smoothing else target
        return reduced(over_classes(log_probs * target), reduction)
    losses, weights = label_losses(log_probs, target, weight, ignore_index=ignore_index)
    if label_smoothing:
        spread = where(not_equal(target, ignore_index), over_classes(log_probs), 0)
        losses = losses * (1 - label_smoothing) + spread * share
    return _over_weights(losses, weights, reduction)


_SOME_IGNORED = given([1, 1, 1, 0, 2, 1, 3], int64)


@nll_loss.cases
@cross_entropy.cases
def nll_loss_and_cross_entropy_cases(n: Extent) -> Cases:
    x, labels = uniform(n(5), n(4)), indices(n(5), below=n(4))
    yield Case("mean", x, labels)
    yield Case("weighted-sum", x, labels, positive(n(4)), reduction="sum")
    image, pixels = uniform(n(2), n(4), n(3)), indices(n(2), n(3), below=n(4))
    yield Case("image", image, pixels, reduction="none")
    yield Case("one-example", uniform(n(4)), indices(below=n(4)))
    yield Case("ignored", uniform(7, 4), _SOME_IGNORED, ignore_index=1)
    yield Case("ignored-weighted", uniform(7, 4), _SOME_IGNORED, positive(4), ignore_index=1)
    yield Case("ignored-negative", uniform(3, 2), given([0, -100, 1], int64), reduction="none")
    yield Case("all-ignored", uniform(2, 3), given([1, 1], int64), ignore_index=1).values_only()
    yield Case("label-past-the-end", uniform(2, 3), given([0, 3], int64)).refused()
    yield Case("negative-label", uniform(2, 3), given([0, -1], int64)).refused()


@cross_entropy.cases
def cross_entropy_cases(n: Extent) -> Cases:
    x, labels = uniform(n(5), n(4)), indices(n(5), below=n(4))
    yield Case("smoothed", x, labels, label_smoothing=0.25, reduction="none")
    ignored = uniform(7, 4), _SOME_IGNORED, positive(4)
    yield Case("smoothed-ignored-weighted", *ignored, ignore_index=1, label_smoothing=0.25)
    probabilities = uniform(n(5), n(4), low=0, high=0.5)
    soft = Case("probabilities", x, probabilities, positive(n(4)), label_smoothing=0.25)
    yield soft.tying("ignore_index")
    yield Case("large-logits", given([[500, -500], [300, 298]]), given([1, 0], int64)).at_kink()


@composite(family=_FAMILY, axes="*rows [classes] -> *rows", widens=True)
def softmax_cross_entropy(logits: Value, probabilities: Value) -> Value:
    """-sum(probabilities * log_softmax(logits)), with the classes along the last axis."""
    require(logits.shape == probabilities.shape, "the shapes differ")
    return -reduce_sum(probabilities * log_softmax(logits), axes=(-1,))


@softmax_cross_entropy.cases
def softmax_cross_entropy_cases(n: Extent) -> Cases:
    probabilities = given([[0.25, 0.5, 0.25], [0, 1, 0], [0.125, 0, 0.875]])
    yield Case("rows", uniform(3, 3), probabilities)
    mixed = np.zeros((n(4), n(5)))
    for share, places in zip((0.25, 0.75), (fractions(2, n(4)) * n(5)).astype(int), strict=True):
        mixed[np.arange(n(4)), places] += share
    yield Case("mixed-labels", uniform(n(4), n(5)), given(mixed))
    yield Case("large-logits", uniform(3, 3, low=-200, high=200), probabilities).values_only()


@composite(family=_FAMILY, axes="*rows [classes], *rows -> *rows", widens=True)
def sparse_cross_entropy(probabilities: Value, labels: Value) -> Value:
    """-log(max(probabilities[label], 1e-20)), with the classes along the last axis."""
    return -log(clip(_at_labels(probabilities, labels, -1), low=1e-20))


sparse_cross_entropy.shards_by_axes()


@sparse_cross_entropy.cases
def sparse_cross_entropy_cases(n: Extent) -> Cases:
    yield Case("rows", uniform(n(5), n(6), low=0.125, high=0.75), indices(n(5), below=n(6)))


@composite(family=_FAMILY, axes="*rows [classes], *rows -> *rows", widens=True)
def sparse_softmax_cross_entropy(logits: Value, labels: Value) -> Value:
    """-log(softmax(logits)[label]), with the classes along the last axis."""
    return -_at_labels(log_softmax(logits), labels, -1)


sparse_softmax_cross_entropy.shards_by_axes()


@sparse_softmax_cross_entropy.cases
def sparse_softmax_cross_entropy_cases(n: Extent) -> Cases:
    yield Case("rows", uniform(n(5), n(6)), indices(n(5), below=n(6)))
    yield Case("sequence", uniform(n(2), n(3), n(4)), indices(n(2), n(3), below=n(4)).of(int32))
    yield Case("large-logits", given([[500, -500], [300, 298]]), given([1, 0], int64)).at_kink()
    yield Case("label-past-the-end", uniform(2, 3), given([0, 3], int64)).refused()
