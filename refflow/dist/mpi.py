"""One process per rank, over mpi4py. Data travels as raw buffers, and MPI never reduces it."""

import atexit
import contextlib
import math
import os
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from types import TracebackType
from typing import Any

import numpy as np
from mpi4py import MPI

from refflow.core import dtypes
from refflow.core.dtypes import Array
from refflow.core.errors import CommunicationError, DistributionError, user_site
from refflow.dist.layout import Placement
from refflow.dist.mailbox import Mailbox, wait_until
from refflow.dist.transport import Message, Transport

MAX_MESSAGE_BYTES = 2**30
"""Larger buffers go in several messages, since MPI counts in 32-bit integers."""

_MEETINGS, _SENDS = 1, 2
_END = "the end of the program"


def _chunks(array: Array) -> Iterator[Array]:
    raw = array.reshape(-1).view(np.uint8)
    for start in range(0, raw.size, MAX_MESSAGE_BYTES):
        yield raw[start : start + MAX_MESSAGE_BYTES]


def _finish(requests: list[MPI.Request]) -> None:
    """The peers have met by now, and their data moves only while both sides poll."""
    wait_until(lambda: MPI.Request.Testall(requests), busy_seconds=0.05)


def world_size() -> int:
    return MPI.COMM_WORLD.Get_size()


class MpiTransport(Transport):
    def __init__(self) -> None:
        super().__init__()
        self._world = MPI.COMM_WORLD.Dup()
        self.rank, self.size = self._world.Get_rank(), self._world.Get_size()
        self._mailbox = Mailbox(self._world.Dup())
        self._pairs = self._world.Dup()
        self._groups = {tuple(range(self.size)): self._world}
        self._process = os.getpid()
        hosts = self.share(tuple(range(self.size)), "start-up", MPI.Get_processor_name())
        self.hosts = len(set(hosts))
        self.local_rank = hosts[: self.rank].count(hosts[self.rank])
        sys.excepthook = self._fail
        atexit.register(self._leave)

    def local_ranks(self, placement: Placement) -> Sequence[int]:
        self._check_rank(placement.ranks[-1], f"the placement {placement}")
        return (self.rank,) if self.rank in placement.ranks else ()

    def share(
        self, group: tuple[int, ...], purpose: str, note: Any, timeout: float = math.inf
    ) -> list[Any]:
        """This also precedes every exchange, so that ranks that disagree raise and do not hang."""
        self._check_rank(group[-1], purpose)
        activity = purpose if purpose == _END else f"{purpose} at {user_site()}"
        peers = [rank for rank in group if rank != self.rank]
        meeting = [purpose, hash(group)]
        for peer in peers:
            self._mailbox.post(peer, _MEETINGS, [meeting, activity, note])
        notes = {self.rank: note}
        answers = self._mailbox.collect(peers, _MEETINGS, activity, timeout)
        for peer, answer in zip(peers, answers, strict=True):
            their_meeting, their_activity, notes[peer] = answer
            if their_meeting != meeting:
                raise CommunicationError(
                    f"the ranks disagree:\n  rank {self.rank} is in {activity}"
                    f"\n  rank {peer} is in {their_activity}"
                )
        return [notes[rank] for rank in group]

    def exchange(
        self,
        group: tuple[int, ...],
        purpose: str,
        sends: Sequence[Message],
        receives: Sequence[Message],
    ) -> None:
        self.share(group, purpose, None)
        if group not in self._groups:
            self._groups[group] = self._world.Create_group(self._world.Get_group().Incl(group))
        members = self._groups[group]
        requests = [
            start(chunk, group.index(peer), 0)
            for start, messages in ((members.Irecv, receives), (members.Isend, sends))
            for peer, buffer in messages
            for chunk in _chunks(buffer)
        ]
        self.bytes_sent[self.rank] += sum(buffer.nbytes for _, buffer in sends)
        _finish(requests)

    def send(self, array: Array, destination: int) -> None:
        self._check_rank(destination, "send")
        self._mailbox.post(destination, _SENDS, [array.dtype.name, array.shape])
        chunks = _chunks(np.ascontiguousarray(array))
        self._mailbox.keep(*(self._pairs.Isend(chunk, destination) for chunk in chunks))
        self.bytes_sent[self.rank] += array.nbytes

    def receive(self, source: int) -> Array:
        self._check_rank(source, "recv")
        activity = f"recv from rank {source} at {user_site()}"
        ((dtype, shape),) = self._mailbox.collect([source], _SENDS, activity)
        array = np.empty(shape, dtypes.named(dtype).numpy)
        _finish([self._pairs.Irecv(chunk, source) for chunk in _chunks(array)])
        return array

    def abort(self, status: int, grace: float = 0.0) -> None:
        if self._is_forked():
            return
        sys.stdout.flush()
        sys.stderr.flush()
        if grace:
            with contextlib.suppress(TimeoutError, CommunicationError):
                self.share(tuple(range(self.size)), _END, None, grace)
                atexit.unregister(self._leave)
                return
        time.sleep(0.1)  # the launcher drops output that it has not yet forwarded
        try:
            MPI.COMM_WORLD.Abort(status)
        finally:  # it can return before the launcher acts, and this rank must not seem to end well
            os._exit(status)

    def _is_forked(self) -> bool:
        return os.getpid() != self._process

    def _check_rank(self, rank: int, user: str) -> None:
        if self._is_forked():
            raise DistributionError(
                f"{user} needs a rank, and a forked process such as a DataLoader worker is none: "
                "it cannot communicate, or use a global tensor"
            )
        if not 0 <= rank < self.size:
            raise DistributionError(f"{user} needs rank {rank}, but {self.size} ranks are running")

    def _fail(
        self, kind: type[BaseException], error: BaseException, frames: TracebackType | None
    ) -> None:
        report = "".join(traceback.format_exception(kind, error, frames))
        sys.stderr.write(f"rank {self.rank} failed:\n{report}")
        self.abort(130 if kind is KeyboardInterrupt else 1)

    def _leave(self) -> None:
        """Ending is a meeting too, so that a rank which still expects this one is told."""
        if self._is_forked():
            return
        try:
            self.share(tuple(range(self.size)), _END, None)
        except CommunicationError as error:
            self._fail(CommunicationError, error, None)
