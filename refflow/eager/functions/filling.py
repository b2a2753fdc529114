"""Replacing all of a tensor's elements."""

from typing import Any

from refflow.core import autodiff
from refflow.core.context import context
from refflow.core.dtypes import Array
from refflow.core.errors import OpError
from refflow.core.value import Value
from refflow.eager.base import Leaf, Tensor, check_alike
from refflow.eager.base.promotion import as_operand
from refflow.eager.functions.creation import numbers_as
from refflow.ops.shape import shaping

__all__ = ["zero_"]


def overwrite(target: Tensor, value: Value, is_copy: bool = False) -> Tensor:
    """Replaces every element. As in OneFlow, a leaf can be initialised with gradients enabled."""
    with autodiff.recording(context.grad_enabled and not isinstance(target._owner.node, Leaf)):
        value = shaping.as_dtype(value, target.dtype)
        if value.shape != target.shape or value.is_literal:
            value = shaping.broadcast_to(value, shape=target._held.shape)
        return target.assign(value, is_copy=is_copy)


def copy_(self: Tensor, other: Tensor | Array, non_blocking: bool = False) -> Tensor:
    if not isinstance(other, Tensor):
        return overwrite(self, numbers_as(other, self.dtype, self._held.layout), is_copy=True)
    check_alike(self, other)
    return overwrite(self, other.value, is_copy=True)


def fill_(input: Tensor, value: Any) -> Tensor:
    if isinstance(value, Tensor) and value.ndim:
        raise OpError(f"fill_ only supports a 0-dimension value tensor, not one of {value.shape}")
    if isinstance(value, Tensor):
        check_alike(input, value)
    return overwrite(input, as_operand(value, input.dtype))


def zero_(input: Tensor) -> Tensor:
    return fill_(input, 0)


class FillingMethods:
    copy_ = copy_
    fill_ = fill_
    zero_ = zeros_ = zero_
