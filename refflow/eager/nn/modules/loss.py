"""Losses and distances as layers."""

from dataclasses import InitVar

from refflow.eager.nn import functional as F
from refflow.eager.nn.modules.layer import Layer, layer
from refflow.eager.tensors import Tensor


class _Loss(Layer):
    _printed = "| | reduction"

    def __post_init__(self) -> None:
        """As in OneFlow, `weight` is a buffer that follows the module, and `pos_weight` is not."""
        is_known = self.reduction in ("none", "mean", "sum")
        if not (is_known or (self.reduction == "batchmean" and isinstance(self, KLDivLoss))):
            raise ValueError(f"the reduction is none, mean or sum, not {self.reduction!r}")
        if "weight" in vars(self):
            self.register_buffer("weight", vars(self).pop("weight"))


@layer
class L1Loss(_Loss, function=F.l1_loss):
    reduction: str = "mean"


@layer
class MSELoss(_Loss, function=F.mse_loss):
    reduction: str = "mean"


@layer
class SmoothL1Loss(_Loss, function=F.smooth_l1_loss):
    reduction: str = "mean"
    beta: float = 1.0


@layer
class KLDivLoss(_Loss, function=F.kl_div):
    reduction: str = "mean"
    log_target: bool = False


@layer
class BCELoss(_Loss, function=F.binary_cross_entropy):
    weight: Tensor | None = None
    reduction: str = "mean"


@layer
class BCEWithLogitsLoss(_Loss, function=F.binary_cross_entropy_with_logits):
    weight: Tensor | None = None
    reduction: str = "mean"
    pos_weight: Tensor | None = None


@layer
class NLLLoss(_Loss, function=F.nll_loss):
    weight: Tensor | None = None
    ignore_index: int = -100
    reduction: str = "mean"


@layer
class CrossEntropyLoss(_Loss, function=F.cross_entropy):
    weight: Tensor | None = None
    ignore_index: int = -100
    reduction: str = "mean"
    label_smoothing: float = 0.0


@layer
class MarginRankingLoss(_Loss, function=F.margin_ranking_loss):
    margin: float = 0.0
    reduction: str = "mean"


@layer
class TripletMarginLoss(_Loss, function=F.triplet_margin_loss):
    margin: float = 1.0
    p: float = 2.0
    eps: float = 1e-6
    swap: bool = False
    size_average: InitVar[object] = None
    reduce: InitVar[object] = None
    reduction: str = "mean"

    def __post_init__(self, size_average: object, reduce: object) -> None:
        if size_average is not None or reduce is not None:
            raise ValueError("give reduction in place of size_average and reduce")
        super().__post_init__()


@layer
class CTCLoss(_Loss, function=F.ctc_loss):
    blank: int = 0
    reduction: str = "mean"
    zero_infinity: bool = False


@layer
class CombinedMarginLoss(Layer, function=F.combined_margin_loss):
    m1: float = 1.0
    m2: float = 0.0
    m3: float = 0.0


@layer
class CosineSimilarity(Layer, function=F.cosine_similarity):
    dim: int = 1
    eps: float = 1e-8


@layer
class PairwiseDistance(Layer, function=F.pairwise_distance):
    p: float = 2.0
    eps: float = 1e-6
    keepdim: bool = False
