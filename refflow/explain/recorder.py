"""Listens to a run, and folds its calls into an `Explanation`."""

import linecache
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager

from refflow.core.context import context, using
from refflow.core.op import Kind, Primitive
from refflow.core.value import Value
from refflow.dist.world import world
from refflow.engines.shapes import DRY_RUN
from refflow.explain.callers import Callers, Site
from refflow.explain.cluster import StandIn
from refflow.explain.decisions import decision
from refflow.explain.facts import (
    Cause,
    Entry,
    Facts,
    Failure,
    Operand,
    RankTotals,
    Transfer,
    result_names,
    split_site,
)
from refflow.explain.memory import Memory
from refflow.explain.terminal import detail_lines, summary_lines
from refflow.explain.traps import Detours, evident_traps
from refflow.io.svg import fits_numbers
from refflow.runtime.host import shards_of
from refflow.runtime.listening import Boxing, Listener, OpCall, listening
from refflow.runtime.relayout import Relayout

_MAX_ENTRIES_WITH_VALUES = 400
_DATA_MOVERS = ("to_numpy", "from_first_rank")


class Explanation(Facts):
    """The facts of a run. They print as the terminal's report."""

    def __str__(self) -> str:
        return "\n".join(line.plain for line in (*summary_lines(self), *detail_lines(self)))

    def to_html(self, title: str = "refflow explain") -> str:
        from refflow.explain.page import page  # its libraries are slow to import

        return page(self, title)


@contextmanager
def explaining(*, shapes_only: bool = False) -> Iterator[Explanation]:
    """Explains what runs inside. The totals and traps are filled in when the block ends.

    With `shapes_only` nothing is computed, and a tensor that is read gives zeros. Under MPI,
    every rank must enter the block.
    """
    with using(engine=DRY_RUN if shapes_only else context.engine):
        recorder = _Recorder()
        try:
            with listening(recorder), using(locate=Callers().site):
                yield recorder.explanation
        except BaseException as error:
            if not isinstance(error, SystemExit) or error.code:
                recorder.explanation.failure = failure = Failure.of(error)
                recorder.keep_source(failure.site)
            recorder.finish(is_shared=False)  # the other ranks may be anywhere
            raise
        recorder.finish(is_shared=True)


class _Recorder(Listener):
    def __init__(self) -> None:
        self.explanation = Explanation(has_data=context.engine.holds_data)
        self._entries: dict[Hashable, Entry] = {}
        self._memory = Memory()
        self._detours = Detours(self._memory)
        self._counted_before = world().bytes_sent.copy()
        self._has_gone_forward = False

    def boxed(self, boxing: Boxing) -> None:
        self._memory.holding(boxing.before)
        self._memory.holding(boxing.after)
        is_free_feed = boxing.before.layout is None and boxing.caller in _DATA_MOVERS
        if not boxing.is_in_call and not is_free_feed:
            self._memory.note_peak()
            self._count(boxing.caller, boxing, (boxing.before,), (boxing.after,), [boxing])

    def called(self, call: OpCall) -> None:
        base = call.boxed_inputs[0] if _is_view(call) else None
        for x in call.inputs:
            self._memory.holding(x)
        for y in call.results:
            self._memory.holding(y, base)
        self._memory.note_peak()
        # Of the ops inside a composite, only those are news that need boxing.
        if call.parent is None or call.boxings:
            self._count(call.op.name, call, call.inputs, call.results, call.boxings)
        if call.choice:
            self._detours.called(call)

    def _count(
        self,
        name: str,
        event: OpCall | Boxing,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        boxings: Sequence[Boxing],
    ) -> None:
        within = event.outermost.op.name if isinstance(event, OpCall) and event.parent else ""
        values = (*inputs, *outputs, *(boxing.after for boxing in boxings))
        key: tuple[Hashable, ...] = (
            name,
            within,
            event.site,
            event.phase,
            *((x.type, x.layout) for x in values),
        )
        site = event.site if isinstance(event.site, Site) else Site(event.site)
        key += (site.callers if boxings else (),)
        entry = self._entries.get(key)
        if entry is None:
            entry = self._entries[key] = self._new_entry(within, event)
            entry.callers, entry.module = site.callers, site.module
        entry.count += 1
        if sent := sum(transfer.bytes for transfer in entry.transfers):
            is_parameters = (
                event.phase == "update"
                or event.subject == "accumulate_grad"
                or (
                    event.phase == "backward"
                    and not (event.subject and isinstance(event.site, Site))
                )
            )
            name = "(parameters and their gradients)" if is_parameters else site.module
            self.explanation.bytes_by_module[name or "(outside any module)"] += sent
        if event.subject:
            entry.subjects[event.subject] = None
        if isinstance(event, OpCall) and entry.attrs != event.attrs:
            entry.attrs = {k: v for k, v in entry.attrs.items() if event.attrs.get(k) == v}
        for boxing, transfer in zip(boxings, entry.transfers, strict=True):
            self._detours.boxed(boxing, transfer, entry)
        if event.phase != "backward":
            self.explanation.steps += event.phase == "update" and self._has_gone_forward
            self._has_gone_forward = event.phase == "forward"

    def _new_entry(self, within: str, event: OpCall | Boxing) -> Entry:
        entry = _call_entry(event) if isinstance(event, OpCall) else _boxing_entry(event)
        entry.within = within
        explanation = self.explanation
        explanation.entries.append(entry)
        self.keep_source(event.site)
        if explanation.has_data and len(explanation.entries) <= _MAX_ENTRIES_WITH_VALUES:
            _keep_small_values(entry, event)
        return entry

    def keep_source(self, site: str) -> None:
        file, _ = split_site(site)
        if file not in self.explanation.sources:
            self.explanation.sources[file] = [line.rstrip() for line in linecache.getlines(file)]

    def finish(self, is_shared: bool) -> None:
        explanation, transport = self.explanation, world()
        sent: Counter[int] = Counter()
        placements = set()
        for entry in explanation.entries:
            for transfer in entry.transfers:
                sent.update({rank: n * entry.count for rank, n in transfer.bytes_sent.items()})
            placements |= {x.layout.placement for x in entry.inputs + entry.outputs if x.layout}
        counted = transport.bytes_sent - self._counted_before

        def totals(rank: int) -> RankTotals:
            own_count = counted[rank] if explanation.has_data else None
            return RankTotals(sent[rank], own_count, self._memory.peak(rank))

        if transport.size == 1 or isinstance(transport, StandIn):
            ranks = sorted({rank for placement in placements for rank in placement.ranks} or {0})
            explanation.ranks = {rank: totals(rank) for rank in ranks}
        elif is_shared:
            notes = transport.share(tuple(range(transport.size)), "explain", totals(transport.rank))
            explanation.ranks = {rank: RankTotals(*note) for rank, note in enumerate(notes)}
        else:
            explanation.ranks = {transport.rank: totals(transport.rank)}
        peak = max(totals.peak_memory for totals in explanation.ranks.values())
        traps = [*self._detours.traps.values(), *evident_traps(explanation.entries, peak)]
        explanation.traps = sorted(traps, key=lambda trap: -trap.entry.bytes)


