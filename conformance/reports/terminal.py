"""The report as plain text."""

import textwrap
from collections import Counter
from collections.abc import Iterator

from conformance.judging.judge import Verdict
from conformance.reports import Report, printable

_MOST_IN_FULL, _MOST_FOR_AN_OP = 40, 3


def describe(verdict: Verdict) -> str:
    """Every fault, and a map of the first that has one."""
    lines = [printable(fault.message) for fault in verdict.faults]
    lines += [f"call: {printable(verdict.call)}"] * bool(verdict.call)
    if verdict.is_decomposed:
        lines.append("it ran as the ops that define it, so the fault may be in one of those")
    rows = next((fault.map for fault in verdict.faults if fault.map), [])
    if len("".join(rows)) > 1:
        lines += [f"  {row}" for row in rows]
    return "\n".join(lines)


def lines_of(report: Report, is_verbose: bool) -> Iterator[str]:
    """A few failures of each op, unless there are few in all."""
    shows_all = is_verbose or len(report.failures) <= _MOST_IN_FULL
    shown: Counter[str] = Counter()
    hidden: Counter[str] = Counter()
    for verdict in report.failures:
        op = verdict.id.partition("/")[0]
        if shows_all or (shown[op] < _MOST_FOR_AN_OP and shown.total() < _MOST_IN_FULL):
            shown[op] += 1
            yield f"{verdict.status.upper()} {printable(verdict.id)}"
            yield textwrap.indent(
                f"{describe(verdict)}\nrerun: {printable(report.rerun(verdict))}", "  "
            )
        else:
            hidden[op] += 1
    if hidden:
        counts = ", ".join(f"{printable(op)} {count}" for op, count in hidden.items())
        yield f"{hidden.total()} more failures, which -v shows: {counts}"
    if any(len("".join(fault.map or ())) > 1 for v in report.failures for fault in v.faults):
        yield "In a map, . is right, a digit d is up to 10^d bounds off, and # is further or NaN."
    yield from (f"UNEXPECTED PASS {printable(verdict.id)}" for verdict in report.unexpected_passes)
    if is_verbose:
        for verdict in report.verdicts:
            if verdict.status == "unsupported":
                yield f"UNSUPPORTED {printable(verdict.id)}: {describe(verdict)}"
    yield f"{report.backend}: {report.headline}"
    if not report.summary["passed"]:
        yield "Nothing passed, so the backend does not conform."
    elif not report.judged_gradients:
        yield "No gradient was judged."
