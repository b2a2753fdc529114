"""`flow.placement`."""

import numpy as np
from numpy.typing import ArrayLike

from refflow.core.dtypes import Array
from refflow.core.errors import DistributionError
from refflow.dist.layout import Placement
from refflow.dist.world import world


class placement:
    """Logical devices. The nesting of `ranks` gives the mesh; their order is discarded."""

    def __init__(self, type: str, ranks: ArrayLike) -> None:
        grid = np.asarray(ranks, dtype=object)
        if not grid.ndim or not all(isinstance(rank, int | np.integer) for rank in grid.flat):
            raise DistributionError(f"ranks must be a rectangular list of integers, not {ranks!r}")
        self.value = Placement.of(type, map(int, grid.flat), grid.shape)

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

    @property
    def ranks(self) -> Array:
        return np.reshape(self.value.ranks, self.value.mesh)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, placement) and self.value == other.value

    def __hash__(self) -> int:
        return hash(self.value)

    def __repr__(self) -> str:
        return f'oneflow.placement(type="{self.type}", ranks={self.ranks.tolist()})'
