"""Clues in work on a rank's own indices, which has no counterpart until the results are joined."""

import numpy as np

from refflow.debug.blame.evidence import Evidence
from refflow.debug.blame.slices import feed_call
from refflow.debug.causes import Cause
from refflow.debug.relations import Grade
from refflow.debug.walk import Spot, Walk

_MOST_CALLS = 24


def index_work(evidence: Evidence, cause: Cause) -> None:
    walk, spot = evidence.walk, cause.spot
    if spot.slot.is_float or not spot.call.inputs or walk.relation(spot).order:
        return
    later = (x for x in cause.path[:_MOST_CALLS] if x.call.phase == spot.call.phase)
    depth = len(spot.call.stack) - 1  # in its own function, or in the one that called that
    if (join := next((x for x in later if x.joins and len(x.call.stack) >= depth), None)) is None:
        return
    work = cause.chain[: cause.chain.index(join)]
    if mask := _faulty_mask(walk, spot, join):
        evidence.facts.add("a faulty mask")
        reason = "by this mask, some indices belong to two ranks, or to none"
        evidence.single_out(mask, "is the mask", reason, "put each index in the range of one rank")
        feed_call(evidence, mask, "the mask")
    elif shifts := [x for x in work if _is_stray_shift(walk, x)]:
        evidence.facts.add("a stray shift")
        reason = "this moves indices by other than the offset of the piece"
        evidence.single_out(shifts[0], "is the shift", reason, "use the offset of the rank's piece")
        feed_call(evidence, shifts[0], "the mask")
    elif _is_somewhere_right(walk, join):
        evidence.facts.add("unmasked indices")
        reason = "ranks also contribute for the indices that are not their own"
        evidence.single_out(join, "joins indices", reason, "let them contribute zero for those")
    else:
        evidence.facts.add("own indices")
        reason = "this takes an index into the rank's own piece for one into the whole"
        evidence.single_out(join, "joins indices", reason, "use the offset of the rank's piece")
    evidence.at_call(work[-1], "ends the work on indices")


def _is_stray_shift(walk: Walk, spot: Spot) -> bool:
    """Whether each rank adds its own number to indices, and that is not where its piece begins."""
    for name in walk.changed_settings(spot) if spot.scales else ():
        own = [call.settings.get(name) for _, call in sorted(spot.node.calls.items())]
        if len(set(own)) > 1 and not spot.slot.is_float and spot.slot.operand.pieces:
            is_mask = all(x.dtype == "|b1" for x in spot.slot.operand.pieces.values())
            return not is_mask and all(
                own != [n * x for x in range(len(own))] for n in walk.piece_lengths
            )
    return False


def _faulty_mask(walk: Walk, first: Spot, join: Spot) -> Spot | None:
    """A mask of two comparisons, which should single out one rank for each index."""
    for spot in walk.results(first.rank, first.call.step):
        call = spot.call
        kinds = [y.dtype for x in (*call.inputs, *call.outputs) for y in x.pieces.values()]
        if kinds != ["|b1"] * 3 or call.time > join.call.time or walk.grade(spot) == Grade.EXACT:
            continue
        masks = list(walk.many.parts(spot.slot).values())
        counts = np.sum(masks, 0) if len({x.shape for x in masks}) == 1 else np.ones(())
        if not ((counts == 1).all() or (counts == len(masks) - 1).all()):
            return spot
    return None


def _is_somewhere_right(walk: Walk, join: Spot) -> bool:
    """Whether, for each element of what is joined, some rank has the one rank's."""
    use = Spot.taken(join.node, join.rank)
    twin = walk.alignment.twin_slot(use.slot)
    whole, parts = twin and walk.one.whole(twin), list(walk.many.parts(use.slot).values())
    if whole is None or any(x.shape != whole.shape for x in parts):
        return False
    return bool(np.isclose(parts, whole, rtol=1e-3, atol=1e-5).any(0).all())
