"""A tensor as another dtype, on another device, as Python's objects, and as a copy."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

import numpy as np

from refflow.core import autodiff, dtypes
from refflow.core.dtypes import Array, DType
from refflow.core.errors import DistributionError, OpError, RefflowError
from refflow.core.value import Value
from refflow.dist.layout import Layout
from refflow.eager.creation import tensor
from refflow.eager.devices import CPU, Device, DeviceLike
from refflow.eager.promotion import as_operand
from refflow.eager.sizes import as_axis
from refflow.eager.tensors import Leaf, Tensor, attribute, check_alike, method, wrap
from refflow.ops import shaping
from refflow.runtime import host
from refflow.runtime.graphs import is_traced
from refflow.runtime.relayout import to_layout


@method()
def to(
    input: Tensor,
    *targets: Any,
    device: DeviceLike | int = None,
    dtype: DType | None = None,
    copy: bool = False,
    non_blocking: bool = False,
) -> Tensor:
    """The targets are a device, a dtype, or a tensor that has both."""
    for target in targets:
        if isinstance(target, DType):
            dtype = target
        elif isinstance(target, bool):
            copy = target
        elif isinstance(target, Tensor):
            check_alike(input, target)
            dtype, device = target.dtype, target._device if target.is_local else None
        elif target not in (None, Tensor):  # `to(Tensor)` unwraps what a graph holds
            device = target
    if not isinstance(dtype, DType | None):
        raise TypeError(f"dtype must be a flow.dtype, not {dtype!r}")
    place = input._device if device is None else _device_of(device)
    if device is not None and input.is_global:
        if not isinstance(device, Device) and device != place.type:
            raise DistributionError(
                'Only string device without device id (eg. "cpu" or "cuda") is expected for '
                f"global tensor, but got {device}"
            )
        if place.type != input._held.layout.placement.device:
            placement, sbp = input._held.layout
            moved = to_layout(input.value, Layout(placement._replace(device=place.type), sbp))
            input, copy = wrap(moved, place), False
    if dtype is not None and dtype is not input.dtype:
        return wrap(shaping.cast(input.value, dtype=dtype), place)
    if copy or (input.is_local and place is not input._device):
        return wrap(shaping.identity(input.value), place)
    return input


def _device_of(given: Device | str | int) -> Device:
    return Device("cuda", given) if isinstance(given, int) else Device(given)


@method()
def cast(input: Tensor, dtype: DType) -> Tensor:
    return to(input, dtype=dtype)


for _name, _dtype in {
    "bool": dtypes.bool_,
    "byte": dtypes.uint8,
    "char": dtypes.int8,
    "short": dtypes.int16,
    "int": dtypes.int32,
    "long": dtypes.int64,
    "half": dtypes.float16,
    "bfloat16": dtypes.bfloat16,
    "float": dtypes.float32,
    "double": dtypes.float64,
}.items():
    method(_name)(lambda self, *, _dtype=_dtype: to(self, dtype=_dtype))

method("type_as")(lambda self, target: to(self, dtype=target.dtype))
method("cpu")(lambda self: to(self, "cpu"))
method("cuda")(lambda self, device=None, non_blocking=False: to(self, "cuda", device))


@method()
def clone(input: Tensor) -> Tensor:
    return input.wrap(shaping.identity(input.value))


@method()
def pin_memory(self: Tensor) -> Tensor:
    """Memory is logical, so this only marks a copy."""
    if self.device is not CPU:
        raise RefflowError(f"cannot pin a tensor on {self.device}: only CPU tensors can be pinned")
    if self._is_pinned:
        return self
    pinned = clone(self)
    pinned._is_pinned = True
    return pinned


def overwrite(target: Tensor, value: Value) -> Tensor:
    """Replaces every element. As in OneFlow, a leaf can be initialised with gradients enabled."""
    base = target if target._base is None else target._base
    with autodiff.recording(autodiff.mode.enabled and not isinstance(base.node, Leaf)):
        value = shaping.as_dtype(value, target.dtype)
        if value.shape != target.shape or value.is_literal:
            value = shaping.broadcast_to(value, shape=target._held.shape)
        return target.assign(value)


@method()
def copy_(self: Tensor, other: Tensor | Array, non_blocking: bool = False) -> Tensor:
    if not isinstance(other, Tensor):
        return overwrite(self, tensor(other, self.dtype, "cpu").value)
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


def _on_host(tensor: Tensor) -> Array:
    if is_traced(value := tensor.value):
        raise RefflowError("a tensor has no values while it is traced, as in a graph's build")
    return host.to_numpy(value)


@method("numpy")
def _(self: Tensor) -> Array:
    """A copy. numpy has no bfloat16 of its own, so that comes as float32."""
    dtype = dtypes.float32 if self.dtype is dtypes.bfloat16 else self.dtype
    return _on_host(self).astype(dtype.numpy, "C")


@method()
def item(self: Tensor) -> Any:
    if self._held.size != 1:
        raise ValueError(f"only a tensor of one element is a number, not one of {self.shape}")
    return _on_host(self).item()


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


def _own_attributes(tensor: Tensor) -> dict[str, Any]:
    """What the user or a subclass has set."""
    return {name: x for name, x in vars(tensor).items() if name not in Tensor.__annotations__}


def _rebuilt(kind: type[Tensor], value: Value, device: Device, requires_grad: bool) -> Tensor:
    result = object.__new__(kind)
    result._held, result._device = value.with_node(None), device
    return result.requires_grad_(requires_grad)


def _unpickled(
    kind: type[Tensor], array: Array, layout: Layout | None, device: Device, requires_grad: bool
) -> Tensor:
    value = host.from_numpy(array)
    return _rebuilt(kind, to_layout(value, layout) if layout else value, device, requires_grad)


@method("__deepcopy__")
def _(self: Tensor, memo: dict[int, Any]) -> Tensor:
    copy = memo[id(self)] = _rebuilt(type(self), self.value, self._device, self.requires_grad)
    copy._grad = deepcopy(self._grad, memo)
    vars(copy).update(deepcopy(_own_attributes(self), memo))
    return copy


@method("__reduce_ex__")
def _(self: Tensor, protocol: int) -> tuple[Callable[..., Tensor], tuple[Any, ...], Any]:
    array = _on_host(self)
    arguments = type(self), array, self._held.layout, self._device, self.requires_grad
    return _unpickled, arguments, _own_attributes(self) or None
