"""`flow.distributions`."""

from collections.abc import Sequence

from refflow.core import autodiff
from refflow.eager.base.sizes import Size
from refflow.eager.functions.random import multinomial
from refflow.eager.tensors import Tensor


class Distribution:
    has_rsample = False

    def __init__(
        self,
        batch_shape: Sequence[int] = (),
        event_shape: Sequence[int] = (),
        validate_args: bool | None = None,
    ) -> None:
        if validate_args:
            raise NotImplementedError("validate_args is not built, here as in OneFlow")
        self.batch_shape, self.event_shape = Size(batch_shape), Size(event_shape)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with autodiff.recording(False):
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no differentiable samples")

    def log_prob(self, value: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define log_prob")

    def entropy(self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define entropy")


class Categorical(Distribution):
    """Over the positions of the last dimension, by weights or by their logarithms."""

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if probs is not None and logits is None and probs.ndim:
            self.probs = probs / probs.sum(-1, keepdim=True)
            self.logits = self.probs.clamp(min=float(self.probs.dtype.limits.tiny)).log()
        elif logits is not None and probs is None and logits.ndim:
            self.logits = logits - logits.logsumexp(-1, keepdim=True)
            self.probs = self.logits.exp()
        else:
            raise ValueError("give either probs or logits, with at least one dimension")
        super().__init__(self.probs.shape[:-1], validate_args=validate_args)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        rows = self.probs.reshape(-1, self.probs.shape[-1])
        draws = multinomial(rows, Size(sample_shape).numel(), replacement=True)
        return draws.T.reshape((*sample_shape, *self.batch_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        positions = value.long().unsqueeze(-1) + self.logits.new_zeros(*self.batch_shape, 1).long()
        logits = self.logits.expand(*positions.shape[:-1], -1)
        return logits.gather(-1, positions).squeeze(-1)

    def entropy(self) -> Tensor:
        finite = self.logits.clamp(min=float(self.logits.dtype.limits.min))
        return -(finite * self.probs).sum(-1)
