"""Finds, for a tensor of the run on several ranks, what it is in the run on one.

The two runs need not make the same calls. A node's twin, from the same line at the same turn, is
tried first; then the line's other turns, singly and together; then any tensor with like values.
"""

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from refflow.core.dtypes import Array
from refflow.debug.relations import NONE, Grade, Relation, energy, relate, size_of
from refflow.debug.runs import Key, Node, Run, Side, Slot

_TOLERANCE, _HALF_TOLERANCE = 2e-5, 1e-2
_NOISE = 0.03
"""A gradient this much smaller than the step's largest may be what cancellation has left."""
_MOST_TURNS = 8


class Match(NamedTuple):
    relation: Relation
    other: Slot | None
    """The one-rank tensor that it was compared with."""

    @property
    def grade(self) -> Grade:
        return self.relation.grade


_UNMATCHED = Match(NONE, None)
_UNDIVIDED = Relation("pieces", order="same")


class Alignment:
    def __init__(self, one: Run, many: Run) -> None:
        self.one, self.many, self.ranks = one, many, len(many.processes)
        is_half = any("half" in node.call.traits for node in one.nodes)
        self._tolerance = _HALF_TOLERANCE if is_half else _TOLERANCE
        self._joint, self._alone = cache(self._jointly), cache(self._by_itself)
        self._pooled, self._floor = cache(self._as_pools), cache(self._gradient_floor)
        self._gradients = cache(self._gradients_of)
        self._index, self._results = cache(self._by_energy), cache(self._results_of)
        pairs = itertools.pairwise(x for x in one.nodes if x.call.way is None)
        self._passes = Counter(
            y.key.step for x, y in pairs if x.key.phase != y.key.phase == "backward"
        )
        """How many backward passes each step has."""
        self._has_more_steps = many.steps > one.steps + 1
        self._steps: dict[int, list[Node]] = defaultdict(list)
        for node in one.nodes:
            self._steps[node.key.step].append(node)

    def tolerance(self, step: int) -> float:
        return self._tolerance * (1 + step / 2)

    def twin(self, node: Node) -> Node | None:
        """There is one if each rank that runs the line does so as often as the one rank does."""
        own, others = self.many.by_key[node.key], self.one.by_key.get(node.key, [])
        is_regular = len(own) == len(others) and own[0].calls.keys() == own[-1].calls.keys()
        return others[node.turn] if is_regular else None

    def twin_slot(self, slot: Slot) -> Slot | None:
        twin = self.twin(slot.node)
        if twin is None or len(twin.call.inputs) != len(slot.node.call.inputs):
            return None
        return other if (other := slot._replace(node=twin)).operands else None

    def result(self, slot: Slot, rank: int) -> Match:
        """Ranks that run different stages from one line are each judged alone."""
        if "boxing" in slot.node.call.traits and slot.node.call.inputs:
            return self.use(Slot(slot.node, "inputs", 0), rank)
        found = self._joint(slot)
        if found.relation.form == "extreme" and not self._is_chosen(slot, rank):
            found = found._replace(relation=Relation("drift"))
        is_apart = self.twin(slot.node) is None or len(slot.node.calls) == 1
        is_apart &= found.relation is not _UNDIVIDED and not self._repeats_work(found)
        if found.grade > Grade.EXACT and is_apart and rank in slot.operands:
            alone = self._alone(slot, rank)
            if found.grade > Grade.SHARE or alone.relation == Relation("equal"):
                return min(found, alone, key=lambda match: match.grade)
        return found

    def use(self, slot: Slot, rank: int) -> Match:
        """An input is what its maker gave, unless the one rank uses another tensor here."""
        maker, twin = self.many.maker(slot, rank), self.twin_slot(slot)
        is_gradient = "update" in slot.node.call.traits and slot.at == 1 and slot.operand.layout
        if (
            is_gradient
            or maker is None
            or maker.operands[rank].pieces != slot.operands[rank].pieces
        ):
            if maker is not None and "boxing" in slot.node.call.traits:
                return self.result(maker, rank)
            found = self._joint(slot)
            is_known = twin is not None or found.grade < Grade.LOST
            return found if is_known else self._alone(slot, rank)
        own = self._joint(slot) if twin else _UNMATCHED
        if own.grade == Grade.EXACT:
            return own
        made = self.result(maker, rank)
        if own.relation.form == "extreme" and made.relation.form == "drift":
            return made
        is_swapped = (
            twin is not None
            and slot.operand.layout is None
            and maker.node.calls.keys() <= slot.node.calls.keys()
            and (
                made.other is None
                or made.other.content != twin.content
                or not self.twin(maker.node)
            )
            and (
                len(slot.node.key.stack) > 1
                or slot.node.key.phase != "backward"
                or not self.twin(maker.node)
            )
        )
        return own if is_swapped or own.grade < made.grade else made

    def _is_chosen(self, result: Slot, rank: int) -> bool:
        """A rank that is right may happen to have the largest number. A true maximum is picked."""
        own = self.many.parts(result).get(rank, np.zeros(0))
        for at in range(len(result.node.call.inputs) if own.size == 1 else 0):
            use = Slot(result.node, "inputs", at)
            given = self.many.parts(use).get(rank, np.zeros(0))
            if (
                np.isin(abs(own), abs(given)).all()
                or self.use(use, rank).relation.form == "extreme"
            ):
                return True
        return own.size != 1 or not result.node.call.inputs

    def loosely(self, slot: Slot, other: Slot, tolerance: float) -> Relation:
        parts, whole = self.many.parts(slot), self.one.whole(other)
        if whole is None or not parts:
            return NONE
        return relate(list(parts.values()), whole, self.ranks, tolerance)

    def _jointly(self, slot: Slot) -> Match:
        parts = list(self.many.parts(slot).values())
        if not parts:
            return Match(Relation("equal"), None)
        node, twin = slot.node, self.twin_slot(slot)
        if twin is None and node.key not in self.one.by_key and not any(map(np.any, parts)):
            return Match(Relation("equal"), None)  # a buffer, or a gradient that was not needed
        if twin is None and self._is_undivided(slot) and is_telling(parts):
            return Match(_UNDIVIDED, next(iter(self._turns(slot)), None))
        best = self._best(slot, parts, [twin] if twin else [])
        if best.grade <= Grade.SHARE:
            return best
        # How a backward pass, or an op on global tensors, is made up depends on the split.
        is_loose = twin is None or node.key.phase == "backward"
        found = self._best(slot, parts, (x for x in self._turns(slot) if x != twin))
        if twin and not is_loose:
            if found.grade == Grade.EXACT and is_telling(parts) and best.grade == Grade.LOST:
                return found._replace(relation=replace(found.relation, order="another"))
            return self._regrouped(slot, best)
        best = _better(best, found)
        if self._repeats_work(best):
            return best
        if best.grade > Grade.SHARE:
            best = _better(best, self._best(slot, parts, self._lookalikes(slot, parts)))
        if best.grade > Grade.SHARE and not twin:
            best = _better(best, self._pooled(node.key, slot.side, slot.at))
        return self._regrouped(slot, best) if twin else best

    def _repeats_work(self, found: Match) -> bool:
        """All ranks have one piece, and take more steps for the others, as without a sampler."""
        return found.relation.order == "same" and self._has_more_steps

    def _regrouped(self, slot: Slot, best: Match) -> Match:
        """Micro-batches that are cut from each rank's piece have other rows than the one rank's."""
        key = slot.node.key
        if best.grade < Grade.LOST or len(self.many.by_key[key]) == 1 or key.phase == "update":
            return best
        statements = [node.call.statement for node in self.many.by_key[key]]
        is_repeated = self._passes[key.step] or len(set(statements)) == len(statements)
        if self._passes[key.step] == 1 or not is_repeated:
            return best
        found = self._pooled(key, slot.side, slot.at)
        if found.grade == Grade.LOST or found.relation.form in ("equal", "extreme"):
            return best
        if slot.operand.layout:  # no reduction over the ranks is due
            is_mean = (
                found.relation.form == "mean"
            )  # it passes for one if it is that much too large
            scale = len(self.many.by_key[key]) if is_mean else found.relation.scale
            return Match(Relation("elements", scale), best.other)
        own, whole = slot.operands.values(), best.other.operand.shape if best.other else ()
        is_rows = {x.shape[1:] for x in own} == {whole[1:]} and (
            sum(x.shape[0] for x in own if x.shape),
        ) == whole[:1]
        is_reduced = found.relation.form in ("sum", "mean")
        return found._replace(other=best.other) if is_rows or is_reduced else best

    def _is_undivided(self, slot: Slot) -> bool:
        """Each rank takes its share of a loop's turns, and yet all have the same tensors."""
        own, others = (run.by_key.get(slot.node.key, []) for run in (self.many, self.one))
        is_divided = sum(len(x.calls) for x in own) == len(others) > len(own)
        is_alike = len(set(slot.content)) == 1 < len(slot.node.calls)
        if not (is_divided and is_alike) or slot.operand.layout:
            return False
        held, wanted = (
            {y for x in nodes for y in slot._replace(node=x).content} for nodes in (own, others)
        )
        return len(held) == len(own) and len(wanted) == len(others)

    def _by_itself(self, slot: Slot, rank: int) -> Match:
        parts = [x for own, x in self.many.parts(slot).items() if own == rank]
        if not parts:
            return _UNMATCHED
        found = self._best(slot, parts, [*self._lookalikes(slot, parts), *self._turns(slot)])
        if found.relation.order == "incomplete" and self.twin(slot.node) is None:
            return found._replace(relation=replace(found.relation, order="interleaved"))
        return found

    def _best(self, slot: Slot, parts: Sequence[Array], others: Iterable[Slot]) -> Match:
        step, best = slot.node.call.step, _UNMATCHED
        is_gradient = "update" in slot.node.call.traits and slot[1:] == ("inputs", 1)
        floor = self._floor(slot.node.key.step) if is_gradient else 0.0
        for other in others:
            if (whole := self.one.whole(other)) is not None:
                relation = relate(parts, whole, self.ranks, self.tolerance(step), floor)
                best = _better(best, Match(relation, other))
                if best.grade <= Grade.SHARE:
                    break
        return best

    def _turns(self, slot: Slot) -> list[Slot]:
        nodes = self.one.by_key.get(slot.node.key, [])
        near = sorted(nodes, key=lambda node: abs(node.turn - slot.node.turn))[:_MOST_TURNS]
        return [other for node in near if (other := slot._replace(node=node)).operands]

    def _as_pools(self, key: Key, side: Side, at: int) -> Match:
        """All turns of a line together, as for micro-batches or experts."""
        slots = [x for node in self.one.by_key.get(key, []) if (x := Slot(node, side, at)).operands]
        wholes = [x for slot in slots for x in self.one.parts(slot).values()]
        nodes = self.many.by_key[key]
        parts = [x for node in nodes for x in self.many.parts(Slot(node, side, at)).values()]
        is_derived = key.phase != "forward" and len(nodes) != len(slots)
        if not (wholes and parts) or (slots[0].operand.layout and is_derived):
            return _UNMATCHED
        tolerance = self.tolerance(key.step)
        flat = np.concatenate([x.ravel() for x in wholes])
        found = relate([x.reshape(1, -1) for x in parts], flat, self.ranks, tolerance)
        if found.grade > Grade.SHARE and len({x.shape for x in [*parts, *wholes]}) == 1:
            summed = relate(parts, np.sum(wholes, 0), self.ranks, tolerance)
            averaged = relate(parts, np.mean(wholes, 0), self.ranks, tolerance)
            if len(nodes) == len(slots) and slots[0].operand.layout:
                averaged = NONE
            found = min(found, summed, averaged, key=lambda relation: relation.grade)
        return Match(found, slots[0])

    def _lookalikes(self, slot: Slot, parts: Sequence[Array]) -> Iterator[Slot]:
        if not is_telling(parts):
            return
        energies = [energy(x) for x in parts]
        sought = [energies[0], sum(energies), sum(set(energies))]
        if len({x.shape for x in parts}) == 1:
            sought += [energy(np.sum(parts, 0)), energy(np.max(parts, 0))]
        step = slot.node.key.step
        (known, slots), slack = self._index(step), 4 * self.tolerance(step)
        key = slot.node.key
        # A line that the one rank runs too must give what it gives there.
        is_own = slot.side == "outputs" and key in self.one.by_key and not slot.operand.layout
        is_own &= key.phase != "backward" and slot.node.call.way is None
        for scale in (1, self.ranks**2, self.ranks**-2):
            for wanted in dict.fromkeys(x * scale for x in sought):
                first, last = (
                    bisect.bisect(known, wanted * (1 + side * slack)) for side in (-1, 1)
                )
                near = slots[first:last]
                if "update" in slot.node.call.traits and slot[1:] == ("inputs", 1):
                    near = [x for x in near if x.content in self._gradients(key.step)]
                elif is_own:
                    near = [x for x in near if x.content in self._results(key)]
                yield from near[:_MOST_TURNS]

    def _gradients_of(self, step: int) -> set[tuple[bytes, ...]]:
        nodes = (x for x in self._steps[step] if "update" in x.call.traits)
        return {Slot(x, "inputs", 1).content for x in nodes}

    def _results_of(self, key: Key) -> set[tuple[bytes, ...]]:
        nodes = self.one.by_key[key]
        return {Slot(x, "outputs", at).content for x in nodes for at in range(len(x.call.outputs))}

    def _by_energy(self, step: int) -> tuple[list[float], list[Slot]]:
        sides: tuple[Side, ...] = ("outputs", "inputs")
        found: dict[object, tuple[float, Slot]] = {}
        for node in self._steps[step]:
            for side in sides:
                for at, x in enumerate(getattr(node.call, side)):
                    if (slot := Slot(node, side, at)).content not in found and x.pieces:
                        whole = self.one.whole(slot)
                        found[slot.content] = 0.0 if whole is None else energy(whole), slot
        ordered = sorted(found.values(), key=lambda pair: pair[0])
        return [size for size, _ in ordered], [slot for _, slot in ordered]

    def _gradient_floor(self, step: int) -> float:
        updates = (node for node in self._steps[step] if "update" in node.call.traits)
        gradients = (self.one.whole(Slot(node, "inputs", 1)) for node in updates)
        return _NOISE * max((size_of(x) for x in gradients if x is not None), default=0)


def _better(first: Match, second: Match) -> Match:
    is_news = first.other is None or (first.relation is NONE and second.relation is not NONE)
    return second if second.grade < first.grade or (is_news and second.other) else first


def is_telling(parts: Sequence[Array]) -> bool:
    """Zeros, ones and small counts are alike wherever they come from."""
    return any(x.size and (x.min() != x.max() or x.flat[0] % 0.25 != 0) for x in parts)
