"""The table from refflow's op names to calls of PyTorch's API, which OneFlow 0.9 shares.

Modules of this package take `torch` and `F` from here, and so serve either framework. They must
run under Python 3.10 and numpy 1.23.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any, TypeVar

Tensor = Any
Ints = list[int]
Function = TypeVar("Function", bound=Callable[..., Any])

OPS: dict[str, Callable[..., Any]] = {}
_CREATORS = ("tensor", "zeros", "ones", "full", "arange", "eye", "linspace", "randperm")


class Namespace:
    """A module of the framework under test. A function that it lacks is unsupported."""

    framework = "torch"
    adopt: Callable[[Tensor], Tensor] | None = None
    """Is applied to each new tensor, where plain tensors cannot meet global ones."""

    def __init__(self, *path: str) -> None:
        self._path = path

    def __getattr__(self, name: str) -> Any:
        def missing(*operands: Any, **attrs: Any) -> Any:
            raise NotImplementedError(f"it has no {'.'.join((*self._path, name))}")

        module = importlib.import_module(self.framework)
        for part in self._path:
            module = getattr(module, part, None)  # type: ignore[assignment]
        found = getattr(module, name, missing)
        if name in _CREATORS and (adopt := Namespace.adopt):
            return lambda *arguments, **options: adopt(found(*arguments, **options))
        return found


torch = Namespace()
nn = Namespace("nn")
F = Namespace("nn", "functional")
special = Namespace("special")
linalg = Namespace("linalg")


def translates(function: Function) -> Function:
    """Enters a function under its own name."""
    OPS[function.__name__.rstrip("_")] = function
    return function


def as_dtype(name: str) -> Any:
    dtype = getattr(torch, name)
    if not isinstance(dtype, torch.dtype):
        raise NotImplementedError(f"it has no {name}")
    return dtype


def is_half(x: Tensor) -> bool:
    return x is not None and x.dtype in (torch.float16, torch.bfloat16)


def summing(function: Callable[..., Any]) -> Callable[..., Any]:
    """Casts half precision around an op whose CPU kernel, or whose gradient's, adds in it.

    OneFlow calls for sums in float32, so a port would have to do the same.
    """

    @functools.wraps(function)
    def call(*operands: Tensor, **attrs: Any) -> Any:
        if not is_half(operands[0]):
            return function(*operands, **attrs)

        def narrowed(y: Tensor) -> Tensor:
            return y.to(operands[0].dtype) if y.dtype == torch.float32 else y

        result = function(*(x.to(torch.float32) if is_half(x) else x for x in operands), **attrs)
        return tuple(map(narrowed, result)) if isinstance(result, tuple) else narrowed(result)

    return call


def moved(x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(x.ndim))
    order.insert(destination % x.ndim, order.pop(source))
    return x.permute(*order)
