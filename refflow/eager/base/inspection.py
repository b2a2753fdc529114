"""What a tensor tells of itself: its sizes, and its values as Python's and numpy's objects."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from refflow.core import dtypes
from refflow.core.dtypes import Array
from refflow.core.errors import RefflowError
from refflow.eager.tensors import Tensor, attribute, method
from refflow.eager.tensors.sizes import as_axis
from refflow.runtime import host
from refflow.runtime.graphs import is_traced


def on_host(tensor: Tensor) -> Array:
    if is_traced(value := tensor.value):
        raise RefflowError("a tensor has no values while it is traced, as in a graph's build")
    return host.to_numpy(value)


@method("numpy", "to_numpy")
def _(self: Tensor) -> Array:
    """A copy. numpy has no bfloat16 of its own, so that comes as float32."""
    dtype = dtypes.float32 if self.dtype is dtypes.bfloat16 else self.dtype
    return on_host(self).astype(dtype.numpy, "C")


@method()
def item(self: Tensor) -> Any:
    if self._held.size != 1:
        raise ValueError(f"only a tensor of one element is a number, not one of {self.shape}")
    return on_host(self).item()


@method()
def size(self: Tensor, dim: int | None = None, *, idx: int | None = None) -> Any:
    dim = idx if dim is None else dim
    if dim is not None and not self.ndim:
        raise IndexError(f"dimension specified as {dim} but the tensor has no dimensions")
    return self.shape if dim is None else self._held.shape[as_axis(dim, self.ndim)]


@method("numel", "nelement")
def numel(input: Tensor) -> int:
    return input._held.size


@method()
def is_floating_point(input: Tensor) -> bool:
    return input.dtype.is_floating_point


def is_tensor(obj: object) -> bool:
    return isinstance(obj, Tensor)


@method("is_nonzero", "__bool__")
def is_nonzero(input: Tensor) -> bool:
    if numel(input) != 1:
        amount = "more than one value" if numel(input) else "no values"
        raise RefflowError(f"bool value of Tensor with {amount} is ambiguous")
    return bool(input.item())


def _is_cuda(self: Tensor) -> bool:
    layout = self._held.layout
    return (self._device.type if layout is None else layout.placement.device) == "cuda"


@method()
def get_device(self: Tensor) -> int:
    if not _is_cuda(self):
        raise RefflowError("get_device is only available for a GPU tensor")
    return self.device.index


method("dim", "ndimension")(lambda self: self.ndim)
method("element_size")(lambda self: self.dtype.bytes)
method("is_pinned")(lambda self: self._is_pinned)
method("tolist")(lambda self: self.numpy().tolist())
method("__float__")(lambda self: float(self.item()))
method("__int__")(lambda self: int(self.item()))


def _cuda_array_interface(self: Tensor) -> Any:
    """It exists only for a local tensor whose data is on a real GPU."""
    return self.value.data.__cuda_array_interface__


attribute("__cuda_array_interface__", _cuda_array_interface)
attribute("is_cuda", _is_cuda)
attribute("is_cpu", lambda self: not self.is_cuda)
attribute("is_sparse", lambda self: False)
attribute("is_lazy", lambda self: is_traced(self.value))
attribute("is_eager", lambda self: not self.is_lazy)


@method("__index__")
def _(self: Tensor) -> int:
    if self.dtype.is_floating_point or numel(self) != 1:
        raise TypeError("only integer tensors of a single element can be converted to an index")
    return int(self.item())


@method("__array__")
def _(self: Tensor, dtype: Any = None, copy: bool | None = None) -> Array:
    return np.asarray(self.numpy(), dtype)


@method("__len__")
def _length(self: Tensor) -> int:
    if not self.ndim:
        raise TypeError("a 0-d tensor has no length, and cannot be iterated")
    return self._held.shape[0]


@method("__iter__")
def _(self: Tensor) -> Iterator[Tensor]:
    return map(self.__getitem__, range(_length(self)))


@method("__format__")
def _(self: Tensor, spec: str) -> str:
    return format(self.item(), spec) if not self.ndim else object.__format__(self, spec)
