"""Losses, through the modules, since OneFlow has more of those than of the functions."""

from collections.abc import Callable
from typing import Any

from conformance.backends.pytorch._table import (
    OPS,
    F,
    Tensor,
    chained,
    nn,
    summing,
    torch,
    translates,
)


def _by_module(name: str, **renamed: str) -> Callable[..., Tensor]:
    def call(*operands: Tensor, **attrs: Any) -> Tensor:
        return getattr(nn, name)(**{renamed.get(key, key): x for key, x in attrs.items()})(
            *operands
        )

    return summing(call)


OPS.update(
    l1_loss=_by_module("L1Loss"),
    mse_loss=_by_module("MSELoss"),
    smooth_l1_loss=_by_module("SmoothL1Loss"),
    kl_divergence=_by_module("KLDivLoss"),
    margin_ranking_loss=_by_module("MarginRankingLoss"),
    triplet_margin_loss=_by_module("TripletMarginLoss", order="p", epsilon="eps"),
)


def _constant(weight: Tensor) -> Tensor:
    if weight is not None and weight.requires_grad:
        raise NotImplementedError("its losses take no gradient by their weights")
    return weight


@translates
@summing
def nll_loss(log_probs: Tensor, labels: Tensor, weight: Tensor = None, **attrs: Any) -> Tensor:
    return nn.NLLLoss(_constant(weight), **attrs)(log_probs, labels.long())


@translates
@summing
def cross_entropy(logits: Tensor, target: Tensor, weight: Tensor = None, **attrs: Any) -> Tensor:
    target = target if target.dtype.is_floating_point else target.long()
    return F.cross_entropy(logits, target, _constant(weight), **attrs)


@translates
@summing
def binary_cross_entropy(
    probability: Tensor, target: Tensor, weight: Tensor = None, *, reduction: str
) -> Tensor:
    return F.binary_cross_entropy(probability, target, _constant(weight), reduction=reduction)


@translates
@summing
def binary_cross_entropy_with_logits(
    logits: Tensor,
    target: Tensor,
    weight: Tensor = None,
    positive_weight: Tensor = None,
    *,
    reduction: str,
) -> Tensor:
    weights = {"weight": _constant(weight), "pos_weight": _constant(positive_weight)}
    return nn.BCEWithLogitsLoss(**weights, reduction=reduction)(logits, target)


@translates
@summing
def sigmoid_cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return nn.BCEWithLogitsLoss(reduction="none")(*torch.broadcast_tensors(logits, target))


@translates
def ctc_loss(
    log_probs: Tensor,
    *integers: Tensor,
    longest_target: int | None,
    logit_gradient: bool,
    **attrs: Any,
) -> Tensor:
    if not logit_gradient:
        raise NotImplementedError("its gradient is always that of the logits")
    return nn.CTCLoss(**attrs)(log_probs, *integers)


@translates
def sparse_softmax_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    rows = logits.reshape(-1, logits.shape[-1])
    return F.cross_entropy(rows, labels.reshape(-1).long(), reduction="none").reshape(labels.shape)


@translates
@chained
def sparse_cross_entropy(probabilities: Tensor, labels: Tensor) -> Tensor:
    rows = torch.log(probabilities.clamp(1e-20)).reshape(-1, probabilities.shape[-1])
    return nn.NLLLoss(reduction="none")(rows, labels.reshape(-1).long()).reshape(labels.shape)


@translates
@summing
def bernoulli_surprise(probability: Tensor, target: Tensor) -> Tensor:
    if ((target < 0) | (target > 1)).any():
        raise NotImplementedError("its targets lie between 0 and 1")
    return nn.BCELoss(reduction="none")(*torch.broadcast_tensors(probability, target))


@translates
@summing
def label_losses(
    log_probs: Tensor, labels: Tensor, weight: Tensor = None, *, ignore_index: int
) -> tuple[Tensor, Tensor]:
    loss = nn.NLLLoss(_constant(weight), ignore_index=ignore_index, reduction="none")
    return loss(log_probs, labels.long()), loss(-torch.ones_like(log_probs), labels.long())
