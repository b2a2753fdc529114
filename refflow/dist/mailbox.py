"""Small notes between MPI ranks. A rank that waits for one finds out if it would wait for ever."""

import json
import os
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any

from mpi4py import MPI

from refflow.core.errors import CommunicationError

_PROBE = 0
_PROBE_SECONDS = 1.0


def wait_until(is_done: Callable[[], bool], busy_seconds: float = 0.0005) -> None:
    """MPI's own waits spin, which starves the other ranks when they outnumber the cores.

    This one polls briefly, and then sleeps, each time for a tenth of what it has waited.
    """
    started = time.monotonic()
    while not is_done():
        waited = time.monotonic() - started
        if waited < busy_seconds:
            os.sched_yield()
        else:
            time.sleep(min(waited / 10, 0.005))


class Mailbox:
    """Notes are JSON values, and arrive in order on each channel (a positive number).

    A rank that has waited a while sends a probe to the ranks that it waits for, and waiting ranks
    pass it on. If it comes back, the waits form a circle (Chandy, Misra and Haas, 1983).
    """

    def __init__(self, communicator: MPI.Intracomm) -> None:
        self._communicator = communicator
        self._rank = communicator.Get_rank()
        self._inbox: dict[tuple[int, int], deque[Any]] = defaultdict(deque)
        self._posted: Counter[tuple[int, int]] = Counter()
        self._taken: Counter[tuple[int, int]] = Counter()
        self._in_flight: list[MPI.Request] = []
        self._passed_on: dict[int, int] = {}
        self._probes = 0

    def post(self, peer: int, channel: int, note: Any) -> None:
        self._posted[peer, channel] += 1
        self.keep(self._communicator.Isend(json.dumps(note).encode(), peer, channel))

    def keep(self, *requests: MPI.Request) -> None:
        """Holds sends, and so their buffers, until they finish."""
        if len(self._in_flight) >= 64:
            self._in_flight = [request for request in self._in_flight if not request.Test()]
        self._in_flight += requests

    def collect(
        self, peers: Sequence[int], channel: int, activity: str, timeout: float = float("inf")
    ) -> list[Any]:
        """The next note from each peer. `activity` describes this wait in a deadlock's report."""
        started = last_probe = time.monotonic()

        def is_done() -> bool:
            nonlocal last_probe
            self._fetch()
            missing = [peer for peer in peers if not self._inbox[peer, channel]]
            if not missing:
                return True
            now = time.monotonic()
            if now - started > timeout:
                raise TimeoutError
            while probes := self._inbox[self._rank, _PROBE]:
                self._examine(probes.popleft(), missing, channel, activity)
            if now - last_probe > _PROBE_SECONDS:
                last_probe, self._probes = now, self._probes + 1
                self._probe(missing, channel, self._probes, [[self._rank, activity]])
            return False

        wait_until(is_done)
        self._taken.update((peer, channel) for peer in peers)
        return [self._inbox[peer, channel].popleft() for peer in peers]

    def _fetch(self) -> None:
        status = MPI.Status()
        while self._communicator.Iprobe(status=status):
            source, channel = status.Get_source(), status.Get_tag()
            text = bytearray(status.Get_count())
            self._communicator.Recv(text, source, channel)
            self._inbox[self._rank if channel == _PROBE else source, channel].append(
                json.loads(text)
            )

    def _probe(self, missing: list[int], channel: int, number: int, path: list[Any]) -> None:
        for peer in missing:
            self.post(peer, _PROBE, [number, path, channel, self._taken[peer, channel]])

    def _examine(self, probe: list[Any], missing: list[int], channel: int, activity: str) -> None:
        number, path, awaited_channel, taken = probe
        origin, waiter = path[0][0], path[-1][0]
        if self._posted[waiter, awaited_channel] > taken:
            return  # the note that it waits for is on its way
        if origin == self._rank:
            if path[0][1] == activity and number == self._probes:
                waits = "".join(f"\n  rank {rank} is in {what}" for rank, what in path)
                raise CommunicationError(f"these ranks wait for each other:{waits}")
        elif self._passed_on.get(origin) != number:
            self._passed_on[origin] = number
            self._probe(missing, channel, number, [*path, [self._rank, activity]])
