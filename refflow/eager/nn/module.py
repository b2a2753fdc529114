"""Modules: trees of parameters."""

from collections.abc import Iterator
from typing import Any

from refflow.eager.tensors import Tensor


class Parameter(Tensor):
    def __init__(self, data: Tensor, requires_grad: bool = True) -> None:
        super().__init__(data.value.with_node(None))
        self.requires_grad_(requires_grad)


class Module:
    forward: Any

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def parameters(self) -> Iterator[Parameter]:
        found: dict[int, Parameter] = {}
        for member in vars(self).values():
            owned = member.parameters() if isinstance(member, Module) else [member]
            found.update({id(x): x for x in owned if isinstance(x, Parameter)})
        return iter(found.values())


class Sequential(Module):
    def __init__(self, *modules: Module) -> None:
        vars(self).update({str(position): module for position, module in enumerate(modules)})

    def forward(self, x: Any) -> Any:
        for module in vars(self).values():
            x = module(x)
        return x
