"""Moves among the tensors of the run on several ranks, each with its relation to the one rank's."""

import math
from collections.abc import Callable, Container, Iterator
from functools import cached_property
from typing import NamedTuple

from refflow.debug.alignment import Alignment, Match
from refflow.debug.records import Call, Statement
from refflow.debug.relations import Grade, Relation
from refflow.debug.runs import Node, Slot
from refflow.debug.sources import Sources, is_other

_MOST_READS = 8


class Spot(NamedTuple):
    """A tensor, as one rank has it."""

    slot: Slot
    rank: int

    @classmethod
    def given(cls, node: Node, rank: int) -> "Spot":
        return cls(Slot(node, "outputs", 0), rank)

    @classmethod
    def taken(cls, node: Node, rank: int) -> "Spot":
        return cls(Slot(node, "inputs", 0), rank)

    @property
    def node(self) -> Node:
        return self.slot.node

    @property
    def call(self) -> Call:
        return self.slot.node.calls[self.rank]

    @property
    def site(self) -> str:
        return self.slot.node.site

    @property
    def is_input(self) -> bool:
        return self.slot.side == "inputs"

    @property
    def size(self) -> int:
        return math.prod(self.slot.operands.get(self.rank, self.slot.operand).shape)

    @property
    def joins(self) -> bool:
        return self.call.way in ("collective", "to_global")

    @property
    def is_copy(self) -> bool:
        call = self.call
        return call.way is None and [x.pieces for x in call.inputs] == [call.outputs[0].pieces]

    @property
    def gathers(self) -> bool:
        is_collective = self.call.way == "collective"
        return is_collective and self.size > math.prod(self.call.inputs[0].shape)

    @property
    def scales(self) -> bool:
        """Whether the program itself applies a plain number to a tensor here."""
        call = self.call
        is_own = not (self.is_derived or call.traits & {"wrapper", "update"})
        return (
            is_own and "pointwise" in call.traits and len(call.inputs) == 1 and bool(call.settings)
        )

    @property
    def is_derived(self) -> bool:
        """Whether autodiff made the call, and no `backward` or hook of the program's."""
        return self.call.phase == "backward" and len(self.call.stack) == 1


