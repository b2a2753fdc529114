"""Says why a signature won, and what the others would have cost."""

from collections.abc import Sequence
from typing import Any

from refflow.core.op import Op
from refflow.core.traits import Role
from refflow.dist.choice import Candidate, Choice
from refflow.dist.layout import Layout, Placement
from refflow.explain.facts import Alternative, Decision, Operand, Transfer, sbp_text

_MAX_ALTERNATIVES = 6
_MAX_RANKS_TO_PLAN = 16


def signature_text(candidate: Candidate) -> str:
    sides = (", ".join(map(sbp_text, side)) for side in (candidate.inputs, candidate.outputs))
    return " → ".join(sides)


def decision(
    op: Op[Any], choice: Choice, inputs: Sequence[Operand], placement: Placement
) -> Decision:
    winner = choice.winner
    others = [candidate for candidate in choice.candidates if candidate.axes != winner.axes]
    others.sort(key=lambda candidate: (-candidate.unchanged, candidate.cost))
    best = tuple(
        Alternative(signature_text(c), c.unchanged, c.cost, _bytes_needed(op, c, inputs, placement))
        for c in [winner, *others][:_MAX_ALTERNATIVES]
    )
    reason = choice.reason
    pairs = zip(inputs, winner.inputs, strict=True)
    if len(placement.ranks) > 1 and any(x.layout and x.layout.sbp != sbp for x, sbp in pairs):
        given = ", ".join(x.sbp for x in inputs)
        reason = f"no signature on offer takes {given}; {_advantage(winner, others)}"
    return Decision(reason, best, len(others) + 1)


def _advantage(winner: Candidate, others: Sequence[Candidate]) -> str:
    if not others:
        return "this is the only one"
    for other in others:
        if (other.unchanged, other.cost) == (winner.unchanged, winner.cost):
            return f"this one ties with {signature_text(other)}, and OneFlow's order decides"
    if any(other.cost < winner.cost for other in others):
        return "this one leaves more inputs as they are than any cheaper one"
    return f"this one is the cheapest of {len(others) + 1} by OneFlow's score"


def _bytes_needed(
    op: Op[Any], candidate: Candidate, inputs: Sequence[Operand], placement: Placement
) -> int | None:
    if len(placement.ranks) > _MAX_RANKS_TO_PLAN:
        return None
    return sum(
        Transfer.of(x, Layout(placement, sbp), "signature").bytes
        for at, (x, sbp) in enumerate(zip(inputs, candidate.inputs, strict=True))
        if op.role(at) is not Role.LIKE
    )
