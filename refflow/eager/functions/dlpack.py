"""Sharing memory with other libraries, through DLPack."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from refflow.core.dtypes import Array
from refflow.eager.functions.creation import from_numpy
from refflow.eager.tensors import Tensor

_HOST = (1, 0)


class _Producer:
    """numpy takes an object that hands out a capsule, and not the capsule itself."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _HOST


def shared_array(tensor: Tensor) -> Array:
    """The memory of the tensor, and of all its aliases."""
    array = tensor._shared().export(tensor._path.steps())
    strides = [step * array.itemsize for step in tensor.stride()]
    return array if array.size else as_strided(array, strides=strides)  # numpy would give zeros


def to_dlpack(tensor: Tensor) -> object:
    return shared_array(tensor).__dlpack__()


def from_dlpack(source: Any) -> Tensor:
    array = np.from_dlpack(source if hasattr(source, "__dlpack__") else _Producer(source))
    return from_numpy(array if hasattr(source, "__dlpack__") else _writable(array))


def _writable(array: Any) -> Any:
    """A bare capsule cannot say that it may be written, so numpy assumes that it may not."""
    interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