def _is_view(call: OpCall) -> bool:
    """A broadcast of shards is counted in full: it may be a parameter, or an optimizer's state."""
    y = call.results[0]
    is_view = isinstance(call.op, Primitive) and call.op.kind is Kind.VIEW
    return is_view and (y.layout is None or y.size <= call.inputs[0].size)


def _operand(name: str, value: Value) -> Operand:
    return Operand(name, value.type, value.layout)


def _cause(boxing: Boxing) -> Cause:
    if boxing.is_for_signature:
        return "signature"
    if boxing.caller in _DATA_MOVERS:
        return "data"
    return "asked" if boxing.phase == "forward" else "gradient"


def _boxing_entry(boxing: Boxing) -> Entry:
    x, y = _operand("x", boxing.before), _operand("result", boxing.after)
    transfer = Transfer.of(x, boxing.after.layout, _cause(boxing))
    return Entry(boxing.caller, "", boxing.site, boxing.phase, (x,), (y,), {}, (transfer,))


def _call_entry(call: OpCall) -> Entry:
    op = call.op
    inputs = tuple(_operand(op.input_name(at), x) for at, x in enumerate(call.inputs))
    outputs = tuple(map(_operand, result_names(len(call.results)), call.results))
    transfers = tuple(
        Transfer.of(inputs[at], boxing.after.layout, _cause(boxing))
        for at, boxing in call.boxings_by_input.items()
    )
    attrs = {} if isinstance(op, Relayout) else dict(call.attrs)
    entry = Entry(op.name, "", call.site, call.phase, inputs, outputs, attrs, transfers)
    if call.choice:
        entry.decision = decision(op, call.choice, inputs, call.results[0].layout.placement)
    entry.is_rank_dependent = call.parent is None and call.depends_on_ranks
    return entry


def _keep_small_values(entry: Entry, event: OpCall | Boxing) -> None:
    if isinstance(event, Boxing):
        pairs = zip(entry.inputs + entry.outputs, (event.before, event.after), strict=True)
    elif event.choice:
        values = (*event.boxed_inputs, *event.results)
        pairs = zip(entry.boxed_inputs + entry.outputs, values, strict=True)
    else:
        pairs = zip(entry.inputs + entry.outputs, event.inputs + event.results, strict=True)
    for operand, value in pairs:
        if value.layout is not None and fits_numbers(value.shape):
            entry.shards[operand] = {rank: a.copy() for rank, a in shards_of(value).items()}
