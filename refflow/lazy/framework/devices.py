"""Between a tensor on a placement and one tensor on each of its devices."""

from collections.abc import Mapping, Sequence
from typing import Any

from refflow.core import autodiff
from refflow.core.context import context
from refflow.core.dtypes import float32
from refflow.core.errors import require
from refflow.core.sharding import B, P, Sbp, split
from refflow.core.value import Shape, TensorType, Value
from refflow.dist.layout import Layout, Placement, region_shape, regions
from refflow.ops._shapes import common_dtype, replaced
from refflow.ops.shape.shaping import as_dtype, full
from refflow.ops.shape.slicing import concat
from refflow.runtime.graph.tracer import opaque
from refflow.runtime.relayout import to_layout


def each_device(placement: Placement) -> list[Placement]:
    return [Placement(placement.device, (rank,), (1,)) for rank in placement.ranks]


def along_all_axes(placement: Placement, sbp: Sbp) -> Layout:
    return Layout(placement, (sbp,) * len(placement.mesh))


def by_rows(placement: Placement, shape: Shape) -> Layout:
    return along_all_axes(placement, split(0) if shape else B)


def brought(x: Value, placement: Placement, wish: Sbp | None = None) -> Value:
    """x where an op is to run. As in OneFlow, what comes from one device arrives split by rows."""
    if x.layout is None:
        return x
    if wish is not None:
        return to_layout(x, along_all_axes(placement, wish))
    source = x.layout.placement
    if source == placement:
        return x
    if len(source.ranks) == 1 and x.shape and x.shape[0] >= len(placement.ranks) > 1:
        return to_layout(x, by_rows(placement, x.shape))
    if len(source.mesh) != len(placement.mesh) or len(placement.ranks) == 1:
        return to_layout(x, placement.broadcast())
    return to_layout(x, Layout(placement, tuple(B if sbp is P else sbp for sbp in x.layout.sbp)))


def pieces_of(x: Value, placement: Placement, sbp: Sbp) -> list[Value]:
    """What each device holds when x lies as `sbp`. Backward, the gradients of copies add up."""
    layout = along_all_axes(Placement.of(placement.device, placement.ranks), sbp)
    x = to_layout(x, layout)
    types = [TensorType(region_shape(r), x.dtype) for r in regions(x.shape, layout).values()]

    def cut(shards: Mapping[int, Any]) -> list[Value]:
        return [
            Value({r: shards[r] for r in device.ranks if r in shards}, type, device.broadcast())
            for type, device in zip(types, each_device(placement), strict=True)
        ]

    pieces = list(opaque("pieces", lambda whole: cut(whole.shards), cut({}))(x))

    def pullback(cotangents: list[Value | None]) -> list[Value | None]:
        found = zip(cotangents, types, strict=True)
        parts = [full(shape, 0, dtype) if dy is None else dy for dy, (shape, dtype) in found]
        return [joined(parts, placement, _dual(sbp))]

    if x.node is not None and context.grad_enabled:
        autodiff.record_function("pieces", [x], pieces, pullback)
    return pieces


def joined(pieces: Sequence[Value], placement: Placement, sbp: Sbp) -> Value:
    """The tensor of which each device holds one piece: a slice, or a term of a sum."""
    devices, shape = each_device(placement), pieces[0].shape
    require(len(pieces) == len(devices), f"it needs one blob for each of {len(devices)} devices")
    layout = along_all_axes(Placement.of(placement.device, placement.ranks), sbp)
    if sbp.axis is not None:
        layout.check_fits(shape)
        shape = replaced(shape, sbp.axis, sum(piece.shape[sbp.axis] for piece in pieces))
    if [p.shape for p in pieces] != [region_shape(r) for r in regions(shape, layout).values()]:
        require(sbp.axis is not None, "the shapes differ")
        gathered = [to_layout(piece, devices[0].broadcast()) for piece in pieces]
        return to_layout(concat(*gathered, axis=sbp.axis), layout)
    if context.casting and len({piece.dtype for piece in pieces}) > 1:  # only some became half
        pieces = [as_dtype(piece, float32) for piece in pieces]
    pieces = [to_layout(p, device.broadcast()) for p, device in zip(pieces, devices, strict=True)]
    type = TensorType(shape, common_dtype(*pieces))

    def join(*parts: Value) -> list[Value]:
        return [Value({r: shard for x in parts for r, shard in x.shards.items()}, type, layout)]

    (whole,) = opaque("joined", join, [Value(None, type, layout)])(*pieces)

    def pullback(cotangents: list[Any]) -> Sequence[Value | None]:
        return pieces_of(cotangents[0], placement, _dual(sbp))

    if context.grad_enabled and any(piece.node is not None for piece in pieces):
        autodiff.record_function("joined", pieces, [whole], pullback)
    return whole


def _dual(sbp: Sbp) -> Sbp:
    return {B: P, P: B}.get(sbp, sbp)
