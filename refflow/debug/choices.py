"""Moves the blame from where a difference begins to the choice behind it, which ran no op."""

import math
from collections import defaultdict

from refflow.debug.alignment import Alignment, is_telling
from refflow.debug.causes import Cause, Spot, Walk
from refflow.debug.evidence import Diagnosis, Evidence, Remark
from refflow.debug.relations import Grade
from refflow.debug.runs import Slot
from refflow.debug.sources import Sources, is_formula, is_wrapper


class Choices:
    def __init__(self, alignment: Alignment, sources: Sources, walk: Walk) -> None:
        self._alignment, self._sources, self._walk = alignment, sources, walk
        self._one, self._many = alignment.one, alignment.many
        self._evidence = Evidence(alignment, sources, walk)

    def left_out(self, found: Diagnosis, cause: Cause) -> None:
        """Its like is put right in a loop, as by a broadcast or a division, and it is not."""
        spot = cause.spot
        fault, own = self._walk.match(spot).relation, {x.node.key for x in (spot, *cause.path)}
        is_gradient = (
            cause.kind == "scale" and spot.call.phase == "backward" and spot.call.way is None
        )
        if not (is_gradient or (fault.form == "drift" and found.is_certain)):
            return
        for node in self._many.nodes:
            call = node.calls.get(spot.rank)
            if (
                call is None
                or (call.step, call.phase) != (spot.call.step, "forward")
                or node.key in own
            ):
                continue
            if (
                call.time < spot.call.time * is_gradient
                or len(call.inputs) != 1
                or not call.outputs
            ):
                continue
            if not (
                self._walk.changed_settings(Spot(Slot(node, "outputs", 0), spot.rank))
                if is_gradient
                else call.way == "collective"
            ):
                continue
            before, after = (
                self._walk.match(Spot(Slot(node, side, 0), spot.rank))
                for side in ("inputs", "outputs")
            )
            is_alike = (
                math.isclose(before.relation.scale, fault.scale, rel_tol=1e-3)
                if is_gradient
                else before.relation.form == "drift"
            )
            if is_alike and after.grade == Grade.EXACT and "wrapper" not in call.traits:
                sites = self._sources.choosers(call, spot.rank) or list(call.stack[1:2])
                what = "gradient" if is_gradient else "tensor"
                found.related.insert(
                    0, Remark(node.site, f"{call.name} puts the others right here")
                )
                found.related += [Remark(site, "this line chooses which") for site in sites]
                if sites:
                    found.move_to(
                        sites[0], f"this leaves out a {what} that is {self._evidence.state(spot)}"
                    )
                    found.remedy = f"apply {call.name} to that {what} too"
                return

    def discarded(self, found: Diagnosis, chain: list[Spot]) -> bool:
        """A copy of the tensor is reduced in place, and then nothing reads that copy."""
        rank = chain[-1].rank
        paths = [[x.slot] for x in chain if x.slot.side == "outputs" and x.rank == rank]
        seen = {x.node for x in chain}
        for path in paths:
            for node in self._many.users(path[-1], rank) if len(path) < 4 else ():
                result = Slot(node, "outputs", 0)
                if node in seen or rank not in result.operands:
                    continue
                seen.add(node)
                if node.call.way != "collective":
                    paths.append([*path, result])
                elif len(path) > 1 and not self._is_used(result, rank):
                    found.move_to(
                        path[1].node.site, "this makes a copy, and only the copy is reduced"
                    )
                    found.related.insert(0, Remark(node.site, "nothing uses what is reduced here"))
                    found.remedy = "reduce the tensor itself, or write the result back"
                    return True
        return False

    def _is_used(self, result: Slot, rank: int) -> bool:
        """By more than the collective's own reshaping."""
        return any(
            node.key.stack != result.node.key.stack or self._is_used(Slot(node, "outputs", 0), rank)
            for node in self._many.users(result, rank)
        )

    def untied(self, found: Diagnosis) -> None:
        """Two weights that start alike, where the one rank has a single one."""
        alone, together = (
            [x for x in run.updates() if not x.call.step] for run in (self._one, self._many)
        )
        if len(together) <= len(alone) or not all(x.call.inputs[0].layout for x in together):
            return
        made: dict[frozenset[bytes], list[Spot]] = defaultdict(list)
        for node in together:
            slot = Slot(node, "inputs", 0)
            holder = next(rank for rank, x in slot.operands.items() if x.pieces)
            if is_telling(list(self._many.parts(slot).values())):
                made[frozenset(slot.content)] += filter(
                    None, [self._walk.maker(Spot(slot, holder))]
                )
        for twins in (x for x in made.values() if len(x) > 1):
            later = max(twins, key=lambda x: x.call.time)
            found.move_to(later.node.site, "this makes two weights of what one rank keeps tied")
            found.remedy = "keep one weight and move it where it is used, or add up the gradients"

    def own_decision(self, found: Diagnosis, spot: Spot) -> None:
        """Ranks that decide on their own data whether to step, as on an overflow, part ways."""
        steps = {
            sum(rank in x.calls for x in self._many.updates())
            for rank in range(self._alignment.ranks)
        }
        if len(steps) == 1:
            return
        for rank, test in self._sources.tests_of(node.call for node in self._one.updates()):
            for node in self._sources.reads(rank, test.number):
                read = Spot(Slot(node, "inputs", 0), rank)
                if len(set(read.slot.content)) > 1 and read.call.time < spot.call.time:
                    made = self._walk.maker(read)
                    found.move_to(node.site, "each rank decides on its own data whether to step")
                    found.remedy = "reduce the flag over the ranks, so that all step or none does"
                    found.related.insert(0, Remark(test.site, "here the ranks go different ways"))
                    if made:
                        sites = [*self._evidence.handovers([made]), made.node.site]
                        found.related[:0] = [
                            Remark(x, "the flag is each rank's own") for x in sites
                        ]
                    return

    def past_helpers(self, found: Diagnosis, spot: Spot) -> None:
        """A function that does right for its other callers has been called in the wrong place."""
        key = spot.node.key
        if found.site == spot.node.site and key.stack[1:] and is_formula(found.site):
            found.move_to(key.stack[1], f"in this call, {found.problem}")
        if found.site != spot.node.site or spot.call.way in (None, "host"):
            return
        alike = [
            nodes[0]
            for other, nodes in self._many.by_key.items()
            if other.name == key.name and other.step <= key.step and nodes[0].call.outputs
        ]
        for depth in range(1, len(key.stack)):
            others = (
                Spot(Slot(node, "outputs", 0), min(node.calls))
                for node in alike
                if node.key.stack[:depth] == key.stack[:depth]
                and node.key.stack[depth : depth + 1] != key.stack[depth : depth + 1]
            )
            is_sound = any(self._walk.match(x).grade == Grade.EXACT for x in others)
            # A function that is little more than the collective is the caller's tool.
            if is_sound or (depth == 1 and is_wrapper(key.stack[0])):
                found.site = key.stack[depth]

    def among_the_reduced(
        self, found: Diagnosis, chain: list[Spot], user: Spot | None, has_handover: bool
    ) -> None:
        """If other gradients are reduced, the choice of those has left this one out."""
        last = [x for x in chain if x.call.phase == "backward"][-1]
        rank, since = last.rank, last.call.time
        for node in self._many.nodes:
            call = node.calls.get(rank)
            if call is None or call.time < since or call.way != "collective":
                continue
            if call.step != chain[0].call.step:
                break
            if "wrapper" in call.traits:
                found.details.append("DistributedDataParallel averages other gradients, not this")
                break
            is_gradient = len(call.inputs[0].shape) > 0 and math.prod(call.inputs[0].shape) > 1
            if call.phase == "forward" and is_gradient and user and user.call.time < call.time:
                problem = (
                    f"this uses each rank's own gradient, which is {self._evidence.state(last)}"
                )
                found.move_to(user.node.site, problem)
                found.remedy = "reduce the gradients first"
                found.related.append(Remark(call.stack[0], "they are reduced only here"))
                break
            if call.phase == "forward" and is_gradient:
                text = "other gradients are reduced here, but not this one"
                found.related += [Remark(site, text) for site in call.stack[:2]]
                choosers = self._sources.choosers(call, rank)[:3]
                found.related += [Remark(site, "this line chooses which") for site in choosers]
                if choosers and not has_handover:
                    found.move_to(choosers[0], "this leaves out a gradient that must be reduced")
                break
