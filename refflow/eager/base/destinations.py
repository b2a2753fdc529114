"""Where a new tensor is made: on a device, or in a layout."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypedDict

from refflow.core.context import context
from refflow.core.dtypes import DType
from refflow.core.errors import DistributionError
from refflow.core.sharding import B, P
from refflow.core.value import Shape, Value
from refflow.dist.layout import Layout
from refflow.eager import sbp as sbps
from refflow.eager.base import placements
from refflow.eager.base.devices import CPU, Device, DeviceLike, as_device
from refflow.eager.base.tensor import Tensor, wrap
from refflow.ops.shape.shaping import full
from refflow.runtime.relayout import to_layout

Sbps = sbps.sbp | Sequence[sbps.sbp]


def layout_of(placement: placements.placement | None, sbp: Sbps | None) -> Layout:
    if placement is None or sbp is None:
        raise DistributionError("a global tensor needs both a placement and an sbp")
    if not isinstance(placement, placements.placement):
        raise TypeError(f"placement must be a flow.placement, not {type(placement).__name__}")
    return Layout.of(placement.value, sbps.per_axis(sbp))


class Destination(NamedTuple):
    device: Device
    layout: Layout | None
    requires_grad: bool = False
    pin_memory: bool = False

    @property
    def is_global(self) -> bool:
        return self.layout is not None

    def holding(self, value: Value) -> Tensor:
        """A tensor with a value that every rank has."""
        tensor = wrap(to_layout(value, self.layout), self.device)
        if self.pin_memory:
            tensor._is_pinned = True
        return tensor.requires_grad_(True) if self.requires_grad else tensor

    def filled(self, shape: Shape, dtype: DType, fill: Callable[[Value], Value]) -> Tensor:
        """A tensor that each rank fills for its own piece, given a value that is split alike."""
        like = full(shape, 0, dtype)
        if self.layout is not None:
            whole = tuple(B if sbp is P else sbp for sbp in self.layout.sbp)
            like = to_layout(like, self.layout._replace(sbp=whole))
        return self.holding(fill(like))


class Where(TypedDict, total=False):
    """The keywords that all creation functions share."""

    device: DeviceLike
    placement: placements.placement | None
    sbp: Sbps | None
    requires_grad: bool
    pin_memory: bool


def destination_of(
    like: Tensor | None = None,
    *,
    device: DeviceLike = None,
    placement: placements.placement | None = None,
    sbp: Sbps | None = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Destination:
    """What is absent follows `like`."""
    if device is not None and placement is not None:
        raise DistributionError("a tensor lies on a device or on a placement; give only one")
    layout: Any = None
    if like is not None and like.is_global and device is None:
        layout = layout_of(placement or like.placement, like.sbp if sbp is None else sbp)
    elif placement is not None or sbp is not None:
        layout = layout_of(placement, sbp)
    elif like is None and (default := context.default_layout) is not None:
        layout = layout_of(*default)
        if device is not None:
            layout = layout._replace(
                placement=layout.placement._replace(device=Device(device).type)
            )
    if layout is not None:
        return Destination(Device(layout.placement.device), layout, requires_grad, pin_memory)
    device = as_device(device, CPU if like is None else like._device)
    return Destination(device, None, requires_grad, pin_memory)


def whole_beside(like: Tensor) -> dict[str, Any]:
    """The keywords that make a tensor on the device of another, or whole on each of its ranks."""
    if like.is_local:
        return {"device": like.device}
    return {"placement": like.placement, "sbp": [sbps.broadcast] * len(like.sbp)}
