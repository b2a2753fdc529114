"""One process that stands for rank 0 of a cluster, in a run without data."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

from refflow.core.context import Context, using
from refflow.core.dtypes import Array
from refflow.core.errors import DistributionError
from refflow.dist.layout import Placement
from refflow.dist.transport import Transport
from refflow.dist.world import DEFAULT_MASTER


class StandIn(Transport):
    """The other ranks are taken to say whatever this one says."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def local_ranks(self, placement: Placement) -> Sequence[int]:
        if placement.ranks[-1] >= self.size:
            raise DistributionError(f"the placement {placement} does not fit --world {self.size}")
        return placement.ranks[:1] if placement.ranks[0] == self.rank else ()

    def share(self, group: tuple[int, ...], purpose: str, note: Any) -> list[Any]:
        return [note] * len(group)

    def send(self, array: Array, destination: int) -> None:
        """Nobody is there to receive it."""

    def receive(self, source: int) -> Array:
        raise DistributionError(f"under --world only rank 0 runs, so rank {source} sends nothing")


@contextmanager
def standing_for(ranks: int) -> Iterator[None]:
    transport = StandIn(ranks)
    variables = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": str(ranks)}
    with (
        mock.patch.dict(os.environ, DEFAULT_MASTER | variables),
        mock.patch.object(Context, "transport", transport),  # for the program's own threads
        using(transport=transport),
    ):
        yield
