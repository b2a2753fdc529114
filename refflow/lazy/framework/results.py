"""What a job or a watch hands to the program."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from refflow.core.dtypes import Array
from refflow.core.errors import RefflowError
from refflow.core.trees import map_leaves
from refflow.core.value import Value
from refflow.lazy.framework.buffers import HostType
from refflow.runtime.host import to_numpy


def _forwarded(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: function(self.numpy(), *args)


def fetched(value: Value) -> Array:
    if isinstance(value.dtype, HostType):
        raise RefflowError(f"a blob of {value.dtype.name} must be decoded to be fetched")
    return np.array(to_numpy(value), order="C")


class LocalBlob(NDArrayOperatorsMixin):
    """A copy of a blob's data on the host. It can stand wherever a numpy array does."""

    def __init__(self, arrays: Sequence[Array], is_dynamic: bool = False) -> None:
        self._arrays, self.is_dynamic = arrays, is_dynamic

    def numpy(self, parallel_id: int | None = None) -> Array:
        """One mirrored device's tensor, or all of them joined along the first axis."""
        if parallel_id is None and len(self._arrays) > 1:
            return np.concatenate(self._arrays)
        return self._arrays[parallel_id or 0]

    def numpy_list(self) -> list[Array]:
        return list(self._arrays)

    def parallel_num(self) -> int:
        return len(self._arrays)

    ndarray, ndarray_list = numpy, numpy_list

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.numpy(), name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        arrays, options = map_leaves(_as_array, (inputs, options))
        return getattr(ufunc, method)(*arrays, **options)

    __getitem__ = _forwarded(operator.getitem)
    __len__, __iter__ = _forwarded(len), _forwarded(iter)
    __bool__, __repr__, __format__ = _forwarded(bool), _forwarded(repr), _forwarded(format)
    __int__ = _forwarded(lambda array: int(array.item()))
    __float__ = _forwarded(lambda array: float(array.item()))
    __str__ = _forwarded(str)


def _as_array(operand: Any) -> Any:
    return operand.numpy() if isinstance(operand, LocalBlob) else operand


class Future:
    """The result of a job without a return annotation. The job has already run."""

    def __init__(self, result: Any) -> None:
        self._result = result

    def get(self) -> Any:
        return self._result

    def async_get(self, callback: Callable[[Any], None]) -> None:
        callback(self._result)
