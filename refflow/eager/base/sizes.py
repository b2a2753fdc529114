"""`flow.Size`, and the ways in which programs spell shapes and dimensions."""

import operator
import os
from collections.abc import Iterable, Sequence
from typing import Any

from refflow.core.errors import RangeError
from refflow.core.size import Size as Size
from refflow.core.value import Shape


def as_ints(given: Any) -> Shape:
    """One integer, or several."""
    if isinstance(given, Iterable) and getattr(given, "ndim", None) != 0:
        return tuple(map(operator.index, given))
    return (operator.index(given),)


def as_shape(sizes: Sequence[Any]) -> Shape:
    """Sizes given one by one, or as one sequence."""
    return as_ints(sizes[0]) if len(sizes) == 1 else tuple(map(operator.index, sizes))


def as_axis(dim: Any, ndim: int) -> int:
    """The dimension counted from the front. A 0-d tensor counts as having one."""
    axis, count = operator.index(dim), ndim or 1
    if not -count <= axis < count:
        raise RangeError(
            f"Dimension out of range (expected to be in range of [{-count}, {count - 1}], "
            f"but got {dim})"
        )
    return axis % count


def is_channels_last_by_default(spatial_axes: int) -> bool:
    """OneFlow's switch changes the layout of images alone."""
    return spatial_axes == 2 and os.environ.get("ONEFLOW_ENABLE_NHWC") == "1"
