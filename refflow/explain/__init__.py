"""Shows what a distributed program does, and where it goes wrong: docs/guides/explain.md."""

from refflow.explain.checking import Finding
from refflow.explain.diff import Comparison, compare
from refflow.explain.facts import Entry, Transfer, Trap
from refflow.explain.recorder import Explanation, explaining
from refflow.explain.traces import tracing
from refflow.explain.verify import VerificationError, verifying

__all__ = [
    "Comparison",
    "Entry",
    "Explanation",
    "Finding",
    "Transfer",
    "Trap",
    "VerificationError",
    "compare",
    "explaining",
    "tracing",
    "verifying",
]
