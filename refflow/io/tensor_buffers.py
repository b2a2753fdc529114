"""Between arrays and tensor buffers, whose elements are arrays of any shapes."""

import math
from collections.abc import Iterable

import numpy as np

from refflow.core.dtypes import Array
from refflow.core.errors import require
from refflow.core.value import Shape, TensorType


def outer_shape(shape: Shape, instance_dims: int) -> Shape:
    """That of a buffer whose elements are the last `instance_dims` axes of a tensor."""
    require(0 < instance_dims < len(shape), f"{shape} has no elements of {instance_dims} axes")
    return shape[:-instance_dims]


def elements(array: Array, instance_dims: int) -> list[Array]:
    count = math.prod(outer_shape(array.shape, instance_dims))
    return list(array.reshape(count, *array.shape[-instance_dims:]))


def stacked(items: Iterable[Array], type: TensorType) -> Array:
    """One row for each element. All must have the size and the dtype of `type`."""
    rows = []
    for item in items:
        fits = item.size == type.size and item.dtype == type.dtype.numpy
        require(fits, f"an element of {item.dtype}{list(item.shape)} is no {type}")
        rows.append(item.reshape(type.shape))
    return np.stack(rows)
