"""The dtypes whose elements are Python objects: OFRecords, and arrays of differing shapes."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from refflow.core.dtypes import DType
from refflow.core.value import Shape, TensorType, Value


class HostType(DType):
    """No op takes it. Its data is a numpy array of objects, which every process holds whole."""

    def __init__(self, name: str) -> None:
        super().__init__("int", np.object_)
        self.name = name


record = HostType("record")
tensor_buffer = HostType("tensor_buffer")


def host_value(items: Iterable[Any], dtype: DType, shape: Shape = (-1,)) -> Value:
    data = np.fromiter(items, np.object_).reshape(shape)
    return Value(data, TensorType(data.shape, dtype))
