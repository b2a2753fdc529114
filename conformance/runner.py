"""Puts goldens to a backend, and sums up the verdicts."""

import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from conformance.judge import Status, Verdict, judge
from conformance.process import BackendProcess
from refflow.core.errors import RefflowError
from refflow.io.golden import Golden, manifests, read_group
from refflow.runtime.graphs import decomposed

_PACKAGE = Path(__file__).parent
# A wheel carries the goldens inside this package; in a checkout they lie beside it.
SHIPPED_GOLDENS = (
    _PACKAGE / "golden" if (_PACKAGE / "golden").is_dir() else _PACKAGE.parent / "golden"
)


def load_goldens(folder: Path, id_contains: str = "") -> list[Golden]:
    goldens = [golden for path in manifests(folder) for golden in read_group(path, id_contains)]
    if not goldens:
        raise RefflowError(f"no case id contains {id_contains!r}")
    return goldens


def run(command: Sequence[str], goldens: Iterable[Golden], timeout: float) -> Iterator[Verdict]:
    with tempfile.TemporaryDirectory(prefix="refflow-") as scratch:
        backend = BackendProcess(command, Path(scratch), timeout)
        try:
            for golden in goldens:
                yield _verdict(backend, golden)
        finally:
            backend.stop()


def _verdict(backend: BackendProcess, golden: Golden) -> Verdict:
    """A backend that asks for it gets a composite that it lacks as the ops that define it."""
    graph, answer = golden.graph, backend.ask(golden)
    while answer.status == "unsupported" and backend.wants_decomposition and not golden.is_refused:
        if (simpler := decomposed(graph)) is None:
            break
        graph, answer = simpler, backend.ask(replace(golden, graph=simpler))
    return replace(judge(golden, answer), is_decomposed=graph is not golden.graph)


def summarize(verdicts: Iterable[Verdict]) -> dict[str, int]:
    counts = Counter(verdict.status for verdict in verdicts)
    return {status: counts[status] for status in get_args(Status)}


def conforms(summary: dict[str, int]) -> bool:
    return summary["passed"] > 0 and summary["failed"] == summary["crashed"] == 0
