"""An explanation as lines of text."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator

from rich.text import Text

from refflow.dist.layout import Placement
from refflow.explain.facts import CAUSES, Entry, Facts, RankTotals, Transfer, short
from refflow.explain.lines import Span, counted, heading, line, rank_runs, table
from refflow.io.panels import byte_text

_MAX_TRAPS = _MAX_COSTLIEST = 3
_MAX_ROWS, _MAX_CALLERS = 5, 4
_MAX_RANK_ROWS = 4


def summary_lines(explanation: Facts) -> Iterator[Text]:
    if failure := explanation.failure:
        yield line(
            ("the program failed", "bold red"), f" at {short(failure.site)}" * bool(failure.site)
        )
        texts = [explanation.source_line(failure.site), *failure.error.splitlines()[:_MAX_ROWS]]
        yield from (line("  ", text) for text in texts if text)
    yield from _totals(explanation)
    yield from _shares("collective", explanation.bytes_by_collective())
    yield from _shares("module", explanation.bytes_by_module)
    yield from _costliest(explanation)
    yield from _traps(explanation)


def detail_lines(explanation: Facts, *, is_brief: bool = False) -> Iterator[Text]:
    """With `is_brief`, only the ops for which data is sent are listed."""
    phase = site = ""
    placement = None
    for entry in explanation.entries:
        if is_brief and not entry.bytes:
            continue
        if entry.phase != phase:
            phase, site = entry.phase, ""
            yield from heading(phase)
        if entry.site != site:
            site = entry.site
            yield line((site, "cyan"), "  ", (explanation.source_line(site), "bold"))
        yield from _entry_lines(entry, placement)
        placement = _placement(entry) or placement


def headline(explanation: Facts) -> str:
    parts = [counted(len(explanation.ranks), "rank")]
    parts += [counted(explanation.steps, "training step")] if explanation.steps else []
    parts += [counted(sum(entry.count for entry in explanation.entries), "call")]
    parts += [] if explanation.has_data else ["shapes only (tensors that were read gave zeros)"]
    return ", ".join(parts)


def rank_rows(explanation: Facts) -> list[tuple[str, RankTotals]]:
    """Ranks whose totals read the same share a row. The busiest come first if not all fit."""
    alike = defaultdict(list)
    for rank, totals in explanation.ranks.items():
        figures = totals.bytes_sent, totals.other_bytes, totals.peak_memory
        alike[*map(byte_text, figures)].append(rank)
    rows = [(rank_runs(ranks), explanation.ranks[ranks[0]]) for ranks in alike.values()]
    if len(rows) > _MAX_RANK_ROWS:
        rows.sort(key=lambda row: (-row[1].peak_memory, -row[1].bytes_sent))
    return rows


def transfer_text(transfer: Transfer) -> str:
    if not transfer.bytes:
        return "nothing is sent"
    is_grouped = transfer.group_size < len(transfer.target.placement.ranks)
    groups = f" in groups of {transfer.group_size}" if is_grouped else ""
    return f"{transfer.collective}{groups} sends {byte_text(transfer.bytes)}"


def _placement(entry: Entry) -> Placement | None:
    return next((y.layout.placement for y in entry.outputs if y.layout), None)


def _entry_lines(entry: Entry, last_placement: Placement | None) -> Iterator[Text]:
    placement = _placement(entry)
    is_news = placement not in (None, last_placement) and str(placement) not in entry.signature
    note = "; ".join(filter(None, (entry.purpose, entry.reason)))
    types = ", ".join(dict.fromkeys(str(y.type) for y in entry.outputs))
    head = line(
        (f"{f'{entry.count}x' if entry.count > 1 else '':>7} ", "dim"),
        f"{entry.title:<18} {types:<18} ",
        (entry.signature, "green" if placement else "dim"),
        f" on {placement}" if is_news else "",
        (f"  ({note})" if note else "", "dim"),
        ("  rank-dependent" if entry.is_rank_dependent else "", "magenta"),
    )
    if entry.decision is None:  # the entry is its boxing, if it has one
        yield head + line(*(_transfer_span(transfer, "  ") for transfer in entry.transfers))
        return
    yield head
    for transfer in entry.transfers:
        x = transfer.operand
        yield line(" " * 10, _transfer_span(transfer, f"{x.name} {x.type} {transfer.change}: "))


def _transfer_span(transfer: Transfer, prefix: str) -> Span:
    style = ("yellow" if transfer.is_implicit else "blue") if transfer.bytes else "dim"
    return f"{prefix}{transfer_text(transfer)} [{CAUSES[transfer.cause]}]", style


def _totals(explanation: Facts) -> Iterator[Text]:
    yield from heading("totals")
    yield line("  ", headline(explanation))
    phases = [f"{byte_text(n)} {phase}" for phase, n in explanation.bytes_by_phase().items() if n]
    yield line(f"  {explanation.bytes:,} bytes sent", f": {', '.join(phases)}" if phases else "")
    rows = [("ranks", "each sent", "each one's peak memory", "")]
    for ranks, totals in rank_rows(explanation):
        others = totals.other_bytes
        note = f"and {byte_text(others)} outside any boxing, as by send" if others else ""
        rows.append((ranks, byte_text(totals.bytes_sent), byte_text(totals.peak_memory), note))
    yield from table(rows[: _MAX_RANK_ROWS + 1], "<>><")
    yield from _remainder(len(rows) - 1 - _MAX_RANK_ROWS)


def _shares(kind: str, totals: Counter[str]) -> Iterator[Text]:
    if totals:
        rows = [
            (byte_text(count), f"{count / totals.total():.0%}", name)
            for name, count in totals.most_common(_MAX_ROWS)
        ]
        yield line()
        yield from table([("sent", "", f"by {kind}"), *rows], ">><")
        yield from _remainder(len(totals) - _MAX_ROWS)


def _costliest(explanation: Facts) -> Iterator[Text]:
    costliest = explanation.costliest(_MAX_COSTLIEST)
    if costliest:
        yield from heading("costliest transfers")
    for entry, transfer in costliest:
        how = "implicit" if transfer.is_implicit else "asked for"
        yield line(
            (f"  {byte_text(entry.count * transfer.bytes)}", "bold"),
            f" in {entry.count} x {transfer.collective}",
            f" of {transfer.operand.type} {transfer.change}",
        )
        yield line(f"    {how}, in {entry.title} ({entry.phase}) at ", (_tail(entry.site), "cyan"))
        if entry.callers:
            callers = " < ".join(map(os.path.basename, entry.callers[:_MAX_CALLERS]))
            yield line((f"    from {callers}", "dim"))


def _tail(site: str) -> str:
    """A library's long path is cut to its last folders."""
    parts = short(site).split(os.sep)
    return os.sep.join(parts if len(parts) <= 4 else ["...", *parts[-3:]])


def _traps(explanation: Facts) -> Iterator[Text]:
    """Those of one kind at one line, as in repeated layers, are listed once."""
    yield from heading("traps")
    alike = defaultdict(list)
    for trap in explanation.traps:
        alike[trap.kind, trap.entry.site].append(trap)
    for (kind, entry, message), *others in list(alike.values())[:_MAX_TRAPS]:
        more = f", and {len(others)} like it" if others else ""
        yield line(
            "  ", (kind, "bold red"), " at ", (_tail(entry.site), "cyan"), f" ({entry.phase}){more}"
        )
        yield line("    ", message)
    yield from _remainder(len(alike) - _MAX_TRAPS)
    if not explanation.traps:
        yield line("  none found")


def _remainder(count: int) -> Iterator[Text]:
    if count > 0:
        yield line((f"  and {count:,} more, which --json and --html list", "dim"))
