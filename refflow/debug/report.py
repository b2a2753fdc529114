"""The verdict on two runs, as remarks on lines of the program."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from refflow.debug.alignment import Alignment
from refflow.debug.blame import Blame, blame
from refflow.debug.causes import Cause, Causes
from refflow.debug.claims import false_claims
from refflow.debug.outcomes import Outcome, Outcomes
from refflow.debug.records import Ending, Process
from refflow.debug.relations import Grade
from refflow.debug.remarks import Remark, quoted, remarks_on
from refflow.debug.runs import paired
from refflow.debug.sources import Sources
from refflow.debug.walk import Spot, Walk
from refflow.debug.wording import relation_text
from refflow.explain.facts import short
from refflow.explain.lines import counted, printable

MOST_LINES = 25
Status = Literal[0, 1, 2]


@dataclass
class Report:
    status: Status
    """0 if the runs agree, 1 if they differ, and 2 if that could not be told."""
    remarks: list[Remark] = field(default_factory=list)
    cause: Cause | None = None
    blame: Blame | None = None

    def __str__(self) -> str:
        """What is said of one line stands under its `file:line`."""
        lines = []
        for site, group in itertools.groupby(self.remarks, key=lambda remark: remark.site):
            first, *rest = (text for _, text in group)
            lines += [f"{short(site)}: {first}" if site else first, *(f"    {x}" for x in rest)]
        return "\n".join(map(printable, lines[:MOST_LINES]))


def failure(run: Sequence[Process]) -> tuple[int, Ending] | None:
    """The first rank to fail of its own accord."""
    failed = [(x.rank, x.ending) for x in run if x.ending and x.ending.how == "failed"]
    return min(failed, key=lambda pair: (pair[1].is_secondary, pair[1].time), default=None)


def failure_remarks(run: Sequence[Process], opening: str) -> list[Remark]:
    found = failure(run)
    assert found is not None
    rank, ending = found
    first, *rest = ending.error.splitlines()[:8] or [""]
    where = f", rank {rank}" * (len(run) > 1)
    texts = [f"{opening}{where}: {first}", *rest, quoted(ending.site)]
    return [Remark(ending.site, text) for text in texts if text.strip()]


class Comparison:
    def __init__(self, alone: Sequence[Process], together: Sequence[Process]) -> None:
        one, many = paired(alone, together)
        self.alignment, sources = Alignment(one, many), Sources(one, many)
        self.walk = Walk(self.alignment, sources)
        self._causes, self._outcomes = Causes(self.walk), Outcomes(self.alignment, sources)
        self._rounding: Cause | None = None

    def report(self) -> Report:
        found = self._verdict()
        blamed = {x.site for x in found.remarks[:1]}
        claims = dict(x for x in false_claims(self.alignment.many) if x[0] not in blamed)
        found.remarks += [Remark(site, f"note: {doubt}") for site, doubt in claims.items()]
        return found

    def _verdict(self) -> Report:
        outcomes, many = self._outcomes, self.alignment.many
        printed = self._first(outcomes.printed())
        is_confirmed = outcomes.numbers > 0 and printed is None
        updates = (x for x in outcomes.updated() if not (is_confirmed and self._is_opaque(x)))
        found = [x for x in (printed, self._first(updates)) if x]
        if not found and not outcomes.numbers:
            found = [x for x in [self._first(outcomes.read())] if x]
        if found:
            return self._difference(found)
        if failure(many.processes):
            opening = f"it runs on one rank, but fails on {self.alignment.ranks}"
            return Report(1, failure_remarks(many.processes, opening))
        return self._agreement()

    def _is_opaque(self, outcome: Outcome) -> bool:
        """Weights in a form that has no counterpart are right if all that is printed is."""
        assert outcome.slot is not None
        relation = self.walk.match(Spot(outcome.slot, outcome.rank)).relation
        is_twin = self.alignment.twin_slot(outcome.slot)
        is_reshaped = is_twin is not None and is_twin.operand.shape != outcome.slot.operand.shape
        return (not is_twin and relation.scale == 1) or (
            relation.grade == Grade.LOST and is_reshaped
        )

    def _first(self, outcomes: Iterable[Outcome]) -> tuple[Outcome, Cause | None] | None:
        for outcome in outcomes:
            if outcome.slot is None:
                return outcome, None
            cause = self._causes.first(Spot(outcome.slot, outcome.rank))
            if cause.kind != "rounding":
                return outcome, cause
            self._rounding = self._rounding or cause
        return None

    def _difference(self, found: list[tuple[Outcome, Cause | None]]) -> Report:
        def order(pair: tuple[Outcome, Cause | None]) -> tuple[bool, float]:
            outcome, cause = pair
            if cause is None:
                return True, outcome.time
            is_logging = cause.user is None and cause.kind == "share"
            return is_logging and outcome.statement is not None, (
                cause.user or cause.spot
            ).call.time

        outcome, cause = min(found, key=order)
        step = cause.spot.call.step if cause else outcome.step
        diagnosis = blame(self.walk, cause, outcome)
        shown = [Remark(x.site, f"it shows here: {self._symptom(x)}") for x, _ in found]
        is_training = 0 <= step < self.alignment.one.steps
        when = f"in step {step + 1}" if is_training else "outside any training step"
        is_certain = diagnosis.pattern.is_certain
        opening = f"{self.alignment.ranks} ranks part from one {when}"
        remarks = remarks_on(diagnosis, cause, opening if is_certain else "could not tell")
        return Report(1 if is_certain else 2, [*remarks, *shown], cause, diagnosis)

    def _symptom(self, outcome: Outcome) -> str:
        if outcome.slot is None or outcome.what.startswith("it prints"):
            return outcome.what
        state = relation_text(self.walk.match(Spot(outcome.slot, outcome.rank)).relation)
        return f"in step {outcome.step + 1}, {outcome.what} is {state}"

    def _agreement(self) -> Report:
        outcomes, many = self._outcomes, self.alignment.many
        if not (outcomes.updates or outcomes.numbers):
            lack = "no optimizer step, and no tensor that both read" if many.nodes else "no op"
            return Report(2, [Remark("", f"could not tell: the runs have {lack}")])
        steps = min(self.alignment.one.steps, many.steps)
        parts = [f"{counted(outcomes.updates, 'weight update')} in {counted(steps, 'step')}"]
        parts = parts * bool(outcomes.updates) + [counted(outcomes.numbers, "number")] * bool(
            outcomes.numbers
        )
        text = f"one rank and {self.alignment.ranks} ranks agree, in {' and '.join(parts)}"
        if any(x.ending and x.ending.how == "stopped" for x in many.processes):
            text += "; the rest of the program was not run (see --steps)"
        remarks = [Remark("", text)]
        note = "note: this prints one rank's own loss; the mean over the ranks is the one-rank loss"
        remarks += [Remark(site, note) for site in outcomes.own_losses]
        if self._rounding:
            node = self._rounding.spot.node
            note = f"note: in step {node.key.step + 1}, {node.key.name} enlarges rounding errors"
            remarks.append(Remark(node.site, f"{note}; what follows from that was not compared"))
        return Report(0, remarks)
