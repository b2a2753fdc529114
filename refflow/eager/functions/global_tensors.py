"""Tensors that lie on a placement."""

import numpy as np

from refflow.core.context import context
from refflow.core.errors import DistributionError, RefflowError
from refflow.core.sharding import B
from refflow.core.value import TensorType, Value
from refflow.dist.layout import Layout, region_shape, regions
from refflow.dist.world import world
from refflow.eager import sbp as sbps
from refflow.eager.base import Tensor, TensorBase, placements, wrap
from refflow.eager.base.destinations import Sbps, layout_of
from refflow.eager.base.devices import Device
from refflow.ops.shape.shaping import identity
from refflow.runtime import host, pieces
from refflow.runtime.relayout import to_layout
from refflow.runtime.views import Path, Piece

__all__ = ["global_to_global", "local_pieces", "local_to_global", "to_global", "to_local"]


def _layout(tensor: TensorBase, wanted: str) -> Layout:
    layout: Layout | None = tensor._held.layout
    if layout is None:
        raise DistributionError(f"a local tensor has no {wanted}")
    return layout


def local_to_global(
    input: Tensor,
    placement: placements.placement | None = None,
    sbp: Sbps | None = None,
    *,
    check_meta: bool = True,
    copy: bool = False,
) -> Tensor:
    """The ranks always compare their pieces' types. As in OneFlow, the input stays the piece."""
    if input.is_global:
        raise DistributionError("local_to_global takes a local tensor")
    if placement is None or sbp is None:
        raise ValueError(
            "Converting a local tensor to global tensor must have placement and sbp parameters."
        )
    local, layout = input.value, layout_of(placement, sbp)
    result = wrap(pieces.to_global(local, layout), Device(placement.type))
    if not copy and input._device is result._device and context.engine.holds_data:
        storage, steps = input._shared(), input._path.steps()
        can_share = storage.is_one_piece(steps) and not storage.is_read_only
        if can_share and (not steps or input.is_contiguous()) and _is_piece(local, result._held):
            result._shared().tie(storage, steps)
    return result


def _is_piece(local: Value, joined: Value) -> bool:
    """Along a broadcast axis, the first rank's piece may have taken the place of this one's."""
    piece, engine = next(iter(joined.shards.values()), None), context.engine
    if piece is None or piece is local.data or world().size == 1 or B not in joined.layout.sbp:
        return piece is not None
    return np.array_equal(engine.get(piece), host.to_numpy(local), equal_nan=True)


def global_to_global(
    input: Tensor,
    placement: placements.placement | None = None,
    sbp: Sbps | None = None,
    *,
    grad_sbp: Sbps | None = None,
    check_meta: bool = False,
    copy: bool = False,
) -> Tensor:
    layout = layout_of(placement or input.placement, input.sbp if sbp is None else sbp)
    if check_meta:
        _check_agreed(f"{input._held!r} to {layout}")
    if layout == input._held.layout and not (grad_sbp or copy):
        return input
    value = to_layout(input.value, layout, sbps.per_axis(grad_sbp) if grad_sbp else None)
    return wrap(identity(value) if copy else value, Device(layout.placement.device))


def to_global(
    input: Tensor,
    placement: placements.placement | None = None,
    sbp: Sbps | None = None,
    *,
    grad_sbp: Sbps | None = None,
    **options: bool,
) -> Tensor:
    if input.is_global:
        return global_to_global(input, placement, sbp, grad_sbp=grad_sbp, **options)
    if grad_sbp is not None:
        raise TypeError("grad_sbp applies only to a tensor that is already global")
    return local_to_global(input, placement, sbp, **options)


def _own_device(tensor: Tensor) -> Device:
    return Device(_layout(tensor, "pieces").placement.device)


def to_local(input: Tensor, *, copy: bool = False) -> Tensor:
    """This rank's piece, as a view. When ranks are simulated, that is rank 0's."""
    if input.is_local:
        raise DistributionError("Expected global tensor for to_local but got local tensor!")
    value = pieces.to_local(input.value)
    if copy:
        return wrap(value, _own_device(input))
    piece = input._alias(value, input._shared(), Path(input._path, Piece(value.shape), value.shape))
    piece._device, piece._held.writes = _own_device(input), input._writes()
    return piece


def local_pieces(input: Tensor) -> dict[int, Tensor]:
    """The piece of each rank that this process holds. This is refflow's own, not OneFlow's."""
    where, device = regions(input.shape, _layout(input, "pieces")), _own_device(input)
    return {
        rank: wrap(Value(data, TensorType(region_shape(where[rank]), input.dtype)), device)
        for rank, data in input.value.shards.items()
    }


def check_meta_consistency(self: Tensor) -> None:
    """Every rank must call it, and have the same idea of the tensor."""
    _check_agreed(repr(self._held))


def _check_agreed(description: str) -> None:
    transport = world()
    found = transport.share(tuple(range(transport.size)), "check_meta_consistency", description)
    if len(set(found)) > 1:
        raise DistributionError(f"the ranks disagree on a global tensor: {'; '.join(found)}")


def _renamed(self: Tensor, *args: object, **kwargs: object) -> None:
    raise RefflowError("'consistent' was renamed in OneFlow 0.7: use to_global and is_global")


class GlobalMethods(TensorBase):
    local_to_global = local_to_global
    global_to_global = global_to_global
    to_global = to_global
    to_local = to_local
    local_pieces = local_pieces
    check_meta_consistency = check_meta_consistency
    to_consistent = is_consistent = _renamed

    @property
    def placement(self) -> placements.placement:
        return placements.placement.of(_layout(self, "placement").placement)

    @property
    def sbp(self) -> tuple[sbps.sbp, ...]:
        return tuple(map(sbps.sbp, _layout(self, "sbp").sbp))