class Walk:
    def __init__(self, alignment: Alignment, sources: Sources) -> None:
        self.alignment, self.sources = alignment, sources
        self.one, self.many = alignment.one, alignment.many

    def match(self, spot: Spot) -> Match:
        return (self.alignment.use if spot.is_input else self.alignment.result)(*spot)

    def relation(self, spot: Spot) -> Relation:
        return self.match(spot).relation

    def grade(self, spot: Spot) -> Grade:
        return self.match(spot).grade

    def statement(self, spot: Spot) -> Statement | None:
        return self.sources.ranks[spot.rank].of(spot.call)

    def guards(self, statement: Statement | None, rank: int) -> list[Statement]:
        return self.sources.guards(self.sources.ranks[rank], statement)

    def inputs(self, spot: Spot) -> list[Spot]:
        """Those on every rank that has a part in the result, and any that gave a setting."""
        node, rank = spot.node, spot.rank
        if (sender := self.many.sender(node, rank)) and spot.call.peer is not None:
            return [Spot.taken(sender, spot.call.peer)]
        is_joint = spot.joins or self.alignment.twin(node)
        found: dict[object, Spot] = {}
        for own in sorted(node.calls, key=lambda x: x != rank) if is_joint else [rank]:
            for at in range(len(node.calls[own].inputs)):
                slot = Slot(node, "inputs", at)
                maker = self.many.maker(slot, own)
                is_whole = maker is None or self.alignment.twin(maker.node)
                found.setdefault((at, maker, is_whole or own), Spot(slot, own))
        if found and not self.changed_settings(spot):
            return list(found.values())
        reads = (Spot.taken(x, rank) for x in self.sources.reads(self.statement(spot), rank))
        return [*found.values(), *[x for x in reads if x.call.time < spot.call.time][-_MOST_READS:]]

    def maker(self, spot: Spot) -> Spot | None:
        """The result that an input is. A result is its own."""
        slot = self.many.maker(*spot) if spot.is_input else spot.slot
        return None if slot is None else Spot(slot, spot.rank)

    def users(self, result: Spot) -> list[Spot]:
        found = (Spot.given(node, result.rank) for node in self.many.users(*result))
        return [x for x in found if x.call.outputs]

    def onward(self, result: Spot, most: int) -> Iterator[list[Spot]]:
        """The ways from a result to the first few that are made of it, shortest first."""
        paths, seen = [[result]], {result}
        for path in paths:
            for user in self.users(path[-1]):
                if user not in seen and len(seen) <= most:
                    seen.add(user)
                    paths.append([*path, user])
                    yield paths[-1]

    def results(self, rank: int, step: int) -> Iterator[Spot]:
        """In the order in which the rank made them."""
        for number, call in enumerate(self.many.processes[rank].calls):
            if call.step == step and call.outputs and (node := self.many.node(rank, number)):
                yield Spot.given(node, rank)

    def changed_settings(self, spot: Spot) -> dict[str, object]:
        """The one rank's value of each that some rank has otherwise."""
        twins = self.one.by_key.get(spot.node.key, [])
        other = None if self.alignment.twin(spot.node) else self.match(spot).other
        if other and other.node in twins:
            twins = [other.node]
        known = twins[min(spot.node.turn, len(twins) - 1)].call.settings if twins else {}
        return {
            name: wanted
            for name, wanted in known.items()
            if any(is_other(x.settings.get(name), wanted) for x in spot.node.calls.values())
        }

    def paths_to(
        self, end: Spot, follows: Callable[[Spot, Spot], bool], shunned: Container[Spot] = ()
    ) -> list[list[Spot]]:
        """From each far end of the tensors behind it, by steps that it `follows`. Oldest first."""
        later: dict[Spot, Spot | None] = {end: None}
        waiting, paths = [end], []
        for spot in waiting:
            before = [self.maker(spot)] if spot.is_input else self.inputs(spot)
            followed = [x for x in dict.fromkeys(before) if x and follows(spot, x)]
            fresh = [x for x in followed if x not in later and x not in shunned]
            later |= dict.fromkeys(fresh, spot)
            waiting += fresh
            if not followed:
                paths.append([spot, *(x for x in _chain(spot, later) if not x.is_input)])
        return sorted(paths, key=lambda path: path[0].call.time)

    def kept_form(self, spot: Spot) -> list[Spot]:
        """From the call that left each rank with only a share or a piece, to this tensor."""
        is_share = self.grade(spot) == Grade.SHARE

        def follows(_: Spot, earlier: Spot) -> bool:
            relation = self.relation(earlier)
            return relation.grade == Grade.SHARE if is_share else relation.is_split

        return next(iter(self.paths_to(spot, follows)), [spot])

    def delivery(self, use: Spot, most: int = 8) -> list[Spot]:
        """The last results on the way to an input, latest first, as far as a collective."""
        found: list[Spot] = []
        while len(found) < most and (made := self.maker(use)):
            found.append(made)
            inputs = self.inputs(made)
            later = [x for x in inputs if (y := self.maker(x)) and y.call.phase == made.call.phase]
            if not inputs or made.call.way in ("collective", "message"):
                break
            use = (later or inputs)[0]
        return found

    def is_gradient(self, result: Spot) -> bool:
        """Whether it is of the backward pass, or is made from that in a few steps."""
        while result.call.phase != "backward" and result.call.inputs:
            way = self.delivery(Spot.taken(result.node, result.rank))
            if any(x.call.phase == "backward" for x in way):
                return True
            if not (way and way[-1].joins):
                break
            result = way[-1]
        return result.call.phase == "backward"

    @cached_property
    def piece_lengths(self) -> set[int]:
        """The sizes that the ranks' tensors have at first, where the one rank's are larger."""
        found = set()
        for node in (x for x in self.many.nodes if not x.call.step and x.call.outputs):
            for other in self.one.by_key.get(node.key, ())[:1]:
                pairs = zip(node.call.outputs[0].shape, other.call.outputs[0].shape, strict=False)
                found |= {own for own, whole in pairs if 1 < own < whole}
        return found

    def loss_before(self, spot: Spot) -> Spot | None:
        """The result from which the latest backward pass started."""
        calls = self.many.processes[spot.rank].calls
        site = None
        for number in range(calls.index(spot.call), -1, -1):
            call = calls[number]
            if call.phase == "backward" and call.subject not in ("", "accumulate_grad"):
                site = call.stack[-1:]
            elif call.phase == "forward" and call.outputs and call.stack[:1] == site:
                node = self.many.node(spot.rank, number)
                return Spot.given(node, spot.rank) if node else None
        return None


def _chain(spot: Spot, later: dict[Spot, Spot | None]) -> Iterator[Spot]:
    while following := later[spot]:
        yield (spot := following)
