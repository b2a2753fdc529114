"""Walks back from an outcome that differs, to the call after which no relation holds again.

The walk passes only through tensors that are themselves off. So whatever the ranks do on the way
is never blamed if they later put it right.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from refflow.debug.alignment import Alignment, Match, is_telling
from refflow.debug.records import Call
from refflow.debug.relations import Grade, Relation, distance, size_of
from refflow.debug.runs import Node, Slot
from refflow.debug.sources import Sources

Kind = Literal[
    "rounding", "data", "random", "per rank", "claim", "setting", "skipped", "unreduced",
    "too early", "scale", "order", "mismatch", "local", "share",
]  # fmt: skip
_RECOVERY_CALLS = 8
_AMPLIFICATION = 30
"""An op may enlarge its inputs' rounding errors by this much, and be taken for innocent."""


class Spot(NamedTuple):
    """A tensor, as one rank has it."""

    slot: Slot
    rank: int

    @property
    def node(self) -> Node:
        return self.slot.node

    @property
    def call(self) -> Call:
        return self.slot.node.calls[self.rank]


@dataclass
class Cause:
    kind: Kind
    spot: Spot
    """The result that is first off."""
    path: list[Spot] = field(default_factory=list)
    """The results that follow from it, up to the outcome or to `user`."""
    user: Spot | None = None
    """The result that went wrong by using it."""


