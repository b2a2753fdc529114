"""Checks and arithmetic on shapes, shared by the ops' rules."""

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from refflow.core.dtypes import DType, DTypeError, Scalar, bool_
from refflow.core.errors import RangeError, require
from refflow.core.sharding import WHOLE
from refflow.core.value import Shape, TensorType, Value


def normal_axis(axis: int, ndim: int) -> int:
    """The axis counted from the front."""
    if not -ndim <= axis < ndim:
        raise RangeError(f"axis {axis} is out of range for {ndim} dimensions")
    return axis % ndim


def normal_axes(axes: Iterable[int] | None, ndim: int) -> tuple[int, ...]:
    """Distinct axes counted from the front. None stands for all of them."""
    if axes is None:
        return tuple(range(ndim))
    normal = tuple(normal_axis(axis, ndim) for axis in axes)
    require(len(set(normal)) == len(normal), "an axis is repeated")
    return normal


def valid_shape(shape: Shape) -> Shape:
    require(all(size >= 0 for size in shape), "a size is negative")
    return shape


def broadcast_shapes(*shapes: Shape) -> Shape:
    ndim = max(map(len, shapes))
    result = [1] * ndim
    for shape in shapes:
        for axis, size in enumerate(shape, ndim - len(shape)):
            if size != 1:
                require(result[axis] in (1, size), "the shapes do not broadcast")
                result[axis] = size
    return tuple(result)


def common_dtype(*operands: TensorType | Value) -> DType:
    if any(operand.dtype is not operands[0].dtype for operand in operands):
        raise DTypeError("the dtypes differ")
    return operands[0].dtype


def replaced(items: Sequence[int], axis: int, *new: int) -> Shape:
    """`items` with the entry at `axis` replaced by any number of others."""
    axis = normal_axis(axis, len(items))
    return (*items[:axis], *new, *items[axis + 1 :])


def factors_except(ndim: int, *whole_axes: int) -> list[Hashable]:
    """A factor for each dimension, but for those that cannot be split."""
    whole = normal_axes(whole_axes, ndim)
    return [WHOLE if axis in whole else axis for axis in range(ndim)]


def broadcast_factors(shape: Shape, result: Shape) -> list[Hashable]:
    """The result's axis for each dimension of an operand, but for those that are stretched."""
    return [
        axis if size == result[axis] else WHOLE
        for axis, size in enumerate(shape, len(result) - len(shape))
    ]


def holds_its_fill(x: TensorType, *others: TensorType, fill: Scalar, **_: Any) -> bool:
    """Frameworks refuse a number past the dtype's range, or wrap it, or saturate it."""
    if x.dtype is bool_ or not math.isfinite(fill):
        return True
    return float(x.dtype.limits.min) <= fill <= float(x.dtype.limits.max)
