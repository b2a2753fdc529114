"""Named pieces of data, kept on disk by each rank and gathered on the first at the end."""

import os
import tempfile
from collections.abc import Iterator

import numpy as np

from refflow.dist.transport import Message
from refflow.dist.world import world


class Spool:
    def __init__(self) -> None:
        # Unbuffered, so that a forked worker has nothing of it to flush.
        self._file = tempfile.TemporaryFile(prefix="refflow-", buffering=0)  # noqa: SIM115
        self._places: dict[str, tuple[int, int]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __setitem__(self, name: str, content: bytes) -> None:
        self._places[name] = self._file.seek(0, os.SEEK_END), len(content)
        np.frombuffer(content, np.uint8).tofile(self._file)

    def __getitem__(self, name: str) -> bytes:
        start, size = self._places[name]
        self._file.seek(start)
        return np.fromfile(self._file, np.uint8, size).tobytes()

    def close(self) -> None:
        self._file.close()

    def gather(self, purpose: str) -> None:
        """Every rank calls this. Rank 0 takes what it lacks, one piece and one rank at a time."""
        transport = world()
        for peer in [transport.rank] if transport.rank else range(1, transport.size):
            pair = (0, peer)
            held, offered = transport.share(pair, purpose, self._places)
            for name in (name for name in offered if name not in held):
                if transport.rank:
                    piece = np.frombuffer(self[name], np.uint8)
                    transport.exchange(pair, purpose, [Message(0, piece)], [])
                else:
                    piece = np.empty(offered[name][1], np.uint8)
                    transport.exchange(pair, purpose, [], [Message(peer, piece)])
                    self[name] = piece.tobytes()
