"""Collectives on each rank's local tensor. Each is the boxing that bears its name."""

from refflow.core.context import context
from refflow.core.sharding import B, P, Sbp, split
from refflow.core.value import Shape, TensorType, Value
from refflow.dist.layout import Layout, Placement
from refflow.dist.transport import needs_processes
from refflow.dist.world import launched_ranks, world
from refflow.runtime.graph.tracer import opaque
from refflow.runtime.listening import report_crossing
from refflow.runtime.movement import box
from refflow.runtime.pieces import as_piece, own_piece, piece_of

Side = tuple[Sbp, int | None]
"""An SBP over all ranks, or on one of them."""


def _converted(name: str, local: Value, shape: Shape, source: Side, target: Side) -> Value:
    if world().size == 1 and not launched_ranks():
        raise needs_processes(name)

    def layout(sbp: Sbp, rank: int | None) -> Layout:
        placement = Placement.of("cpu", range(world().size) if rank is None else [rank])
        world().local_ranks(placement)
        return Layout(placement, (sbp,))

    before, after = layout(*source), layout(*target)
    like = Value(None, TensorType(shape, local.dtype), after)

    def convert(own: Value) -> list[Value]:
        result = box(as_piece(own, before, shape), after)
        if context.listeners:
            report_crossing("collective", name, own, piece_of(result))
        return [result]

    return own_piece(opaque(name, convert, [like])(local)[0], is_reported=False)


def _stacked(local: Value) -> Shape:
    return (world().size * local.shape[0], *local.shape[1:])


def all_reduce(local: Value) -> Value:
    return _converted("all_reduce", local, local.shape, (P, None), (B, None))


def reduce(local: Value, root: int) -> Value:
    """The sum on `root`, and an empty tensor elsewhere."""
    return _converted("reduce", local, local.shape, (P, None), (B, root))


def reduce_scatter(local: Value) -> Value:
    """This rank's rows of the sum."""
    return _converted("reduce_scatter", local, local.shape, (P, None), (split(0), None))


def broadcast(local: Value, root: int) -> Value:
    return _converted("broadcast", local, local.shape, (B, root), (B, None))


def all_gather(local: Value) -> Value:
    """Every rank's rows, in rank order."""
    return _converted("all_gather", local, _stacked(local), (split(0), None), (B, None))


def gather(local: Value, root: int) -> Value:
    """Every rank's rows on `root`, and an empty tensor elsewhere."""
    return _converted("gather", local, _stacked(local), (split(0), None), (B, root))


def scatter(rows: Value, root: int) -> Value:
    """This rank's share of the rows that `root` has. On other ranks `rows` lends only its type."""
    return _converted("scatter", rows, rows.shape, (B, root), (split(0), None))


def all_to_all(local: Value) -> Value:
    """From [1, destination, ...] on each rank to [source, 1, ...]."""
    return _converted("all_to_all", local, _stacked(local), (split(0), None), (split(1), None))
