"""Carries out boxing plans. Both transports build each shard from the same parts in one order."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from refflow.core.dtypes import DType
from refflow.core.sharding import P
from refflow.core.value import TensorType, Value
from refflow.dist.boxing import Part, Piece, Step, plan
from refflow.dist.layout import Layout, Region, index_within, region_shape, regions, whole
from refflow.dist.transport import Message
from refflow.dist.world import world
from refflow.engines.base import Patch
from refflow.runtime.context import context
from refflow.runtime.listening import report_boxing


class Shards(dict[int, Any]):
    """A global tensor's data, by rank. Unlike a plain dict, its lifetime can be watched."""


def without_data(type: TensorType, layout: Layout) -> Shards:
    """Under an engine that holds no data, one placeholder stands for all the shards."""
    held = regions(type.shape, layout)
    rank = world().rank if world().rank in held else layout.placement.ranks[0]
    piece = TensorType(region_shape(held[rank]), type.dtype)
    return Shards({rank: context.engine.assemble(piece, (), has_gaps=True)})


def box(value: Value, target: Layout) -> Value:
    """The same tensor in another layout. A local value counts as held whole by every rank."""
    if value.layout == target:
        return value.with_node(None)
    target.check_fits(value.shape)
    result = Value(_moved(value, target), value.type, target)
    if context.listeners:
        report_boxing(value, result)
    return result


def _moved(value: Value, target: Layout) -> Shards:
    ranks = world().local_ranks(target.placement)
    if not context.engine.holds_data:
        return without_data(value.type, target)
    shards: Shards = value.data
    source = value.layout
    if source is None and P not in target.sbp and context.engine.is_uniform(value.data):
        places = regions(value.shape, target)
        views = {
            place: value.data[*index_within(place, whole(value.shape)), ...]
            for place in {places[rank] for rank in ranks}
        }
        return Shards({rank: views[places[rank]] for rank in ranks})
    if source is None:
        source = target.placement.broadcast()
        shards = Shards(dict.fromkeys(ranks, stored(value)))
    route = plan(value.shape, source, target)
    purpose = f"{route.collective} of {value.type} from {source} to {target}"
    for step in route.steps:
        shards = _perform(step, shards, value.dtype, purpose)
    return shards


def stored(value: Value) -> Any:
    """A local value's data as an array of the engine, even if it is a literal."""
    if value.is_literal:
        return context.engine.put(np.asarray(value.data, value.dtype.numpy))
    return value.data


def _perform(step: Step, shards: Shards, dtype: DType, purpose: str) -> Shards:
    transport = world()
    if transport.size > 1:
        received = _exchange(step, shards, dtype, purpose)
        if transport.rank not in step.pieces:
            return Shards()
        piece = step.pieces[transport.rank]
        return Shards({transport.rank: _build(piece, step.held, shards, received, dtype)})

    transport.bytes_sent.update({r: n * dtype.bytes for r, n in step.elements_sent.items()})
    built: dict[Any, Any] = {}
    result = Shards()
    for rank, piece in step.pieces.items():
        # Ranks that would build equal shards share one.
        if id(piece) not in built:
            recipe = piece.region, *((id(shards[p.source]), p.region) for p in piece.parts)
            if recipe not in built:
                built[recipe] = _build(piece, step.held, shards, {}, dtype)
            built[id(piece)] = built[recipe]
        result[rank] = built[id(piece)]
    return result


def _exchange(step: Step, shards: Shards, dtype: DType, purpose: str) -> dict[Part, Any]:
    """Sends what other processes need of this one, and returns the parts that it needs."""
    transport, engine = world(), context.engine
    rank = transport.rank
    group = next((group for group in step.groups if rank in group), None)
    if group is None:
        return {}
    packed: dict[Region, Any] = {}
    sends = []
    for source, destination, region in step.transfers():
        if source == rank:
            if region not in packed:
                data = shards[rank][*index_within(region, step.held[rank]), ...]
                packed[region] = np.ascontiguousarray(engine.get(data))
            sends.append(Message(destination, packed[region]))
    parts = step.pieces[rank].parts if rank in step.pieces else ()
    inbox = {p: np.empty(region_shape(p.region), dtype.numpy) for p in parts if p.source != rank}
    transport.exchange(group, purpose, sends, [Message(p.source, b) for p, b in inbox.items()])
    return {part: engine.put(buffer) for part, buffer in inbox.items()}


def _build(
    piece: Piece,
    held: Mapping[int, Region],
    shards: Shards,
    received: Mapping[Part, Any],
    dtype: DType,
) -> Any:
    patches = []
    for part in piece.parts:
        if part in received:
            data = received[part]
        else:
            data = shards[part.source]
            if part.region != held[part.source]:
                data = data[index_within(part.region, held[part.source])]
        patches.append(Patch(index_within(part.region, piece.region), data, part.adds))
    type = TensorType(region_shape(piece.region), dtype)
    if len(patches) == 1 and not piece.has_gaps:
        (part,) = piece.parts
        if part in received or part.region == held[part.source]:
            return context.engine.contiguous(patches[0].data, type)
    return context.engine.assemble(type, patches, piece.has_gaps)
