"""Layers that normalise each example by itself."""

from dataclasses import InitVar
from typing import Any

from refflow.eager.base.sizes import as_ints
from refflow.eager.nn import functional as F
from refflow.eager.nn import init
from refflow.eager.nn.modules.layer import Layer, layer
from refflow.eager.tensors import Tensor


class Affine(Layer):
    def _add_affine(self, *shape: int, exists: bool, **where: Any) -> None:
        self._add_parameter("weight", *shape, exists=exists, **where)
        self._add_parameter("bias", *shape, exists=exists, **where)

    def reset_parameters(self) -> None:
        for name, fill in (("weight", 1), ("bias", 0)):
            if (parameter := getattr(self, name, None)) is not None:
                init.constant_(parameter, fill)


@layer
class LayerNorm(Affine):
    _printed = "normalized_shape | eps elementwise_affine |"
    normalized_shape: Any
    eps: float = 1e-5
    elementwise_affine: bool = True

    def __post_init__(self) -> None:
        self.normalized_shape = as_ints(self.normalized_shape)
        self._add_affine(*self.normalized_shape, exists=self.elementwise_affine)
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


@layer
class RMSNorm(Affine):
    _printed = "normalized_shape | eps elementwise_affine |"
    normalized_shape: Any
    eps: float = 1e-5
    elementwise_affine: bool = True
    device: InitVar[Any] = None
    dtype: InitVar[Any] = None

    def __post_init__(self, device: Any, dtype: Any) -> None:
        shape = self.normalized_shape = as_ints(self.normalized_shape)
        exists = self.elementwise_affine
        self._add_parameter("weight", *shape, exists=exists, device=device, dtype=dtype)
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.rms_norm(input, self.weight, self.normalized_shape, self.eps)


class RMSLayerNorm(RMSNorm):
    def __init__(self, hidden_size: int, eps: float = 1e-6) -> None:
        super().__init__(hidden_size, eps)


@layer
class GroupNorm(Affine):
    _printed = "num_groups num_channels | eps affine |"
    num_groups: int
    num_channels: int
    eps: float = 1e-5
    affine: bool = True
    device: InitVar[Any] = None
    dtype: InitVar[Any] = None

    def __post_init__(self, device: Any, dtype: Any) -> None:
        self._add_affine(self.num_channels, exists=self.affine, device=device, dtype=dtype)
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        if input.shape[1:2] != (self.num_channels,):
            raise ValueError(f"expected {self.num_channels} channels, but got shape {input.shape}")
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)
