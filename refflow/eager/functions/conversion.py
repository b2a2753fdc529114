"""A tensor as another dtype, on another device, and as a copy."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

from refflow.core import dtypes
from refflow.core.dtypes import Array, DType
from refflow.core.errors import DistributionError, RefflowError
from refflow.core.value import Value
from refflow.dist.layout import Layout
from refflow.eager.functions.inspection import on_host
from refflow.eager.tensors import Tensor, check_alike, method, wrap
from refflow.eager.tensors.devices import CPU, Device, DeviceLike
from refflow.ops.shape import shaping
from refflow.runtime import host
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
        elif isinstance(target, type):  # a graph's blocks are asked for what they hold, by class
            return input if isinstance(input, target) else target()  # type: ignore[no-any-return]
        elif target is not None:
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
    array = on_host(self)
    arguments = type(self), array, self._held.layout, self._device, self.requires_grad
    return _unpickled, arguments, _own_attributes(self) or None
