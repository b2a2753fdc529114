"""Finds the first call at which two recorded runs part.

The runs may differ in their ranks, SBPs and code, so calls are matched by what flows into them.
Rounding makes matched inputs differ a little. A call is blamed only for what it adds to that.
"""

import bisect
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from refflow.core.value import Value
from refflow.explain import checking
from refflow.explain.checking import Finding
from refflow.explain.lines import counted
from refflow.explain.runs import Run, kind
from refflow.explain.snapshots import Event, Snapshot
from refflow.explain.traces import read_trace
from refflow.io.expected import Expected, excess

_NEARBY_CALLS = 8


@dataclass
class Comparison:
    finding: Finding | None
    matched: int
    """The calls of the second run that agreed with one of the first."""
    unmatched: int

    def __str__(self) -> str:
        if self.finding:
            return f"the runs part after {counted(self.matched, 'call')} that agree\n{self.finding}"
        others = f"; {self.unmatched:,} more reach the same values another way"
        return (
            f"the runs agree in {counted(self.matched, 'call')}{others if self.unmatched else ''}"
        )


def compare(first: Path | str, second: Path | str) -> Comparison:
    return compare_events(read_trace(Path(first)), read_trace(Path(second)), (first, second))


def first_fault(events: Iterable[Event]) -> Finding | None:
    """A sharded call or a boxing that is wrong for its own inputs."""
    return next(filter(None, (checking.check(x) for x in events if x.outputs[0].layout)), None)


def compare_events(
    first: Sequence[Event], second: Sequence[Event], names: Sequence[object]
) -> Comparison:
    a, b = Run(f"'{names[0]}'", first), Run(f"'{names[1]}'", second)
    matcher = _Matcher(a, b)
    finding = matcher.first_difference()
    finding = matcher.fault_in_passing() or finding or _differing_end(a, b)
    own = [event in b.matched for event in b.calls if not event.notes.get("within")]
    return Comparison(finding, own.count(True), own.count(False))


class _Matcher:
    def __init__(self, a: Run, b: Run) -> None:
        self.a, self.b = a, b
        self._counterparts: dict[bytes, set[bytes]] = defaultdict(set)
        """For each of b's tensors, those of a that matched calls gave in its place."""
        self._twins = {label: event for event, label in a.labels.items()}
        self._by_kind: dict[Hashable, list[Event]] = defaultdict(list)
        self._by_input: dict[Hashable, list[Event]] = defaultdict(list)
        for event in a.calls:
            self._by_kind[kind(event)].append(event)
            for x in event.tensors[:1]:
                self._by_input[kind(event), a.id(x)].append(event)
        self._reached = {a: 0, b: 0}

    def first_difference(self) -> Finding | None:
        a, b = self.a, self.b
        for event in b.calls:
            self._reached[b] = b.order[event]
            twin = self._twins.get(b.labels.get(event))
            # The calls of a backward pass vary with the split, so there a line proves little.
            is_certain = twin is not None and event.notes.get("phase") != "backward"
            partner = self._partner(event, twin, is_certain)
            if partner is None:
                if twin is not None and is_certain:
                    self._reached[a] = a.order[twin]
                    return self._differing_input(twin, event)
                continue
            self._reached[a] = max(self._reached[a], a.order[partner])
            if finding := _differing_result(a, partner, b, event):
                return finding
            a.matched.add(partner)
            b.matched.add(event)
            for y, z in zip(partner.outputs, event.outputs, strict=True):
                self._counterparts[b.id(z)].add(a.id(y))
        self._reached = {run: len(run.events) for run in (a, b)}
        return None

    def fault_in_passing(self) -> Finding | None:
        """The boxings and unmatched calls so far have no partner, so each is judged by itself."""
        for run, other in ((self.b, self.a), (self.a, self.b)):
            known = {other.fingerprint(event) for event in other.events}
            for event in run.events[: self._reached[run]]:
                is_new = event not in run.matched and run.fingerprint(event) not in known
                if is_new and (finding := checking.check(event)):
                    return _in(run, finding)
        return None

    def _partner(self, event: Event, twin: Event | None, is_certain: bool) -> Event | None:
        if twin and is_certain and self._odd_input(twin, event) is None:
            return twin  # even with other settings, which are then the difference
        for other in self._candidates(event, twin):
            if not _differing_settings(other, event) and self._odd_input(other, event) is None:
                return other
        return None

    def _candidates(self, event: Event, twin: Event | None) -> Iterator[Event]:
        def near(events: list[Event]) -> list[Event]:
            middle = bisect.bisect(events, self._reached[self.a], key=self.a.order.__getitem__)
            before = events[max(middle - _NEARBY_CALLS, 0) : middle]
            nearby = [*events[middle : middle + _NEARBY_CALLS], *reversed(before)]
            return sorted(nearby, key=self.a.matched.__contains__)

        yield from [twin] if twin else []
        for x in event.tensors[:1]:
            for id in sorted({self.b.id(x), *self._counterparts[self.b.id(x)]}):
                yield from near(self._by_input.get((kind(event), id), []))
        yield from near(self._by_kind[kind(event)])

    def _odd_input(self, first: Event, second: Event) -> tuple[Snapshot, Snapshot] | None:
        for x, y in zip(first.inputs, second.inputs, strict=True):
            if isinstance(x, Snapshot) and isinstance(y, Snapshot):
                own, other = self.a.id(x), self.b.id(y)
                if own != other and own not in self._counterparts[other] and not _is_close(x, y):
                    return x, y
        return None

    def _differing_input(self, first: Event, second: Event) -> Finding:
        pair = self._odd_input(first, second)
        assert pair is not None
        x, y = pair
        finding = checking.mismatch(second, y, _roughly(x), f"its input {y.name} differs")
        assert finding is not None
        origins = self.a.departure(x, first), self.b.departure(y, second)
        return _traced_back(_in(self.b, finding), self.a, self.b, *origins)


