"""Checks what a program claims when it makes local tensors into a global one."""

import hashlib
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from refflow.core.context import context
from refflow.core.sharding import B, P
from refflow.core.value import Value
from refflow.dist.layout import Layout
from refflow.dist.world import world
from refflow.runtime.movement import stored


class Doubt(NamedTuple):
    ranks: list[int]
    problem: str
    remedy: str
    is_fault: bool
    """Otherwise right programs do it too."""


class _Note(NamedTuple):
    """What one rank tells the others of its tensor."""

    digest: str
    is_constant: bool
    varies_along: list[bool]
    is_weight: bool


def _note(local: Value | None) -> _Note:
    if local is None:
        return _Note("", True, [], False)
    array = context.engine.get(stored(local))
    digest = hashlib.blake2b(array.tobytes(), digest_size=16).hexdigest()
    is_constant = not array.size or bool((array == array.flat[0]).all())
    varies = [
        not is_constant
        and (
            local.dtype.is_floating_point
            if size == 1
            else bool((array != np.take(array, [0], axis)).any())
        )
        for axis, size in enumerate(array.shape)
    ]
    is_weight = local.node is not None and not local.node.parents
    return _Note(digest, is_constant and not (array.size == 1 and array.any()), varies, is_weight)


def doubt(local: Value | None, layout: Layout) -> Doubt | None:
    """Every rank calls this, and all get the same answer."""
    transport = world()
    shared = transport.share(tuple(range(transport.size)), "checking to_global", _note(local))
    notes = [_Note(*note) for note in shared]
    for axis, sbp in enumerate(layout.sbp):
        lines = defaultdict(list)
        for rank, place in layout.placement.coordinates().items():
            lines[place[:axis] + place[axis + 1 :]].append(rank)
        for ranks in (x for x in lines.values() if len(x) > 1):
            first = notes[ranks[0]]
            others = [rank for rank in ranks if notes[rank].digest != first.digest]
            # Ranks that only wait for the first one's data pass zeros, or an empty tensor.
            if sbp is B and not all(notes[rank].is_constant for rank in others):
                problem = (
                    f"the copies declared broadcast differ, and only rank {ranks[0]}'s is kept"
                )
                remedy = "declare pieces split, and summands partial_sum"
                remedy = "that is right for first weights" if first.is_weight else remedy
                return Doubt(others, problem, remedy, is_fault=not first.is_weight)
            if others or first.is_constant:
                continue
            if sbp.axis is not None and first.varies_along[sbp.axis]:
                problem = f"the pieces that are declared {sbp} are identical"
                return Doubt(
                    ranks, problem, "give each rank its own piece, or declare them broadcast", True
                )
            if sbp is P:
                what = "gradients of this to_local" if context.phase == "backward" else "summands"
                problem = f"the {what} are identical, so their sum is {len(ranks)} times each"
                return Doubt(
                    ranks, problem, "if each is the whole, divide it by their number", False
                )
    return None
