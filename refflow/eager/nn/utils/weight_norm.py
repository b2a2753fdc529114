"""A weight held as a length and a direction."""

from dataclasses import dataclass
from typing import TypeVar

from refflow.eager.base.sizes import as_axis
from refflow.eager.nn.modules.module import Module
from refflow.eager.nn.parameter import Parameter
from refflow.eager.tensors import Tensor, call
from refflow.ops.nn import weights

Owner = TypeVar("Owner", bound=Module)


@dataclass
class WeightNorm:
    """A `dim` of None or -1 takes one length for the whole weight."""

    name: str
    dim: int | None

    def _axis(self, weight: Tensor) -> int | None:
        return None if self.dim is None or self.dim == -1 else as_axis(self.dim, weight.ndim)

    def length(self, weight: Tensor) -> Tensor:
        return call(weights.lengths, weight, axis=self._axis(weight))

    def compute_weight(self, module: Module) -> Tensor:
        length, direction = (getattr(module, f"{self.name}_{part}") for part in "gv")
        return call(weights.with_lengths, direction, length, axis=self._axis(direction))

    def __call__(self, module: Module, inputs: object = None) -> None:
        setattr(module, self.name, self.compute_weight(module))


def _hook_keys(module: Module, name: str) -> list[int]:
    hooks = module._forward_pre_hooks.items()
    return [key for key, hook in hooks if isinstance(hook, WeightNorm) and hook.name == name]


def weight_norm(module: Owner, name: str = "weight", dim: int | None = 0) -> Owner:
    if _hook_keys(module, name):
        raise RuntimeError(f"{name} already has a weight_norm")
    hook, weight = WeightNorm(name, dim), getattr(module, name)
    module.register_parameter(f"{name}_g", Parameter(hook.length(weight)))
    module.register_parameter(f"{name}_v", Parameter(weight))
    delattr(module, name)
    module.register_forward_pre_hook(hook)
    hook(module)
    return module


def remove_weight_norm(module: Owner, name: str = "weight") -> Owner:
    keys = _hook_keys(module, name)
    if not keys:
        raise ValueError(f"{name} of {type(module).__name__} has no weight_norm")
    setattr(module, name, Parameter(module._forward_pre_hooks.pop(keys[0]).compute_weight(module)))
    delattr(module, f"{name}_g")
    delattr(module, f"{name}_v")
    return module
