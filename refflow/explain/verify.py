"""Checks each sharded op and each boxing as it runs."""

from collections.abc import Iterator
from contextlib import contextmanager

from refflow.core.errors import RefflowError
from refflow.explain.checking import Finding, check
from refflow.explain.lines import counted
from refflow.explain.snapshots import Event, Witness
from refflow.runtime.listening import Boxing, OpCall, listening


class VerificationError(RefflowError):
    """A sharded run has left what a single device would compute."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(str(finding))
        self.finding = finding


class Verifier(Witness):
    """It prints as a count of what has been checked."""

    def __init__(self) -> None:
        super().__init__()
        self.ops = self.boxings = self.rank_dependent = 0
        self.failure: VerificationError | None = None

    def wants(self, call: OpCall) -> bool:
        is_sharded = call.choice is not None and len(call.results[0].layout.placement.ranks) > 1
        self.ops += is_sharded
        self.rank_dependent += is_sharded and call.depends_on_ranks
        return is_sharded

    def boxed(self, boxing: Boxing) -> None:
        self.boxings += 1
        super().boxed(boxing)

    def saw(self, event: Event) -> None:
        if finding := check(event):
            self.failure = self.failure or VerificationError(finding)
            raise self.failure

    def __str__(self) -> str:
        text = f"verified {counted(self.ops, 'sharded op')} and {counted(self.boxings, 'boxing')}"
        if self.rank_dependent:
            text += f"; of {self.rank_dependent:,} that depend on the ranks, only the copies"
        return text


@contextmanager
def verifying() -> Iterator[Verifier]:
    """Raises `VerificationError` from the first faulty call, and again if the program hides it."""
    verifier = Verifier()
    with listening(verifier):
        yield verifier
    if verifier.failure:
        raise verifier.failure
