"""Losses."""

import math
from collections.abc import Callable
from typing import Any

from refflow.core.dtypes import int64
from refflow.core.errors import require
from refflow.eager.base.promotion import as_operand, floating, result_type
from refflow.eager.tensors import Tensor, call, leader
from refflow.ops.loss import class_losses, ctc, model_parallel, pair_losses


def _of_floats(op: Callable[..., Any], *operands: Any, **attrs: Any) -> Tensor:
    """Targets and weights take the floating dtype that the operands have in common."""
    dtype = floating(result_type(*(x for x in operands if x is not None)))
    values = (None if x is None else as_operand(x, dtype) for x in operands)
    return leader(*operands).wrap(op(*values, **attrs))


def _one_for_each(labels: Tensor, examples: tuple[int, ...]) -> Tensor:
    """Labels of a size that does not fit are left for the op to refuse."""
    is_other_shape = labels.shape != examples and labels.numel() == math.prod(examples)
    return labels.reshape(examples) if is_other_shape else labels


def l1_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    return _of_floats(pair_losses.l1_loss, input, target, reduction=reduction)


def mse_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    return _of_floats(pair_losses.mse_loss, input, target, reduction=reduction)


def smooth_l1_loss(
    input: Tensor, target: Tensor, beta: float = 1.0, reduction: str = "mean"
) -> Tensor:
    attrs = {"beta": float(beta), "reduction": reduction}
    return _of_floats(pair_losses.smooth_l1_loss, input, target, **attrs)


def kl_div(
    input: Tensor, target: Tensor, log_target: bool = False, reduction: str = "mean"
) -> Tensor:
    attrs = {"log_target": bool(log_target), "reduction": reduction}
    return _of_floats(pair_losses.kl_divergence, input, target, **attrs)


def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, reduction: str = "mean"
) -> Tensor:
    return _of_floats(pair_losses.binary_cross_entropy, input, target, weight, reduction=reduction)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    weights = 1 if weight is None and pos_weight is not None else weight, pos_weight
    op = pair_losses.binary_cross_entropy_with_logits
    return _of_floats(op, input, target, *weights, reduction=reduction)


def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: str = "mean"
) -> Tensor:
    attrs = {"margin": float(margin), "reduction": reduction}
    return _of_floats(pair_losses.margin_ranking_loss, input1, input2, target, **attrs)


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    attrs = {"margin": margin, "order": p, "epsilon": eps, "swap": swap, "reduction": reduction}
    return _of_floats(pair_losses.triplet_margin_loss, anchor, positive, negative, **attrs)


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    attrs = {"ignore_index": ignore_index, "reduction": reduction}
    return call(class_losses.nll_loss, input, target, weight, **attrs)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """As in OneFlow, labels may have any shape, such as (N, 1). The losses then have it."""
    labels = target
    if target.dtype.is_floating_point:
        require(ignore_index < 0, "ignore_index needs class labels, not probabilities")
        labels = target.to(input.dtype)
    elif input.ndim > 1:
        labels = _one_for_each(target, (input.shape[0], *input.shape[2:]))
    attrs = {"ignore_index": ignore_index, "label_smoothing": float(label_smoothing)}
    loss = call(class_losses.cross_entropy, input, labels, weight, reduction=reduction, **attrs)
    is_reshaped = reduction == "none" and labels.shape != target.shape
    return loss.reshape(target.shape) if is_reshaped else loss


def sparse_softmax_cross_entropy(labels: Tensor, logits: Tensor) -> Tensor:
    """Classes that are split over the ranks stay there."""
    layout = logits.value.layout
    if layout is not None and any(sbp.axis == logits.ndim - 1 for sbp in layout.sbp):
        return call(model_parallel.distributed_sparse_softmax_cross_entropy, logits, labels)
    return call(class_losses.sparse_softmax_cross_entropy, logits, labels)


def combined_margin_loss(
    x: Tensor, label: Tensor, m1: float = 1.0, m2: float = 0.0, m3: float = 0.0
) -> Tensor:
    margins = {"m1": float(m1), "m2": float(m2), "m3": float(m3)}
    return call(
        model_parallel.combined_margin_loss, x, _one_for_each(label, x.shape[:-1]), **margins
    )


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    integers = (x.to(int64) for x in (targets, input_lengths, target_lengths))
    attrs = {"blank": blank, "zero_infinity": bool(zero_infinity), "reduction": reduction}
    return call(ctc.ctc_loss, log_probs, *integers, **attrs)


def ctc_greedy_decoder(
    log_probs: Tensor, input_lengths: Tensor, merge_repeated: bool = True
) -> tuple[Tensor, ...]:
    return call(ctc.ctc_greedy_decoder, log_probs, input_lengths, merge_repeated=merge_repeated)
