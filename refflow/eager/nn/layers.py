"""Modules that wrap one function."""

from refflow.eager.nn import functional
from refflow.eager.nn.module import Module, Parameter
from refflow.eager.sampling import rand
from refflow.eager.tensors import Tensor


class Linear(Module):
    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        def drawn(*shape: int) -> Parameter:
            return Parameter(Tensor((2 * rand(shape).value - 1) * in_features**-0.5))

        self.weight = drawn(out_features, in_features)
        self.bias = drawn(out_features) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight, self.bias)


class ReLU(Module):
    forward = staticmethod(functional.relu)


class Tanh(Module):
    forward = staticmethod(functional.tanh)


class CrossEntropyLoss(Module):
    forward = staticmethod(functional.cross_entropy)
