"""The eager tensor: a mutable name for an immutable value."""

import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from refflow.core import autodiff
from refflow.core.dtypes import Array, DType
from refflow.core.errors import RefflowError
from refflow.core.value import Shape, Value
from refflow.runtime.host import to_numpy

Function = TypeVar("Function", bound=Callable[..., Any])


class Leaf(autodiff.Node):
    """A leaf that knows whose `.grad` it fills."""

    __slots__ = ("owner",)

    def __init__(self, owner: "Tensor") -> None:
        super().__init__("leaf", owner.value.type)
        self.owner = weakref.ref(owner)


class Tensor:
    """Most methods are the module's functions, attached by `method`."""

    __array_ufunc__ = None
    grad: "Tensor | None" = None

    def __init__(self, value: Value) -> None:
        self.value = value

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def ndim(self) -> int:
        return self.value.ndim

    @property
    def requires_grad(self) -> bool:
        return self.value.node is not None

    def requires_grad_(self, requires_grad: bool = True) -> "Tensor":
        if requires_grad != self.requires_grad:
            if requires_grad and not self.dtype.is_floating_point:
                raise RefflowError(f"a tensor of {self.dtype.name} cannot require a gradient")
            self.value = self.value.with_node(Leaf(self) if requires_grad else None)
        return self

    def rebind(self, value: Value) -> None:
        """Replaces a leaf's data, unseen by autograd."""
        self.value = value.with_node(self.value.node)

    def detach(self) -> "Tensor":
        return Tensor(self.value.with_node(None))

    def numpy(self) -> Array:
        return to_numpy(self.value).copy()

    def item(self) -> Any:
        return self.numpy().item()

    def __repr__(self) -> str:
        return f"tensor({self.numpy()}, dtype={self.dtype})"


def method(*names: str) -> Callable[[Function], Function]:
    """Makes a function a method of `Tensor` too, under each of those names."""

    def attach(function: Function) -> Function:
        for name in names:
            setattr(Tensor, name, function)
        return function

    return attach
