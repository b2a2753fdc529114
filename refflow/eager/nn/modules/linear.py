"""Layers that multiply by a matrix, or look up its rows."""

import itertools
from collections.abc import Sequence
from dataclasses import InitVar
from typing import Any

from refflow.core import autodiff
from refflow.core.errors import require
from refflow.eager.functions.generators import next_key
from refflow.eager.nn import functional as F
from refflow.eager.nn import init
from refflow.eager.nn.functional.basics import padding_row, perceptron
from refflow.eager.nn.modules.layer import Layer, draw_by_fan_in, layer
from refflow.eager.nn.modules.module import Module
from refflow.eager.nn.parameter import Parameter
from refflow.eager.tensors import Tensor, call
from refflow.ops.loss.model_parallel import partial_fc_sample


class Identity(Module):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, input: Any) -> Any:
        return input


@layer
class Linear(Layer):
    in_features: int
    out_features: int
    bias: Any = True
    device: InitVar[Any] = None
    dtype: InitVar[Any] = None

    def __post_init__(self, device: Any, dtype: Any) -> None:
        where = {"device": device, "dtype": dtype}
        self._add_parameter("weight", self.out_features, self.in_features, **where)
        self._add_parameter("bias", self.out_features, exists=self.bias, **where)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        draw_by_fan_in(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)


@layer
class FusedMLP(Layer):
    in_features: int
    hidden_features: Sequence[int]
    out_features: int
    hidden_dropout_rate: Sequence[float] | None = None
    out_dropout_rate: float = 0.0
    skip_final_activation: bool = False

    def __post_init__(self) -> None:
        widths = self.in_features, *self.hidden_features, self.out_features
        for at, (narrow, wide) in enumerate(itertools.pairwise(widths)):
            self._add_parameter(f"weight_{at}", wide, narrow)
            self._add_parameter(f"bias_{at}", wide)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for weight, bias in zip(self.weights(), self.biases(), strict=True):
            draw_by_fan_in(weight, bias)

    def weight(self, i: int) -> Any:
        return getattr(self, f"weight_{i}")

    def bias(self, i: int) -> Any:
        return getattr(self, f"bias_{i}")

    def weights(self) -> list[Tensor]:
        return [self.weight(at) for at in range(len(self.hidden_features) + 1)]

    def biases(self) -> list[Tensor]:
        return [self.bias(at) for at in range(len(self.hidden_features) + 1)]

    def forward(self, x: Tensor) -> Tensor:
        inner = len(self.hidden_features)
        rates = [*(self.hidden_dropout_rate or [0] * inner), self.out_dropout_rate]
        is_bare = self.skip_final_activation
        return perceptron(
            x, self.weights(), self.biases(), is_bare, rates if self.training else None
        )


@layer
class Embedding(Layer):
    _printed = "num_embeddings embedding_dim | padding_idx max_norm | scale_grad_by_freq"
    num_embeddings: int
    embedding_dim: int
    padding_idx: int | None = None
    max_norm: float | None = None
    norm_type: float = 2.0
    scale_grad_by_freq: bool = False
    sparse: bool = False
    _weight: InitVar[Tensor | None] = None
    device: InitVar[Any] = None
    dtype: InitVar[Any] = None

    def __post_init__(self, _weight: Tensor | None, device: Any, dtype: Any) -> None:
        require(not self.sparse, "sparse gradients are not built, here as in OneFlow")
        shape = self.num_embeddings, self.embedding_dim
        self.padding_idx = padding_row(self.padding_idx, self.num_embeddings)
        if _weight is None:
            self._add_parameter("weight", *shape, device=device, dtype=dtype)
            self.reset_parameters()
        elif _weight.shape == shape:
            self.weight = Parameter(_weight.to(device=device, dtype=dtype))
        else:
            raise ValueError(f"_weight has shape {tuple(_weight.shape)}, not {shape}")

    @autodiff.recording(False)
    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight[self.padding_idx] = 0

    def forward(self, input: Tensor) -> Tensor:
        limits = self.max_norm, self.norm_type
        return F.embedding(
            input, self.weight, self.padding_idx, *limits, self.scale_grad_by_freq, self.sparse
        )


def distributed_partial_fc_sample(weight: Tensor, label: Tensor, num_sample: int) -> Any:
    key = next_key(None, weight.is_global)
    return call(partial_fc_sample, weight, label, key, samples=num_sample)


@layer
class DistributedPariticalFCSample(Layer):
    """Partial FC's sampling of class centres, under the name that OneFlow gives it."""

    num_sample: int

    def forward(self, weight: Tensor, label: Tensor) -> Any:
        return distributed_partial_fc_sample(weight, label, self.num_sample)
