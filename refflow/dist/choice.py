"""Chooses an op's signature as OneFlow does, and keeps the reasons."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from refflow.core.sharding import B, P, Sbp, Signature
from refflow.core.value import TensorType

Policy = Literal["eager", "lazy"]
NdSbp = tuple[Sbp, ...]
Mesh = tuple[int, ...]


class Candidate(NamedTuple):
    """One signature per mesh axis, and what it would take to bring the inputs to them."""

    axes: tuple[Signature, ...]
    unchanged: int = 0
    cost: float = 0.0

    @property
    def inputs(self) -> list[NdSbp]:
        return list(zip(*(signature.inputs for signature in self.axes), strict=True))

    @property
    def outputs(self) -> list[NdSbp]:
        return list(zip(*(signature.outputs for signature in self.axes), strict=True))


class Choice(NamedTuple):
    winner: Candidate
    reason: str
    candidates: tuple[Candidate, ...]


class Offer(NamedTuple):
    """An input as it lies now. A local one has no SBP: every rank has it, and slices it freely."""

    type: TensorType
    sbp: NdSbp | None

    def suits(self, wanted: NdSbp) -> bool:
        return P not in wanted if self.sbp is None else self.sbp == wanted


def holds_on(axes: Sequence[Signature], mesh: Mesh) -> bool:
    """Whether signatures that need even pieces get them."""
    return all(
        signature.divisible
        % math.prod(n for s, n in zip(axes, mesh, strict=True) if s == signature)
        == 0
        for signature in axes
        if signature.divisible
    )


def choose(
    signatures: Sequence[Signature],
    offers: Sequence[Offer],
    mesh: Mesh,
    policy: Policy,
    keeps_first: bool = False,
) -> Choice:
    """The last of `signatures` is the one with everything broadcast."""
    offered = [signature for signature in signatures if signature.automatic]
    candidates = [Candidate(axes) for axes in itertools.product(offered, repeat=len(mesh))]
    candidates = _without_unfit(candidates, offers, mesh)
    if keeps_first:
        candidates = [c for c in candidates if offers[0].suits(c.inputs[0])] or candidates
    if len(mesh) == 1 or policy == "lazy":
        scored = [_scored_by_axis(candidate, offers) for candidate in candidates]
        winner = min(scored, key=lambda candidate: (-candidate.unchanged, candidate.cost))
        reason = "it leaves most inputs as they are, and is the first of the cheapest"
    else:
        scored = [_scored_on_mesh(candidate, offers, mesh) for candidate in candidates]
        matching = [candidate for candidate in scored if candidate.unchanged == len(offers)]
        winner = matching[0] if matching else min(scored[::-1], key=lambda c: c.cost)
        reason = "it is the last of the cheapest"
    if all(map(Offer.suits, offers, winner.inputs)):
        reason = "the inputs match it"
    return Choice(winner, reason, tuple(scored))


def _without_unfit(
    candidates: list[Candidate], offers: Sequence[Offer], mesh: Mesh
) -> list[Candidate]:
    """Drops those that would make an empty shard, unless the inputs already lie that way."""

    def is_fit(candidate: Candidate) -> bool:
        if not holds_on(candidate.axes, mesh):
            return False
        wanted = candidate.inputs
        return all(map(Offer.suits, offers, wanted)) or not any(
            _leaves_a_rank_empty(offer.type, sbp, mesh)
            for offer, sbp in zip(offers, wanted, strict=True)
        )

    if len(mesh) == 1:
        return list(filter(is_fit, candidates))
    for position in reversed(range(len(candidates))):
        if not is_fit(candidates[position]):  # OneFlow fills the gap with its last candidate
            candidates[position] = candidates[-1]
            candidates.pop()
    return candidates


def _leaves_a_rank_empty(type: TensorType, sbp: NdSbp, mesh: Mesh) -> bool:
    sizes = list(type.shape)
    for own, count in zip(sbp, mesh, strict=True):
        if own.axis is not None:
            if sizes[own.axis] < count:
                return True
            sizes[own.axis] //= count
    return False


def _scored_by_axis(candidate: Candidate, offers: Sequence[Offer]) -> Candidate:
    """The 1-D rule. Lazy jobs apply it to each mesh axis."""
    unchanged = cost = 0
    for offer, wanted in zip(offers, candidate.inputs, strict=True):
        held = offer.sbp or [B if sbp is P else sbp for sbp in wanted]
        for old, new in zip(held, wanted, strict=True):
            if old is new:
                unchanged += 1
            else:
                cost += 2**63 if new is P else 2**31 if old is B else offer.type.bytes
    return Candidate(candidate.axes, unchanged, float(cost))


def _scored_on_mesh(candidate: Candidate, offers: Sequence[Offer], mesh: Mesh) -> Candidate:
    changed = [
        (offer, wanted)
        for offer, wanted in zip(offers, candidate.inputs, strict=True)
        if not offer.suits(wanted)
    ]
    cost = sum(_mesh_cost(offer, wanted, mesh) for offer, wanted in changed)
    return Candidate(candidate.axes, len(offers) - len(changed), cost)


def _mesh_cost(offer: Offer, wanted: NdSbp, mesh: Mesh) -> float:
    """OneFlow's estimate for an n-D conversion. It is not the number of bytes moved."""
    size, ranks = offer.type.bytes, math.prod(mesh)
    changes = list(zip(offer.sbp or (B,) * len(mesh), wanted, strict=True))

    def step(old: Sbp, new: Sbp, to_partial: int) -> float:
        if old is new:
            return 0
        if new is P:
            return to_partial * size * ranks
        if old is B:
            return 1
        if old is not P and new is not B:
            return size * (ranks - 1) / ranks
        return size * (ranks - 1) * (2 if old is P and new is B else 1)

    if len(set(changes)) == 1:  # the axes merge into one
        return step(*changes[0], to_partial=8)
    cost = 1 + sum(step(old, new, to_partial=16) for old, new in changes)
    for (old, new), (inner_old, inner_new) in itertools.combinations(changes, 2):
        is_kept_split = inner_old is inner_new and inner_old.axis is not None
        if is_kept_split and old is not new and inner_old in (old, new):
            cost += size
    return cost
