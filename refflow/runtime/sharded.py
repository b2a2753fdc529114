"""Runs an op on global tensors: choose a signature, box the inputs, compute on each shard."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from refflow.core.context import context, using
from refflow.core.errors import DistributionError
from refflow.core.op import Attrs, Op, Primitive, as_tuple
from refflow.core.sharding import B, P, Shard, Signature, Window
from refflow.core.traits import Role
from refflow.core.value import Shape, TensorType, Value
from refflow.dist.choice import Candidate, Choice, Offer, Policy, choose
from refflow.dist.layout import Layout, Placement, Region, region_shape, regions, whole
from refflow.dist.world import world
from refflow.runtime.inference import AttrItems, result_types
from refflow.runtime.movement import Shards, box, stored, without_data
from refflow.runtime.partial_sums import has_strayed, without_summands


def signatures(op: Op[Any], types: Sequence[TensorType], attrs: Attrs) -> list[Signature]:
    """The op's own 1-D signatures, then the one with everything broadcast."""
    count = len(result_types(op, tuple(types), tuple(attrs.items())))
    own = op.sharding_rule(*types, **attrs) if op.sharding_rule else []
    return [*own, Signature((B,) * len(types), (B,) * count)]


def common_placement(inputs: Sequence[Value]) -> Placement:
    placements: list[Placement] = [x.layout.placement for x in inputs if x.layout is not None]
    if placements.count(placements[0]) < len(placements):
        raise DistributionError("the inputs lie on different placements")
    return placements[0]


def choice_for(op: Op[Any], inputs: Sequence[Value], attrs: Attrs) -> Choice:
    offers = tuple([Offer(x.type, x.layout and x.layout.sbp) for x in inputs])
    return _choice(op, offers, tuple(attrs.items()), common_placement(inputs).mesh, context.policy)


@lru_cache(maxsize=4096)
def _choice(
    op: Op[Any], offers: tuple[Offer, ...], attrs: AttrItems, mesh: Shape, policy: Policy
) -> Choice:
    listed = signatures(op, [offer.type for offer in offers], dict(attrs))
    return choose(listed, offers, mesh, policy, keeps_first=op.role(0) is Role.BASE)


def run(op: Op[Any], inputs: Sequence[Value], attrs: Attrs) -> Any:
    choice = choice_for(op, inputs, attrs)
    if context.call is not None:
        context.call.choice = choice
    return run_as(choice.winner, op, inputs, attrs)


def run_as(signature: Candidate, op: Op[Any], inputs: Sequence[Value], attrs: Attrs) -> Any:
    """The results lie as the signature says, and have the values that one device would give."""
    if not (context.engine.mends_partial_sums and any(P in s.outputs for s in signature.axes)):
        return _on_shards(signature, op, inputs, attrs)
    if not any(s.sums_first for s in signature.axes):
        found = _on_shards(signature, op, inputs, attrs)
        if not has_strayed(signature, op, inputs, as_tuple(found)):
            return found
    with using(listeners=()):  # tools show what OneFlow would move
        found = _on_shards(without_summands(signature), op, inputs, attrs)
        results = [
            box(y, Layout(y.layout.placement, sbp))
            for y, sbp in zip(as_tuple(found), signature.outputs, strict=True)
        ]
    return tuple(results) if isinstance(found, tuple) else results[0]


def _on_shards(signature: Candidate, op: Op[Any], inputs: Sequence[Value], attrs: Attrs) -> Any:
    placement = common_placement(inputs)
    boxed = [
        _brought(x, Layout(placement, sbp), op.role(position))
        for position, (x, sbp) in enumerate(zip(inputs, signature.inputs, strict=True))
    ]
    types = result_types(op, tuple([x.type for x in inputs]), tuple(attrs.items()))
    results = [
        Value(Shards(), type, Layout(placement, sbp))
        for type, sbp in zip(types, signature.outputs, strict=True)
    ]
    if context.engine.holds_data:
        _fill(results, op, boxed, attrs, world().local_ranks(placement))
        if isinstance(op, Primitive) and op.is_dynamic:
            results = [_with_actual_shape(results[0], op.name)]
    else:
        results = [Value(without_data(y.type, y.layout), y.type, y.layout) for y in results]
    return types.packed(results)


def _brought(x: Value, layout: Layout, role: Role) -> Value:
    if role is Role.LIKE:  # it lends only its shape, so no data need move
        return Value(_windows(x.shape, layout), x.type, layout)
    return x if x.layout is None and set(layout.sbp) == {B} else box(x, layout)


@lru_cache(maxsize=256)
def _windows(shape: Shape, layout: Layout) -> Mapping[int, Window]:
    """Ranks with the same region get the same object, and so share their result."""
    places = regions(shape, layout)
    windows = {place: _window(place, shape) for place in set(places.values())}
    return {rank: windows[place] for rank, place in places.items()}


def _window(region: Region, shape: Shape) -> Window:
    return Window(tuple(start for start, _ in region), region_shape(region), shape)


def _fill(
    results: list[Value], op: Op[Any], inputs: list[Value], attrs: Attrs, ranks: Sequence[int]
) -> None:
    values = [*inputs, *results]
    maps = [_regions_of(x, ranks) for x in values]
    computed: dict[Any, list[Any]] = {}
    for rank in ranks:
        places = [regions_by_rank[rank] for regions_by_rank in maps]
        data = [x.data if x.layout is None else x.shards[rank] for x in inputs]
        # Ranks with the same inputs share one result, so broadcast copies share their memory.
        shapes = [region_shape(place) for place in places]
        key = (*map(id, data), *(places if op.shard_formula else shapes))
        if key not in computed:
            local = [
                Value(own, TensorType(shape, x.dtype))
                for own, shape, x in zip(data, shapes, inputs, strict=False)
            ]
            if op.shard_formula and shapes != [x.shape for x in values]:
                windows = [_window(place, x.shape) for place, x in zip(places, values, strict=True)]
                shard = Shard(tuple(windows[: len(inputs)]), tuple(windows[len(inputs) :]))
                found = op.shard_formula(shard, *local, **attrs)
            else:
                found = op(*local, **attrs)
            computed[key] = [stored(y) for y in as_tuple(found)]
        for result, own in zip(results, computed[key], strict=True):
            result.shards[rank] = own


def _regions_of(value: Value, ranks: Sequence[int]) -> Mapping[int, Region]:
    if value.layout is None:
        return dict.fromkeys(ranks, whole(value.shape))
    return regions(value.shape, value.layout)


def _with_actual_shape(result: Value, name: str) -> Value:
    """Ranks outside the placement learn a data-dependent shape from the first one inside."""
    transport = world()
    shape = next((shard.shape for shard in result.shards.values()), None)
    if transport.size > 1:
        shapes = transport.share(tuple(range(transport.size)), name, shape)
        shape = shapes[result.layout.placement.ranks[0]]
    return Value(result.data, TensorType(tuple(shape or ()), result.dtype), result.layout)
