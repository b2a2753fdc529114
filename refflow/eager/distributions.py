"""`flow.distributions`."""

from collections.abc import Sequence

from refflow.core import autodiff
from refflow.eager.base import call
from refflow.eager.base.promotion import floating
from refflow.eager.base.sizes import Size
from refflow.eager.functions.random import multinomial
from refflow.eager.functions.viewing import broadcast_shapes
from refflow.eager.tensors import Tensor
from refflow.ops import probabilities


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
        given = probs if logits is None else logits if probs is None else None
        if given is None or not given.ndim:
            raise ValueError("give either probs or logits, with at least one dimension")
        normalized = probabilities.from_weights if logits is None else probabilities.from_logits
        self.probs, self.logits = call(normalized, given.to(floating(given.dtype)))
        super().__init__(self.probs.shape[:-1], validate_args=validate_args)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        rows = self.probs.reshape(-1, self.probs.shape[-1])
        draws = multinomial(rows, Size(sample_shape).numel(), replacement=True)
        return draws.T.reshape((*sample_shape, *self.batch_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        shape = broadcast_shapes(value.shape, self.batch_shape)
        positions = value.long().expand(shape).unsqueeze(-1)
        return self.logits.expand(*shape, -1).gather(-1, positions).squeeze(-1)

    def entropy(self) -> Tensor:
        return call(probabilities.entropy, self.probs, self.logits)
