"""`flow.placement`."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from refflow.core.dtypes import Array
from refflow.core.errors import DistributionError
from refflow.core.size import Size
from refflow.dist.layout import Placement
from refflow.dist.world import world

Machines = Mapping[int, int | Iterable[int]]


def _ranks_on(machines: Machines) -> list[int]:
    each = world().size // world().hosts
    return [
        machine * each + device
        for machine, devices in machines.items()
        for device in (devices if isinstance(devices, Iterable) else [devices])
    ]


class placement:
    """Logical devices. The nesting of `ranks` gives the mesh; their order is discarded."""

    def __init__(
        self,
        type: str = "",
        ranks: ArrayLike | Machines = (),
        hierarchy: Sequence[int] | None = None,
        *,
        device_type: str = "",
        device_ids: Machines | None = None,
    ) -> None:
        """Older programs give the devices of each machine, and the mesh as `hierarchy`."""
        ranks = ranks if device_ids is None else device_ids
        if isinstance(ranks, Mapping):
            ranks = _ranks_on(ranks)
        grid = np.asarray(ranks, dtype=object)
        if not grid.ndim or not all(isinstance(rank, int | np.integer) for rank in grid.flat):
            raise DistributionError(f"ranks must be a rectangular list of integers, not {ranks!r}")
        self.value = Placement.of(type or device_type, map(int, grid.flat), hierarchy or grid.shape)

    @classmethod
    def of(cls, value: Placement) -> "placement":
        wrapper = cls.__new__(cls)
        wrapper.value = value
        return wrapper

    @classmethod
    def all(cls, type: str) -> "placement":
        return cls(type, list(range(world().size)))

    @property
    def type(self) -> str:
        return self.value.device

    device_type = type

    @property
    def hierarchy(self) -> Size:
        return Size(self.value.mesh)

    @property
    def ranks(self) -> Array:
        return np.reshape(self.value.ranks, self.value.mesh)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, placement) and self.value == other.value

    def __hash__(self) -> int:
        return hash(self.value)

    def __repr__(self) -> str:
        return f'oneflow.placement(type="{self.type}", ranks={self.ranks.tolist()})'
