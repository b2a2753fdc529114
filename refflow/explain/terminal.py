"""An explanation as lines of text."""

from collections import defaultdict
from collections.abc import Iterator

from rich.text import Text

from refflow.dist.layout import Placement
from refflow.explain.facts import CAUSES, Entry, Facts, RankTotals, Transfer
from refflow.explain.lines import Span, counted, heading, line, rank_runs, table
from refflow.io.panels import byte_text

_MAX_TRAPS = 12
_MAX_RANK_ROWS = 16


def explanation_lines(explanation: Facts, *, is_brief: bool = False) -> Iterator[Text]:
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
    yield from _totals(explanation)
    yield from _costliest(explanation)
    yield from _traps(explanation)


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


def _costliest(explanation: Facts) -> Iterator[Text]:
    rows = [
        (
            byte_text(entry.count * transfer.bytes),
            str(entry.count),
            transfer.collective,
            f"{transfer.operand.type} {transfer.change}",
            "implicit" if transfer.is_implicit else "asked for",
            f"{entry.title} ({entry.phase}) at {entry.site}",
        )
        for entry, transfer in explanation.costliest()
    ]
    if rows:
        yield from heading("costliest transfers")
        yield from table([("in all", "times", "collective", "tensor", "", "for"), *rows], ">><<<<")


def _traps(explanation: Facts) -> Iterator[Text]:
    yield from heading("traps")
    for kind, entry, message in explanation.traps[:_MAX_TRAPS]:
        yield line("  ", (kind, "bold red"), " at ", (entry.site, "cyan"), f" ({entry.phase})")
        yield line("    ", message)
    yield from _remainder(len(explanation.traps) - _MAX_TRAPS)
    if not explanation.traps:
        yield line("  none found")


def _remainder(count: int) -> Iterator[Text]:
    if count > 0:
        yield line((f"  and {count:,} more, which --json and --html list", "dim"))
