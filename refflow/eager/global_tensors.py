"""Tensors that lie on a placement."""

from collections.abc import Sequence

from refflow.core.errors import DistributionError
from refflow.core.value import TensorType, Value
from refflow.dist.layout import Layout, region_shape, regions
from refflow.eager import placements
from refflow.eager import sbp as sbps
from refflow.eager.tensors import Tensor, attribute, method
from refflow.runtime import pieces
from refflow.runtime.relayout import to_layout

Sbps = sbps.sbp | Sequence[sbps.sbp]


def layout_of(placement: placements.placement | None, sbp: Sbps | None) -> Layout:
    if placement is None or sbp is None:
        raise DistributionError("a global tensor needs both a placement and an sbp")
    return Layout.of(placement.value, sbps.per_axis(sbp))


def _layout(tensor: Tensor, wanted: str) -> Layout:
    layout: Layout | None = tensor.value.layout
    if layout is None:
        raise DistributionError(f"a local tensor has no {wanted}")
    return layout


def _placement(tensor: Tensor) -> placements.placement:
    return placements.placement.of(_layout(tensor, "placement").placement)


def _sbp(tensor: Tensor) -> tuple[sbps.sbp, ...]:
    return tuple(map(sbps.sbp, _layout(tensor, "sbp").sbp))


attribute("placement", _placement)
attribute("sbp", _sbp)


@method("to_global")
def to_global(
    input: Tensor,
    placement: placements.placement | None = None,
    sbp: Sbps | None = None,
    *,
    grad_sbp: Sbps | None = None,
    check_meta: bool = True,
    copy: bool = False,
) -> Tensor:
    value = input.value
    if value.layout is None:
        if grad_sbp is not None:
            raise TypeError("grad_sbp applies only to a tensor that is already global")
        return Tensor(pieces.to_global(value, layout_of(placement, sbp)))
    layout = layout_of(placement or _placement(input), _sbp(input) if sbp is None else sbp)
    return Tensor(to_layout(value, layout, sbps.per_axis(grad_sbp) if grad_sbp else None))


@method("to_local")
def to_local(input: Tensor, *, copy: bool = False) -> Tensor:
    """This rank's piece. When ranks are simulated, that is rank 0's."""
    return input if input.value.layout is None else Tensor(pieces.to_local(input.value))


@method("local_pieces")
def local_pieces(input: Tensor) -> dict[int, Tensor]:
    """The piece of each rank that this process holds. This is refflow's own, not OneFlow's."""
    where = regions(input.shape, _layout(input, "pieces"))
    return {
        rank: Tensor(Value(data, TensorType(region_shape(where[rank]), input.dtype)))
        for rank, data in input.value.data.items()
    }
