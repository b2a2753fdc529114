"""Dropout layers."""

from typing import Any

from refflow.eager.nn import functional as F
from refflow.eager.nn.modules.layer import Layer, layer


@layer
class _DropoutNd(Layer):
    p: float = 0.5
    inplace: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.p <= 1:
            raise ValueError(f"dropout probability has to be between 0 and 1, but got {self.p}")

    def forward(self, *inputs: Any, **named: Any) -> Any:
        return super().forward(*inputs, training=self.training, **named)


@layer
class Dropout(_DropoutNd, function=F.dropout):
    generator: Any = None

    def forward(self, input: Any, addend: Any = None) -> Any:
        return super().forward(input, addend=addend)


class Dropout1d(_DropoutNd, function=F.dropout1d): ...


class Dropout2d(_DropoutNd, function=F.dropout2d): ...


class Dropout3d(_DropoutNd, function=F.dropout3d): ...