def _in(run: Run, finding: Finding) -> Finding:
    return replace(finding, problem=f"in {run.name}, {finding.problem}")


def _roughly(x: Snapshot) -> Expected:
    """No bound ties together values that came by different ways. Half their digits must agree."""
    largest = np.abs(x.whole[np.isfinite(x.whole)].astype(np.float64)).max(initial=0)
    bound = np.full(x.type.shape, math.sqrt(x.type.dtype.roundoff) * largest)
    return Expected(x.type, x.whole, bound)


def _is_close(x: Snapshot, y: Snapshot) -> bool:
    return x.type == y.type and bool((excess(_roughly(x), y.whole) <= 1).all())


def _differing_settings(first: Event, second: Event) -> list[str]:
    def settings(event: Event) -> dict[str, str]:
        numbers = {f"operand {at}": x for at, x in enumerate(event.inputs) if isinstance(x, Value)}
        found = event.attrs | {name: number.data for name, number in numbers.items()}
        return {name: repr(value) for name, value in found.items()}

    own, other = settings(first), settings(second)
    names = [name for name in own | other if own.get(name) != other.get(name)]
    return [f"{name} is {other.get(name)}, not {own.get(name)}" for name in names]


def _differing_result(a: Run, first: Event, b: Run, second: Event) -> Finding | None:
    pairs = list(zip(first.outputs, second.outputs, strict=True))
    if all(a.id(y) == b.id(z) and not y.stray_copies() + z.stray_copies() for y, z in pairs):
        return None
    if a.fingerprint(first) == b.fingerprint(second):
        return None
    for (y, z), expected in zip(pairs, _in_step(first, second), strict=True):
        finding = checking.mismatch(second, z, expected, f"its result differs from {a.name}")
        if finding or checking.mismatch(first, y, replace(expected, value=y.whole), ""):
            for run, event in ((b, second), (a, first)):
                if fault := checking.check(event):
                    return _in(run, fault)
        if finding:
            finding.details += _differing_settings(first, second)
            if checking.depends_on_ranks(first) or checking.depends_on_ranks(second):
                finding.details.append("by design, this op depends on how its input is split")
            return _in(b, finding)
    return None


def _in_step(first: Event, second: Event) -> Iterator[Expected]:
    """The first run's results, moved by as much as the second's inputs move the exact ones."""
    if not checking.has_reference(first):
        yield from map(_roughly, first.outputs)
        return
    pairs = zip(first.inputs, second.inputs, strict=True)
    inputs = tuple(y if isinstance(x, Snapshot) else x for x, y in pairs)
    moved = checking.reference(replace(first, inputs=inputs, outputs=second.outputs), first)
    for y, before, after in zip(first.outputs, checking.reference(first), moved, strict=True):
        if not y.type == before.type == after.type:
            yield Expected(y.type, y.whole, np.zeros(y.type.shape))
            continue
        value = np.where(y.whole == before.value, after.value, y.whole)
        if y.type.dtype.is_floating_point:
            with np.errstate(all="ignore"):
                shift = after.value - before.value
                value = np.where(np.isfinite(shift), y.whole + shift, after.value)
        yield Expected(y.type, value, np.asarray(before.bound + after.bound))


def _differing_end(a: Run, b: Run) -> Finding | None:
    """A last result that has no like in the other run. A backward pass may make some in vain."""
    for run, other in ((b, a), (a, b)):
        results = defaultdict(list)
        for event in other.calls:
            for z in event.outputs:
                results[z.type].append(z)
        rivals = {z.type: (event, z) for event, z in reversed(list(other.last_words()))}
        for event, y in run.last_words():
            if any(_is_close(z, y) for z in reversed(results[y.type])):
                continue
            if y.type in rivals:
                rival, z = rivals[y.type]
                problem = f"its result differs from {other.name}"
                finding = checking.mismatch(event, y, _roughly(z), problem)
                assert finding is not None
                origins = _origin(other, rival), _origin(run, event)
                return _traced_back(_in(run, finding), other, run, *origins)
            if event.notes.get("phase") != "backward":
                return _alone(run, _origin(run, event), other, [])
    return None


def _origin(run: Run, event: Event) -> Event:
    found = [run.departure(x, event) or event for x in event.tensors]
    return min(found, key=run.order.__getitem__)


def _traced_back(
    finding: Finding, a: Run, b: Run, in_a: Event | None, in_b: Event | None
) -> Finding:
    """Moves the blame from where a difference showed to where the runs went different ways."""
    event = finding.event
    shows = f"this shows in {checking.title(event)} at {checking.place(event)}:"
    if in_b is None:
        return finding if in_a is None else _alone(a, in_a, b, [shows, *finding.details])
    instead = [f"{a.name} has {checking.title(in_a)} at {checking.place(in_a)}"] if in_a else []
    if in_b is event:
        return replace(finding, details=finding.details + instead)
    return _alone(b, in_b, a, [*instead, shows, *finding.details])


def _alone(run: Run, event: Event, other: Run, details: list[str]) -> Finding:
    problem = f"{run.name} does this, and {other.name} does nothing like it"
    alike = (e for e in run.events if (e.time, e.op, e.site) == (event.time, event.op, event.site))
    ranks = {rank for e in alike for rank in e.outputs[0].pieces}  # each makes its own local call
    return Finding(event, sorted(ranks), problem, details)
