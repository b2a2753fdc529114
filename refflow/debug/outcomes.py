"""What a program is run for: its updates, and the numbers that it prints or reads.

Only these decide whether two runs differ. On the way to them, the ranks may do as they please.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from refflow.debug.alignment import Alignment
from refflow.debug.records import Printed, Process, Statement
from refflow.debug.relations import Grade
from refflow.debug.runs import Node, Slot
from refflow.debug.sources import Sources, is_read

_NUMBER = re.compile(r"(?<![\w.])[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan\b|inf\b)", re.I)
_MEASURED = re.compile(
    r"(time|eta|elapsed|throughput|speed|mem(ory)?|pid)\b[\s:=]*[\d.:]+|\d+(:\d\d)+[.,\d]*"
    r"|[\d.]+ ?([mnu]?s|sec(ond)?s?|[KMG]i?B|\w+/s(ec)?)\b",
    re.I,
)
"""Times, speeds and memory, which no two runs share."""
_CLOCKS = {"time", "perf_counter", "monotonic", "process_time", "now", "default_timer", "getpid"}
_MOST_READS, _FEW = 64, 4


class Outcome(NamedTuple):
    """One that differs. It has no slot if every tensor behind a printed number is right."""

    site: str
    step: int
    time: float
    rank: int
    slot: Slot | None
    what: str
    statement: Statement | None = None


class Outcomes:
    def __init__(self, alignment: Alignment, sources: Sources) -> None:
        self._alignment, self._sources = alignment, sources
        self._one, self._many = alignment.one, alignment.many
        self.updates = self.numbers = 0
        """How many were compared."""
        self.own_losses: dict[str, None] = {}
        """Lines that print one rank's own training loss, as data-parallel programs often do."""
        ends = [
            process.calls[-1].step
            for run in (self._one, self._many)
            for process in run.processes
            if process.calls and not (process.ending and process.ending.how == "finished")
        ]
        self._end = min(filter(None, ends), default=math.inf)
        """The step in which the first run was stopped."""

    def printed(self) -> Iterator[Outcome]:
        alone = _by_line(self._one.processes[0])
        each = [_by_line(process) for process in self._many.processes]
        found = []
        for site, lines in alone.items():
            printers = [(rank, own[site]) for rank, own in enumerate(each) if site in own]
            if not printers:
                continue
            rank, own = printers[0]
            for turn, (wanted, got) in enumerate(zip(lines, own, strict=False)):
                texts = {x[turn].text for _, x in printers if turn < len(x)}
                # Lines that each rank prints for itself are not meant to agree.
                is_counterpart = len(own) == len(lines) or self._end < math.inf or turn == 0
                if len(texts) == 1 and is_counterpart:
                    found.append((got, wanted, rank))
        for got, wanted, rank in sorted(found, key=lambda x: x[0].time):
            if outcome := self._judged(got, wanted, rank):
                yield outcome

    def _judged(self, got: Printed, wanted: Printed, rank: int) -> Outcome | None:
        own, other = (_NUMBER.findall(_MEASURED.sub(" ", x.text)) for x in (got, wanted))
        fractions = [abs(float(x)) for x in other if "." in x and math.isfinite(float(x))]
        floor = float(np.median(fractions)) if len(fractions) > 4 else 0.0
        tolerance = self._alignment.tolerance(got.step)
        pairs = [
            (x, y) for x, y in zip(own, other, strict=False) if _differ(x, y, tolerance, floor)
        ]
        pairs = [pair for pair in pairs if pair != (str(self._alignment.ranks), "1")]
        script = self._sources.ranks[rank]
        statement = script.at(got.statement)
        reads = self._sources.reads(statement, rank) if own else []
        self.numbers += len(own) if reads else 0
        if not pairs and len(own) == len(other):
            return None
        is_traced = bool(reads) and not any(x.words & _CLOCKS for x in script.behind(statement))
        is_traced &= script.follows(got.stack[0])
        slots = [Slot(node, "inputs", 0) for node in reads or self._last_reads(got, rank)]
        faulty = [x for x in slots[-_MOST_READS:] if self._is_faulty(x, rank)]
        shown = [x for x in faulty if any(self._holds(x, rank, number) for number, _ in pairs)]
        is_count = all(not set(".eEnN") & set(x + y) for x, y in pairs)
        if len(own) != len(other):
            is_traced &= any(self._alignment.use(x, rank).grade > Grade.SHARE for x in faulty)
        elif is_count:  # a batch size, say, beside a loss
            faulty = [x for x in faulty if self._is_counted(x, [float(y) for y, _ in pairs])]
        if not shown and not (is_traced and (faulty or not is_count)):
            return None
        off = self._sources.reads(statement, rank, only_off=True)
        faulty = shown or [x for x in faulty if x.node in off] or faulty
        faulty.sort(key=lambda x: -self._alignment.use(x, rank).grade)
        if faulty and all(self._is_own_loss(x, rank) for x in faulty):
            self.own_losses[got.stack[0]] = None
            return None
        what = "it prints other numbers"
        if pairs:
            x, y = max(pairs, key=lambda pair: "." in pair[0] + pair[1])
            label = "".join(re.findall(r"[^\W\d]\w+", got.text.partition(x)[0])[-1:])
            what = f"it prints {x}, where one rank prints {y}" + f" ({label})" * bool(label)
        slot = faulty[0] if faulty else None
        return Outcome(got.stack[0], got.step, got.time, rank, slot, what, statement)

    def _last_reads(self, line: Printed, rank: int) -> list[Node]:
        """A library's logger is not followed. What it prints was read a little earlier."""
        calls = ((node, node.calls.get(rank)) for node in self._many.nodes)
        return [x for x, call in calls if call and is_read(x) and call.time <= line.time][-8:]

    def _is_faulty(self, slot: Slot, rank: int) -> bool:
        found = self._alignment.use(slot, rank)
        return found.grade > Grade.EXACT or found.relation.form != "equal"

    def _is_counted(self, slot: Slot, printed: list[float]) -> bool:
        """Whether it may be behind those whole numbers, and not just be as long as one of them."""
        parts = self._many.parts(slot).values()
        is_whole = all((x == x.round()).all() for x in parts)
        return is_whole and any(x.size <= _FEW or np.isin(printed, x).any() for x in parts)

    @np.errstate(all="ignore")
    def _holds(self, slot: Slot, rank: int, number: str) -> bool:
        parts = self._many.parts(slot)
        own = parts.get(rank, parts.get(-1, np.zeros(0)))
        if "." not in number and (own.size > 1 or float(number) <= self._alignment.ranks):
            return False
        return bool((abs(own - float(number)) <= _resolution(number) + 1e-6 * abs(own)).any())

    def _is_own_loss(self, slot: Slot, rank: int) -> bool:
        """A mean over the rank's own samples, from the line at which a backward pass starts."""
        maker = self._many.maker(slot, rank)
        if maker is None or self._alignment.use(slot, rank).relation.form != "mean":
            return False
        keys = self._many.by_key
        is_trained = any(
            x.phase == "backward" and x.stack[:1] == maker.node.key.stack[:1] for x in keys
        )
        return is_trained and slot.operand.layout is None

    def updated(self) -> Iterator[Outcome]:
        alignment, last = self._alignment, min(self._end, self._one.steps)
        nodes = [node for node in self._many.updates() if node.key.step < last]
        for node in nodes:
            self.updates += 1
            twin = alignment.twin(node)
            for rank, call in list(node.calls.items())[: 1 if twin else None]:
                gradient, weight = Slot(node, "inputs", 1), Slot(node, "outputs", 0)
                is_alike = twin is not None and twin.call.settings == call.settings
                is_off = alignment.result(weight, rank).grade > Grade.EXACT
                slot, what = weight, "an updated weight"
                if (is_off or is_alike) and alignment.use(gradient, rank).grade > Grade.EXACT:
                    slot, what = gradient, "the gradient of a weight"
                elif not is_off:
                    continue
                if not (
                    is_off and (self._is_reordered(node, rank) or self._is_mended(weight, rank))
                ):
                    yield Outcome(node.site, call.step, call.time, rank, slot, what)

    def _is_reordered(self, update: Node, rank: int) -> bool:
        """A fused weight may be stored in another order, if its gradient and its update are too."""
        slots = Slot(update, "inputs", 0), Slot(update, "inputs", 1), Slot(update, "outputs", 0)
        matches = [self._alignment.use(x, rank) for x in slots[:2]]
        old, *later = (x.relation for x in (*matches, self._alignment.result(slots[2], rank)))
        is_permuted = old.order == "permuted" and old.scale == 1 and bool(old.rows)
        return is_permuted and all(
            x == old and np.array_equal(x.rows[0], old.rows[0]) for x in later
        )

    def _is_mended(self, weight: Slot, rank: int) -> bool:
        """Some programs average or broadcast their weights after they have updated them."""
        step = weight.node.key.step
        right = [Slot(x, "outputs", 0) for x in self._one.updates() if x.key.step == step]
        right = [x for x in right if x.operand.shape == weight.operands[rank].shape]
        waiting, size = [weight], math.prod(weight.operands[rank].shape)
        for slot in waiting:
            for node in self._many.users(slot, rank) if len(waiting) < _MOST_READS else ():
                result = Slot(node, "outputs", 0)
                if rank in result.operands and "update" not in node.call.traits:
                    if self._is_among(result, rank, right):
                        return True
                    if result not in waiting and math.prod(result.operand.shape) >= size:
                        waiting.append(result)
        return False

    def _is_among(self, slot: Slot, rank: int, weights: list[Slot]) -> bool:
        found = self._alignment.result(slot, rank)
        is_right = found.grade == Grade.EXACT and found.other is not None
        return is_right and any(found.other and x.content == found.other.content for x in weights)

    def read(self) -> Iterator[Outcome]:
        """For a program that prints nothing: what every rank reads alike must be the whole."""
        for node in filter(is_read, self._many.nodes):
            slot, rank = Slot(node, "inputs", 0), min(node.calls)
            is_shared = slot.operand.layout is not None or (
                len(set(slot.content)) == 1 and len(node.calls) > 1
            )
            # Beside updates that agree, indices are a means, as a sampler's are, and no result.
            is_result = slot.is_float or not self.updates
            if is_shared and is_result and self._alignment.twin(node) and node.key.step < self._end:
                self.numbers += 1
                if self._alignment.use(slot, rank).grade > Grade.EXACT:
                    what = "a tensor that is read"
                    yield Outcome(node.site, node.key.step, node.call.time, rank, slot, what)


def _by_line(process: Process) -> dict[str, list[Printed]]:
    found = defaultdict(list)
    for line in process.printed:
        if line.stack:
            found[line.stack[0]].append(line)
    return found


def _resolution(number: str) -> float:
    """What its last digit stands for. A count is exact."""
    digits, _, exponent = number.lower().partition("e")
    decimals = len(digits.partition(".")[2])
    return 10.0 ** min(int(exponent or 0) - decimals, 300) if decimals or exponent else 0.0


def _differ(own: str, other: str, tolerance: float, floor: float) -> bool:
    x, y = float(own), float(other)
    if not (math.isfinite(x) and math.isfinite(y)):
        return own != other
    rounding = 1.01 * min(_resolution(own), _resolution(other))
    return abs(x - y) > rounding + tolerance * max(abs(y), floor) + 1e-6 * ("e-" in own + other)