class Walk:
    def __init__(self, alignment: Alignment, sources: Sources) -> None:
        self._alignment, self._sources, self._many = alignment, sources, alignment.many
        self._innocent: set[Spot] = set()
        self._open: set[Spot] = set()
        self._losses: set[Spot | None] = set()
        self._recovers = cache(self._leads_back)

    def match(self, spot: Spot) -> Match:
        judge = self._alignment.use if spot.slot.side == "inputs" else self._alignment.result
        return judge(*spot)

    def inputs(self, spot: Spot) -> list[Spot]:
        """Those on every rank that has a part in the result."""
        node, rank = spot.node, spot.rank
        if (sender := self._many.sender(node, rank)) and spot.call.peer is not None:
            return [Spot(Slot(sender, "inputs", 0), spot.call.peer)]
        is_joint = spot.call.way in ("collective", "to_global") or self._alignment.twin(node)
        found: dict[object, Spot] = {}
        for own in sorted(node.calls, key=lambda x: x != rank) if is_joint else [rank]:
            for at in range(len(node.calls[own].inputs)):
                slot = Slot(node, "inputs", at)
                maker = self._many.maker(slot, own)
                is_whole = maker is None or self._alignment.twin(maker.node)
                found.setdefault((at, maker, is_whole or own), Spot(slot, own))
        if self.changed_settings(spot) or not found:
            reads = self._sources.reads(rank, self._sources.statement(node, rank))
            reads = [x for x in reads if x.calls[rank].time < spot.call.time]
            return [*found.values(), *(Spot(Slot(x, "inputs", 0), rank) for x in reads[-8:])]
        return list(found.values())

    def maker(self, use: Spot) -> Spot | None:
        slot = self._many.maker(*use)
        return None if slot is None else Spot(slot, use.rank)

    def changed_settings(self, spot: Spot) -> list[str]:
        twins = self._alignment.one.by_key.get(spot.node.key)
        if not twins:
            return []
        known = twins[min(spot.node.turn, len(twins) - 1)].call.settings
        return [
            name
            for name, wanted in known.items()
            if any(_is_other(x.settings.get(name), wanted) for x in spot.node.calls.values())
        ]

    def first_cause(self, outcome: Spot) -> Cause:
        """A backward pass from autodiff is right for its loss, so a faulty loss comes first."""
        found = self.cause(outcome)
        call = found.spot.call
        is_derived = call.phase == "backward" and len(call.stack) == 1 and call.way is None
        loss = self.loss_before(found.spot) if is_derived else None
        self._losses.add(loss)
        if (
            loss
            and found.kind != "rounding"
            and (self._is_lost(loss) or self.match(loss).grade == Grade.ODD)
        ):
            earlier = self.cause(loss)
            return found if earlier.kind == "rounding" else earlier
        return found

    def loss_before(self, spot: Spot) -> Spot | None:
        """The result from which the latest backward pass started."""
        calls = self._many.processes[spot.rank].calls
        site, is_inside = None, False
        for number in range(calls.index(spot.call), -1, -1):
            call = calls[number]
            is_inside |= call.phase == "backward"
            if call.phase == "backward" and call.subject not in ("", "accumulate_grad"):
                site = call.stack[-1:]
            elif is_inside and call.phase == "forward" and call.outputs and call.stack[:1] == site:
                node = self._many.node(spot.rank, number)
                return Spot(Slot(node, "outputs", 0), spot.rank) if node else None
        return None

    def cause(self, spot: Spot) -> Cause:
        if spot in self._open:  # the tensors behind it lead back to it
            return Cause("local", spot)
        self._open.add(spot)
        try:
            return self._cause(spot)
        finally:
            self._open.remove(spot)

    def _cause(self, spot: Spot) -> Cause:
        found = self.match(spot)
        if found.grade == Grade.LOST:
            return self._of_loss(spot)
        if found.grade == Grade.ODD:
            return self._of_oddity(spot)
        first, *path = self.share_chain(spot)
        return Cause("unreduced" if found.grade == Grade.SHARE else "share", first, path)

    def delivery(self, use: Spot) -> list[Spot]:
        """The last results on the way to an input, latest first, as far as a collective."""
        found: list[Spot] = []
        while len(found) < _RECOVERY_CALLS and (made := self.maker(use)):
            found.append(made)
            inputs = self.inputs(made)
            later = [x for x in inputs if (y := self.maker(x)) and y.call.phase == made.call.phase]
            if not inputs or made.call.way in ("collective", "message"):
                break
            use = (later or inputs)[0]
        return found

    def is_reduced_elsewhere(self, use: Spot) -> bool:
        """Whether the program also hands this tensor to a collective, by another way."""
        made = self.maker(use)
        waiting = [made.slot] if made else []
        for slot in waiting:
            for node in self._many.users(slot, use.rank) if len(waiting) < _RECOVERY_CALLS else ():
                result = Slot(node, "outputs", 0)
                if node.call.way == "collective":
                    return True
                if (
                    node is not use.node
                    and use.rank in result.operands
                    and node.key.phase == "forward"
                ):
                    waiting.append(result)
        return False

    def cut(self, use: Spot) -> Spot:
        """The call that made pieces of a whole, before any that only copied or reshaped them."""
        first = self.share_chain(use)[0]
        while True:
            made = self.maker(first) if first.slot.side == "inputs" else first
            if made is None:
                return first
            sizes = [math.prod(x.shape) for x in (*made.call.inputs, *made.call.outputs)]
            if len(made.call.inputs) != 1 or len(set(sizes)) > 1 or made.call.way:
                return made
            first = Spot(Slot(made.node, "inputs", 0), made.rank)

    def share_chain(self, spot: Spot) -> list[Spot]:
        """From the call that left each rank with only a share or a piece, to this tensor."""
        is_piece = self.match(spot).grade == Grade.EXACT

        def is_share(_: Spot, earlier: Spot) -> bool:
            match = self.match(earlier)
            if is_piece:
                return match.relation.form in ("pieces", "elements")
            return match.grade == Grade.SHARE

        return min(self._origins(spot, is_share), key=lambda path: path[0].call.time)

    def _origins(self, start: Spot, follows: Callable[[Spot, Spot], bool]) -> Iterator[list[Spot]]:
        """Each path back through tensors that it `follows`, from its far end. Nearest first."""
        later: dict[Spot, Spot | None] = {start: None}
        waiting = [start]
        for spot in waiting:
            if spot.slot.side == "inputs":
                before = [x for x in [self.maker(spot)] if x and follows(spot, x)]
            else:
                before = [x for x in self.inputs(spot) if follows(spot, x)]
            if not before:
                path: list[Spot] = [spot]
                while (following := later[path[-1]]) is not None:
                    path.append(following)
                yield [spot, *(x for x in path[1:] if x.slot.side == "outputs")]
            for x in before:
                if x not in later and x not in self._innocent:
                    later[x] = spot
                    waiting.append(x)
        self._seen = waiting

    def _is_lost(self, spot: Spot) -> bool:
        """For good: local indices and partial results have no counterpart, but lead back to one."""
        if self.match(spot).grade != Grade.LOST:
            return False
        made = self.maker(spot) if spot.slot.side == "inputs" else spot
        if made is None or self.match(made).grade != Grade.LOST:
            return True
        return not self._recovers(made.slot, made.rank, _RECOVERY_CALLS)

    def _leads_back(self, result: Slot, rank: int, calls: int) -> bool:
        node = result.node
        for user in self._many.users(result, rank) if calls else ():
            slot = Slot(user, "outputs", 0)
            if rank not in slot.operands or user.key.phase != node.key.phase:
                continue
            found = self.match(Spot(slot, rank))
            if found.grade == Grade.LOST:
                if self._recovers(slot, rank, calls - 1):
                    return True
            elif found.grade <= Grade.SHARE and self._is_evidence(slot):
                return True
        return False

    def _is_evidence(self, slot: Slot) -> bool:
        """A part of a faulty tensor, or a mask, may be right by chance."""
        sizes = [math.prod(x.shape) for x in (*slot.node.call.inputs, slot.operand)]
        is_part = len(sizes) == 2 and sizes[1] < sizes[0]
        parts = list(self._many.parts(slot).values())
        is_whole = self._alignment.twin(slot.node) is not None
        return slot.is_float and is_whole and not is_part and is_telling(parts)

    def _of_loss(self, spot: Spot) -> Cause:
        paths = list(self._origins(spot, lambda _, x: self._is_lost(x)))
        seen = self._seen
        # A call that the one rank never makes may have no counterpart, and yet be right.
        known = self._alignment.one.by_key

        def order(path: list[Spot]) -> tuple[bool, bool, float]:
            first = path[0]
            is_index = not first.slot.is_float and not self.match(first).relation.order
            # Shares that are gathered have no counterpart until the program combines them.
            is_gathered = self._gathers_shares(first)
            is_unknown = all(x.node.key not in known for x in path[:2])
            # This rank's part is right, and it is another's that spoils the whole.
            makers = [self.maker(Spot(first.slot, rank)) for rank in first.slot.operands]
            is_shared = first.slot.side == "inputs" and any(x and self._is_lost(x) for x in makers)
            return (
                is_unknown or is_gathered or is_shared,
                is_index and first.call.way is None,
                first.call.time,
            )

        paths.sort(key=order)
        vague = None
        for first, *path in paths:
            found = self._diagnosed(first, path)
            # How autodiff makes up a gradient depends on the split, so this may be no fault.
            call = found.spot.call
            if found.kind == "local" and call.phase == "backward" and call.inputs[0].layout:
                vague = vague or found
            elif found.kind != "rounding":
                return found
        if vague:
            return vague
        self._innocent.update(seen)
        return Cause("rounding", paths[0][0] if paths else spot)

    def _gathers_shares(self, spot: Spot) -> bool:
        inputs = self.inputs(spot) if spot.slot.side == "outputs" else []
        shares = [x for x in inputs if self.match(x).grade == Grade.SHARE]
        ends = (y.call for x in shares for y in [spot, *self.delivery(x)[:3]])
        return any(
            call.way == "collective"
            and math.prod(call.inputs[0].shape) < sum(math.prod(y.shape) for y in call.outputs)
            for call in ends
        )

    def _diagnosed(self, spot: Spot, path: list[Spot]) -> Cause:
        """Why a result is lost, though the inputs are not."""
        call = spot.call
        if spot.slot.side == "inputs":
            if self._is_borderline(spot, [x for x in [self.maker(spot)] if x]):
                return Cause("rounding", spot)
            return Cause("skipped" if self.maker(spot) else "data", spot, path)
        inputs = self.inputs(spot)
        matches = {x: self.match(x) for x in inputs}
        is_split = any(x.relation.form in ("pieces", "elements") for x in matches.values())
        if "per rank" in call.traits and (is_split or call.inputs[0].layout):
            return Cause("per rank", spot, path)
        if "random" in call.traits:
            return Cause("random", spot, path)
        if self._is_borderline(spot, inputs):
            return Cause("rounding", spot)
        for x, match in matches.items():
            if match.grade == Grade.ODD and self._is_to_blame(x, matches):
                return self._used_by(self._of_oddity(x), spot)
        for x, match in matches.items():
            is_mask = not x.slot.is_float and math.prod(x.slot.operand.shape) > 1
            if (
                match.grade == Grade.SHARE
                and call.way is None
                and not (is_mask or self._gathers_shares(spot))
            ):
                # In a ratio, or a loss of two terms, the share may well be meant.
                is_number = (
                    all(math.prod(y.shape) == 1 for y in call.inputs)
                    and match.relation.form == "sum"
                )
                grades = sorted(y.grade for y in matches.values())
                is_ratio = grades == [Grade.SHARE] * 2 or (
                    is_number and grades == [Grade.EXACT, Grade.SHARE] and self._is_loss(spot, path)
                )
                is_joined = any(y.call.way in ("collective", "to_global") for y in path[:4])
                if is_joined or is_ratio:
                    return Cause("too early", spot, path)
                return self._used_by(self.cause(x), spot)
        if call.way == "to_global":
            return Cause("claim", spot, path)
        if not call.inputs:
            return Cause("data" if call.way == "host" else "setting", spot, path)
        if odd := self._mismatched(matches):
            first, *rest = self.share_chain(odd)
            return Cause("mismatch", first, rest, spot)
        is_whole = all(
            x.relation.form == "equal" and x.grade == Grade.EXACT for x in matches.values()
        )
        changed = self.changed_settings(spot)
        if changed and (is_whole or "pointwise" in call.traits or "update" in call.traits):
            return Cause("setting", spot, path)
        if (is_whole or "update" in call.traits) and self._is_noise(spot, inputs):
            return Cause("rounding", spot)
        return Cause("local", spot, path)

    def _is_loss(self, spot: Spot, path: list[Spot]) -> bool:
        return any(x in self._losses for x in (spot, *path[:4]))

    def _is_noise(self, spot: Spot, inputs: list[Spot]) -> bool:
        """Whether the same work on the same inputs may well give this other result."""
        twin, call = self._alignment.twin(spot.node), spot.call
        sizes = [max(map(size_of, self._many.parts(x.slot).values()), default=0) for x in inputs]
        if "update" in call.traits:  # Adam makes a whole step of any gradient, however small
            matches = [self._alignment.use(x.slot, x.rank) for x in inputs if x.slot.at == 1]
            is_updates = all(x.other and "update" in x.other.node.call.traits for x in matches)
            return (
                twin is not None
                and is_updates
                and any(self.match(x).relation.error for x in inputs)
            )
        own = max(map(size_of, self._many.parts(spot.slot).values()), default=0)
        tolerance = self._alignment.tolerance(call.step)
        if call.inputs[0].layout and own <= _AMPLIFICATION * tolerance * min(sizes, default=0):
            return True  # all but rounding has cancelled
        if twin is None or [x.shape for x in call.inputs] != [x.shape for x in twin.call.inputs]:
            return False
        others = [self._alignment.twin_slot(x.slot) for x in inputs]
        pairs = [
            self._alignment.loosely(x.slot, y, tolerance)
            for x, y in zip(inputs, others, strict=True)
            if y
        ]
        is_inexact = any(x.error for x in pairs) or call.inputs[0].layout is not None
        return is_inexact and all(x == Relation("equal") for x in pairs)

    @staticmethod
    def _used_by(cause: Cause, user: Spot) -> Cause:
        cause.user = cause.user or user
        return cause

    def _is_borderline(self, spot: Spot, inputs: list[Spot]) -> bool:
        """Whether the inputs' own small errors account for it, or a few flipped decisions."""
        other = self.match(spot).other
        matches = [self.match(x) for x in inputs]
        if other is None or not matches:
            return False
        error = _AMPLIFICATION * max(match.relation.error for match in matches)
        if error and self._alignment.loosely(spot.slot, other, error).grade <= Grade.SHARE:
            return True
        axes = {x.relation.axis for x in matches if x.relation.form != "equal"}
        if "pointwise" not in spot.call.traits or len(axes) != 1 or None in axes or not error:
            return False
        is_exact = all(match.grade == Grade.EXACT for match in matches)
        is_plain = is_exact and not self.changed_settings(spot)
        shapes = {x.shape for x in spot.call.inputs if x.shape}
        return (
            is_plain
            and len(shapes) == 1
            and not self._mismatched(dict(zip(inputs, matches, strict=True)))
        )

    def _is_to_blame(self, use: Spot, matches: dict[Spot, Match]) -> bool:
        """Under data parallelism every gradient of an activation is scaled, and rightly so."""
        relation = matches[use].relation
        if relation.order in ("permuted", "another") or math.isnan(relation.scale):
            return True
        if use.node.key.phase != "backward" or relation.form != "pieces":
            return True
        makers = [self.maker(x) for x in matches]
        return sum(x is not None and x.call.phase == "backward" for x in makers) > 1

    def _mismatched(self, matches: dict[Spot, Match]) -> Spot | None:
        """An input whose pieces are not those that go with another input's."""
        split = {x: match for x, match in matches.items() if match.relation.rows}
        for x, match in split.items():
            for y, other in split.items():
                rows, wanted = match.relation.rows, other.relation.rows
                is_alike = list(map(len, rows)) == list(map(len, wanted))
                if x == y or not is_alike or not match.relation.order:
                    continue
                if not self._fits(x, match, other) and not self._fits(y, other, match):
                    return x
        return None

    def _fits(self, spot: Spot, match: Match, other: Match) -> bool:
        whole = match.other and self._alignment.one.whole(match.other)
        axis, rows = match.relation.axis, other.relation.rows
        if whole is None or axis is None or np.concatenate(rows).max() >= whole.shape[axis]:
            return True
        own, wanted = (whole.take(np.concatenate(x), axis) for x in (match.relation.rows, rows))
        return distance(own, wanted) <= self._alignment.tolerance(spot.node.key.step)

    def _of_oddity(self, spot: Spot) -> Cause:
        is_scaled = self.match(spot).relation.scale != 1

        def follows(user: Spot, earlier: Spot) -> bool:
            match = self.match(earlier)
            if not is_scaled or match.grade != Grade.ODD:
                return match.grade == Grade.ODD and match.relation.scale == 1
            own, scale = self.match(user).relation.scale, match.relation.scale
            is_kept = math.isclose(own, scale, rel_tol=1e-3) or math.isnan(scale)
            rescales = user.slot.side == "outputs" and (
                user.call.way or self.changed_settings(user)
            )
            return scale != 1 and (is_kept or not rescales or "wrapper" in user.call.traits)

        paths = list(self._origins(spot, follows))
        first, *path = min(paths, key=lambda path: path[0].call.time, default=[spot])
        if first.slot.side == "inputs":
            return Cause("skipped" if self.maker(first) else "data", first, path)
        grades = [self.match(x).grade for x in self.inputs(first)]
        is_joining = len(grades) > 1 and set(grades) == {Grade.SHARE}  # the results of a loop
        for x in self.inputs(first) if is_scaled and not is_joining else ():
            # A factor that should be the same everywhere, such as a norm or a count.
            match = self.match(x)
            is_factor = math.prod(x.slot.operands[x.rank].shape) == 1
            if is_factor and first.call.way is None and x not in self._innocent:
                is_other = x.node is not first.node or len(first.call.inputs) > 1
                if match.grade == Grade.LOST or (match.grade == Grade.SHARE and is_other):
                    return self._used_by(self.cause(x), first)
        if is_scaled and (earlier := self._sum_of_copies(first)):
            return Cause("scale", earlier)
        return Cause("scale" if is_scaled else "order", first, path)

    def _sum_of_copies(self, later: Spot) -> Spot | None:
        """Earlier in the backward pass. What follows from it may pass for a mean on the way."""
        scale = self.match(later).relation.scale
        for node in self._many.nodes:
            call = node.calls.get(later.rank)
            if call is None or (call.step, call.phase) != (later.call.step, "backward"):
                continue
            if call.way == "collective" and call.outputs and call.time < later.call.time:
                before, after = (
                    Spot(Slot(node, side, 0), later.rank) for side in ("inputs", "outputs")
                )
                is_copy = self.match(before).relation == Relation("equal")
                if is_copy and math.isclose(self.match(after).relation.scale, scale, rel_tol=1e-3):
                    return after
        return None


def _is_other(own: object, wanted: object) -> bool:
    if isinstance(own, float) and isinstance(wanted, float):
        return not math.isclose(own, wanted, rel_tol=2e-5)
    return own != wanted
