"""Between each rank's own tensor and the global one that they make up together."""

from typing import Any

from refflow.core import autodiff, dtypes
from refflow.core.context import context
from refflow.core.errors import DistributionError
from refflow.core.sharding import B, P, Sbp
from refflow.core.value import Shape, TensorType, Value
from refflow.dist.layout import Layout, Placement, region_shape, regions
from refflow.dist.transport import needs_processes
from refflow.dist.world import world
from refflow.ops.shape.shaping import full
from refflow.runtime.graph.tracer import opaque
from refflow.runtime.listening import report_crossing
from refflow.runtime.movement import Shards, box, stored
from refflow.runtime.relayout import to_layout


def as_piece(local: Value, layout: Layout, shape: Shape) -> Value:
    """The global tensor of which `local` is this rank's piece. Nothing is checked or moved."""
    rank = world().rank
    shards = Shards({rank: stored(local)} if rank in layout.placement.ranks else {})
    return Value(shards, TensorType(shape, local.dtype), layout)


def piece_of(value: Value) -> Value | None:
    """This rank's piece, if it has one. No trace records this."""
    rank = world().rank
    region = regions(value.shape, value.layout).get(rank)
    if region is None:
        return None
    return Value(value.shards.get(rank), TensorType(region_shape(region), value.dtype))


def own_piece(value: Value, is_reported: bool = True) -> Value:
    """This rank's piece. Outside the placement it is empty, with every size zero."""
    rank = world().rank
    region = regions(value.shape, value.layout).get(rank)
    if region is None:
        return full((0,) * max(value.ndim, 1), 0, value.dtype)
    type = TensorType(region_shape(region), value.dtype)

    def take(x: Value) -> list[Value]:
        piece = Value(x.shards.get(rank), type)
        if is_reported:
            report_crossing("to_local", "to_local", x, piece)
        return [piece]

    return opaque("to_local", take, [Value(None, type)])(value)[0]


def to_local(value: Value) -> Value:
    """Backward, the ranks' gradients for copies of one tensor add up."""
    result, layout, shape = own_piece(value), value.layout, value.shape

    def pullback(cotangents: list[Value | None]) -> list[Value | None]:
        (dy,) = cotangents
        assert dy is not None
        if world().size == 1 and layout.placement.ranks != (0,):
            raise needs_processes("the gradient of to_local over several ranks")
        return [_joined(dy, _swapped(layout, {B: P, P: B}), shape)]

    if value.node is not None and context.grad_enabled:
        autodiff.record_function("to_local", [value], [result], pullback)
    return result


def to_global(local: Value, layout: Layout) -> Value:
    """Joins the ranks' pieces. Along a broadcast axis, the first rank's piece is taken."""
    if world().size > 1:
        type = _agreed_type(local, layout)
        if world().rank not in layout.placement.ranks:
            return _joined(Value(None, type, node=local.node), layout, type.shape)
        return _joined(local, layout, type.shape)
    layout.check_fits(local.shape)
    if set(layout.sbp) != {B} and layout.placement.ranks != (0,):
        raise needs_processes(f"joining local tensors into {layout}")
    return _joined(local, layout, local.shape)


def of_first_rank(local: Value, placement: Placement) -> Value:
    """A local operand of a global op. Each process has its own, so the first rank's is taken."""
    is_shared = world().size == 1 or len(placement.ranks) == 1 or local.is_literal
    return local if is_shared else to_global(local, placement.broadcast())


def _joined(local: Value, layout: Layout, shape: Shape) -> Value:
    def join(own: Value) -> list[Value]:
        is_alone = world().size == 1
        joined = box(own if is_alone else as_piece(own, _first_copies(layout), shape), layout)
        report_crossing("to_global", "to_global", None if own.data is None else own, joined)
        return [joined]

    like = Value(None, TensorType(shape, local.dtype), layout)
    (result,) = opaque("to_global", join, [like])(local)

    def pullback(cotangents: list[Value | None]) -> list[Value | None]:
        (dy,) = cotangents
        assert dy is not None
        whole = to_layout(dy, _swapped(layout, {P: B}))
        if world().size == 1:  # the one program stands for the first rank, whichever that is
            return [to_local(to_layout(whole, Placement.of("cpu", [0]).broadcast()))]
        piece = to_local(to_layout(whole, _swapped(layout, {B: P, P: B})))
        return [piece if world().rank in layout.placement.ranks else None]

    if local.node is not None and context.grad_enabled:
        autodiff.record_function("to_global", [local], [result], pullback)
    return result


def _swapped(layout: Layout, swaps: dict[Sbp, Sbp]) -> Layout:
    return Layout(layout.placement, tuple(swaps.get(sbp, sbp) for sbp in layout.sbp))


def _first_copies(layout: Layout) -> Layout:
    """The layout without the ranks that hold further broadcast copies."""
    placement = layout.placement
    ranks = [
        rank
        for rank, place in placement.coordinates().items()
        if not any(index and sbp is B for index, sbp in zip(place, layout.sbp, strict=True))
    ]
    mesh = [1 if sbp is B else size for size, sbp in zip(placement.mesh, layout.sbp, strict=True)]
    return Layout(Placement.of(placement.device, ranks, mesh), layout.sbp)


def _agreed_type(local: Value, layout: Layout) -> TensorType:
    """The global type, from every rank's local one. All ranks reach the same verdict."""
    transport = world()
    transport.local_ranks(layout.placement)
    notes: list[Any] = transport.share(
        tuple(range(transport.size)), f"to_global as {layout}", [local.shape, local.dtype.name]
    )
    types = {
        r: TensorType(tuple(notes[r][0]), dtypes.named(notes[r][1])) for r in layout.placement.ranks
    }
    first = types[layout.placement.ranks[0]]
    found = ", ".join(f"{type} on rank {rank}" for rank, type in types.items())
    if len({(type.ndim, type.dtype) for type in types.values()}) > 1:
        raise DistributionError(f"to_global as {layout}: the pieces differ in kind: {found}")
    layout.check_fits(first.shape)

    def extent(axis: int) -> int:
        return sum(
            types[rank].shape[axis]
            for rank, place in layout.placement.coordinates().items()
            if not any(i and sbp.axis != axis for i, sbp in zip(place, layout.sbp, strict=True))
        )

    shape = tuple(map(extent, range(first.ndim)))
    if any(types[r].shape != region_shape(region) for r, region in regions(shape, layout).items()):
        raise DistributionError(
            f"to_global as {layout}: the pieces are not the balanced split of {shape}: {found}"
        )
    return TensorType(shape, first.dtype)
