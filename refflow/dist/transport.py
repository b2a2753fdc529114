"""How data gets from one rank to another, and the transport that keeps all ranks in one process."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from refflow.core.dtypes import Array
from refflow.core.errors import DistributionError
from refflow.dist.layout import Placement


class Message(NamedTuple):
    peer: int
    buffer: Array


class Transport:
    """One process that drives every rank. Data passes by reference, so nothing is exchanged."""

    rank = 0
    size = 1
    local_rank = 0
    hosts = 1

    def __init__(self) -> None:
        self.bytes_sent: Counter[int] = Counter()

    def local_ranks(self, placement: Placement) -> Sequence[int]:
        """The ranks of a placement whose shards this process holds."""
        return placement.ranks

    def exchange(
        self,
        group: tuple[int, ...],
        purpose: str,
        sends: Sequence[Message],
        receives: Sequence[Message],
    ) -> None:
        """Fills the contiguous buffers to be received. All of `group` call it, with one purpose."""
        raise needs_processes(purpose)

    def share(self, group: tuple[int, ...], purpose: str, note: Any) -> list[Any]:
        """Every member's small JSON value, in the order of `group`."""
        if group != (self.rank,):
            raise needs_processes(purpose)
        return [note]

    def send(self, array: Array, destination: int) -> None:
        """Returns at once. The array must not be written afterwards."""
        raise needs_processes("send")

    def receive(self, source: int) -> Array:
        raise needs_processes("recv")

    def abort(self, status: int, grace: float = 0.0) -> None:
        """Ends the other processes, unless all of them end within `grace` seconds."""


def needs_processes(what: str) -> DistributionError:
    return DistributionError(f"{what} needs a program on each rank: use `refflow run -n RANKS`")
