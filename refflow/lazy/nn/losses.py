"""Losses, and the model-parallel classifier."""

from typing import Any

from refflow.core.errors import require
from refflow.core.sharding import split
from refflow.core.value import Value
from refflow.lazy.framework.blob import Blob
from refflow.lazy.framework.tracing import checked, emit, random_key, traced
from refflow.ops.loss import class_losses as ops
from refflow.ops.loss import ctc, model_parallel, pair_losses
from refflow.ops.shape.shaping import as_dtype, reshape

__all__ = [
    "BCELoss", "BCEWithLogitsLoss", "KLDivLoss", "L1Loss", "MSELoss", "MarginRankingLoss",
    "TripletMarginLoss", "arc_loss", "combined_margin_loss", "ctc_greedy_decoder", "ctc_loss",
    "distributed_partial_fc_sample", "distributed_sparse_softmax_cross_entropy_with_logits",
    "sigmoid_cross_entropy_with_logits", "smooth_l1_loss", "softmax_cross_entropy_with_logits",
    "sparse_cross_entropy", "sparse_softmax_cross_entropy_with_logits",
]  # fmt: skip

Name = str | None


def _one_per_row(labels: Value, scores: Value) -> Value:
    is_column = labels.shape == (*scores.shape[:-1], 1)
    return reshape(labels, shape=scores.shape[:-1]) if is_column else labels


@traced
def sparse_cross_entropy(labels: Value, prediction: Value, name: Name = None) -> Value:
    return ops.sparse_cross_entropy(prediction, _one_per_row(labels, prediction))


@traced
def softmax_cross_entropy_with_logits(labels: Value, logits: Value, name: Name = None) -> Value:
    return ops.softmax_cross_entropy(logits, labels)


@traced
def distributed_sparse_softmax_cross_entropy_with_logits(
    labels: Value, logits: Value, name: Name = None
) -> Value:
    op = model_parallel.distributed_sparse_softmax_cross_entropy
    return op(logits, _one_per_row(labels, logits))


def sparse_softmax_cross_entropy_with_logits(labels: Blob, logits: Blob, name: Name = None) -> Any:
    """Logits that `with_distribute` splits by class are never gathered."""
    if checked(logits).distribute is split(len(logits.shape) - 1):
        return distributed_sparse_softmax_cross_entropy_with_logits(labels, logits)

    def losses(classes: Value, scores: Value) -> Value:
        return ops.sparse_softmax_cross_entropy(scores, _one_per_row(classes, scores))

    return emit("sparse_softmax_cross_entropy_with_logits", losses, [labels, logits])


@traced
def sigmoid_cross_entropy_with_logits(labels: Value, logits: Value, name: Name = None) -> Value:
    target = as_dtype(labels, logits.dtype)
    return pair_losses.binary_cross_entropy_with_logits(logits, target, reduction="none")


@traced
def L1Loss(input: Value, target: Value, reduction: str = "mean", name: Name = None) -> Value:
    return pair_losses.l1_loss(input, target, reduction=reduction)


@traced
def MSELoss(input: Value, target: Value, reduction: str = "mean", name: Name = None) -> Value:
    return pair_losses.mse_loss(input, target, reduction=reduction)


@traced
def BCELoss(
    input: Value,
    target: Value,
    weight: Value | None = None,
    reduction: str = "mean",
    name: Name = None,
) -> Value:
    return pair_losses.binary_cross_entropy(input, target, weight, reduction=reduction)


@traced
def BCEWithLogitsLoss(
    input: Value,
    target: Value,
    weight: Value | None = None,
    pos_weight: Value | None = None,
    reduction: str = "mean",
    name: Name = None,
) -> Value:
    weights = 1 if weight is None and pos_weight is not None else weight, pos_weight
    return pair_losses.binary_cross_entropy_with_logits(
        input, target, *weights, reduction=reduction
    )


@traced
def KLDivLoss(
    input: Value,
    target: Value,
    log_target: bool = False,
    reduction: str = "mean",
    name: Name = None,
) -> Value:
    return pair_losses.kl_divergence(input, target, log_target=log_target, reduction=reduction)


@traced
def MarginRankingLoss(
    input1: Value,
    input2: Value,
    target: Value,
    margin: float = 0.0,
    reduction: str = "mean",
    name: Name = None,
) -> Value:
    return pair_losses.margin_ranking_loss(
        input1, input2, target, margin=margin, reduction=reduction
    )


@traced
def TripletMarginLoss(
    anchor: Value,
    positive: Value,
    negative: Value,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    reduction: str = "mean",
    name: Name = None,
) -> Value:
    attrs = {"margin": margin, "order": p, "epsilon": eps, "swap": swap, "reduction": reduction}
    return pair_losses.triplet_margin_loss(anchor, positive, negative, **attrs)


@traced
def smooth_l1_loss(prediction: Value, label: Value, beta: float = 1.0, name: Name = None) -> Value:
    return pair_losses.smooth_l1_loss(prediction, label, beta=beta, reduction="none")


@traced
def ctc_loss(
    log_probs: Value,
    targets: Value,
    input_lengths: Value,
    target_lengths: Value,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
    name: Name = None,
) -> Value:
    attrs = {"blank": blank, "reduction": reduction, "zero_infinity": zero_infinity}
    return ctc.ctc_loss(log_probs, targets, input_lengths, target_lengths, **attrs)


@traced
def ctc_greedy_decoder(
    log_probs: Value, input_lengths: Value, merge_repeated: bool = True, name: Name = None
) -> tuple[Value, Value]:
    return ctc.ctc_greedy_decoder(log_probs, input_lengths, merge_repeated=merge_repeated)


@traced
def combined_margin_loss(
    x: Value, label: Value, m1: float = 1, m2: float = 0, m3: float = 0, name: Name = None
) -> Value:
    """The cosines, with cos(m1 * angle + m2) - m3 at each label."""
    margins = {"m1": float(m1), "m2": float(m2), "m3": float(m3)}
    return model_parallel.combined_margin_loss(x, _one_per_row(label, x), **margins)


def arc_loss(x: Blob, label: Blob, margin: float, name: Name = None) -> Any:
    return combined_margin_loss(x, label, m2=margin)


def distributed_partial_fc_sample(
    weight: Blob, label: Blob, num_sample: int, name: Name = None
) -> Any:
    """The labels as places among the sampled classes, those classes, and their rows of weight."""
    require(num_sample > 0, f"distributed_partial_fc_sample cannot take {num_sample} samples")

    def sampled(rows: Value, labels: Value, key: Value) -> tuple[Value, ...]:
        is_column = labels.shape[1:] == (1,)
        vector = reshape(labels, shape=(-1,)) if is_column else labels
        *numbers, kept = model_parallel.partial_fc_sample(rows, vector, key, samples=num_sample)
        return *(reshape(x, shape=(-1, 1)) if is_column else x for x in numbers), kept

    return emit("partial_fc_sample", sampled, [weight, label, random_key(None, label)])
