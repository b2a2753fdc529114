"""The report as one HTML page that needs no other file."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from conformance.judging.judge import Verdict
from conformance.reports import Report, outcome, printable
from refflow.core import dtypes

ASPECTS = ("values", "gradients", "distribution")
_MOST_FOR_A_CELL = 5


@dataclass
class Cell:
    """One op in one dtype, under one aspect."""

    counts: Counter[str] = field(default_factory=Counter)
    failures: list[Verdict] = field(default_factory=list)
    reason: str = ""

    @property
    def state(self) -> str:
        if self.counts["failed"] or self.counts["crashed"]:
            return "failed"
        if self.counts["expected_failures"]:
            return "expected"
        if not self.counts["passed"]:
            return "unsupported"
        return "partly" if self.counts["unsupported"] else "passed"


def _outcomes(verdict: Verdict) -> Iterator[tuple[str, str]]:
    """A wrong gradient does not count against the values, nor the reverse."""
    if verdict.is_sharded:
        yield "distribution", outcome(verdict)
        return
    kinds = {fault.result.partition("/")[0] for fault in verdict.faults}
    yield "values", "passed" if kinds == {"gradient"} else outcome(verdict)
    if verdict.has_gradients:
        yield "gradients", "passed" if kinds == {"output"} else outcome(verdict)


def to_html(report: Report) -> str:
    import jinja2

    matrix: dict[str, dict[tuple[str, str], Cell]] = defaultdict(lambda: defaultdict(Cell))
    for verdict in report.verdicts:
        op, dtype, *_ = *verdict.id.split("/"), ""
        for aspect, found in _outcomes(verdict):
            cell = matrix[op][aspect, dtype]
            cell.counts[found] += 1
            if found == "unsupported":
                cell.reason = verdict.faults[0].message[:200]
            elif found != "passed" and len(cell.failures) < _MOST_FOR_A_CELL:
                cell.failures.append(verdict)
    used = {key for row in matrix.values() for key in row}
    order = {dtype.name: position for position, dtype in enumerate(dtypes.ALL)}
    columns = {
        aspect: sorted((name for of, name in used if of == aspect), key=lambda x: order.get(x, 99))
        for aspect in ASPECTS
    }
    detailed = {v.id: v for row in matrix.values() for cell in row.values() for v in cell.failures}
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    return environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8")).render(
        report=report,
        matrix={op: dict(matrix[op]) for op in sorted(matrix)},
        columns={aspect: names for aspect, names in columns.items() if names},
        detailed=[detailed[case_id] for case_id in sorted(detailed)],
        failure_count=sum(verdict.is_failure for verdict in report.verdicts),
    )
