"""Replacing all of a tensor's elements."""

from typing import Any

from refflow.core import autodiff
from refflow.core.context import context
from refflow.core.dtypes import Array
from refflow.core.errors import OpError
from refflow.core.value import Value
from refflow.eager.functions.creation import numbers_as
from refflow.eager.tensors import Leaf, Tensor, check_alike, method
from refflow.eager.tensors.promotion import as_operand
from refflow.ops.shape import shaping


def overwrite(target: Tensor, value: Value) -> Tensor:
    """Replaces every element. As in OneFlow, a leaf can be initialised with gradients enabled."""
    base = target if target._base is None else target._base
    with autodiff.recording(context.grad_enabled and not isinstance(base.node, Leaf)):
        value = shaping.as_dtype(value, target.dtype)
        if value.shape != target.shape or value.is_literal:
            value = shaping.broadcast_to(value, shape=target._held.shape)
        return target.assign(value)


@method()
def copy_(self: Tensor, other: Tensor | Array, non_blocking: bool = False) -> Tensor:
    if not isinstance(other, Tensor):
        return overwrite(self, numbers_as(other, self.dtype))
    check_alike(self, other)
    return overwrite(self, other.value)


@method()
def fill_(input: Tensor, value: Any) -> Tensor:
    if isinstance(value, Tensor) and value.ndim:
        raise OpError(f"fill_ only supports a 0-dimension value tensor, not one of {value.shape}")
    return overwrite(input, as_operand(value, input.dtype))


@method()
def zero_(input: Tensor) -> Tensor:
    return fill_(input, 0)
