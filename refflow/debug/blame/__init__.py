"""From a cause to the lines of the user's program that may have decided on it.

A fault lies between lines: one makes a share, and another takes it for the whole. So each module
here only gathers clues about lines, and `ranking` weighs them.
"""

from dataclasses import dataclass

from refflow.debug.blame import omissions
from refflow.debug.blame.choices import choices
from refflow.debug.blame.evidence import Evidence
from refflow.debug.blame.indices import index_work
from refflow.debug.blame.patterns import Pattern, pattern_of
from refflow.debug.blame.ranking import ranked
from refflow.debug.blame.slices import feed
from refflow.debug.blame.trail import follow_trail
from refflow.debug.blame.traits import traits_of
from refflow.debug.causes import Cause
from refflow.debug.outcomes import Outcome
from refflow.debug.walk import Walk


@dataclass
class Blame:
    pattern: Pattern
    evidence: Evidence
    chances: dict[str, float]
    """For each suspect line, the likeliest first."""


def blame(walk: Walk, cause: Cause | None, outcome: Outcome) -> Blame:
    """There is no cause if every tensor behind a printed number is right."""
    evidence = Evidence(walk)
    if cause:
        cause.outcome = outcome
        pattern = _of_tensors(evidence, cause)
    else:
        problem = "the tensors behind a printed number agree, but the arithmetic on them does not"
        remedy = "divide a reduced sum by the global count, and a reduced mean by the ranks"
        pattern = Pattern("arithmetic", problem, remedy)
        evidence.facts.add(pattern.name)
    evidence.at_line(outcome.site, "shows it")
    if cause is None or _reaches_python(cause):
        feed(evidence, outcome.statement, outcome.rank, "the print", "arithmetic" * (not cause))
    for site, clues in evidence.clues.items():
        clues.update(traits_of(walk, site))
    return Blame(pattern, evidence, ranked(evidence.clues, evidence.facts))


def _reaches_python(cause: Cause) -> bool:
    """Whether plain arithmetic could still have put it right, as a division by the ranks does."""
    is_global = any(x.call.way == "to_global" for x in cause.chain)
    return cause.kind in ("share", "factor") and not (cause.user or is_global)


def _of_tensors(evidence: Evidence, cause: Cause) -> Pattern:
    walk, spot = evidence.walk, cause.spot
    relation = walk.relation(spot)
    holds = {
        f"of {cause.kind}": True,
        "it is used": cause.user is not None,
        "a gradient": not spot.is_input and walk.is_gradient(spot),
        "derived": spot.is_derived,
        "a changed setting": bool(walk.changed_settings(spot)),
        "data": spot.call.way == "host",
        "drift": relation.form == "drift",
        "one piece for all": len(set(spot.slot.content)) == 1 and relation.form != "equal",
    }
    evidence.facts.update(fact for fact, is_so in holds.items() if is_so)
    index_work(evidence, cause)
    pattern = pattern_of(evidence, cause)
    evidence.facts.add(pattern.name)
    omissions.untied(evidence)
    omissions.side_branches(evidence, cause)
    choices(evidence, cause)
    omissions.uneven_lines(evidence, spot)
    if pattern.name == "the optimizer":
        omissions.optimizer_lines(evidence, spot)
    if cause.kind == "factor" or (relation.scale != 1 and cause.kind == "swapped"):
        omissions.scalings(evidence, cause)
    follow_trail(evidence, cause)
    return pattern
