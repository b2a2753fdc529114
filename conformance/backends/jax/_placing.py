"""How tensors get onto JAX's devices, and back."""

import math
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from conformance.backends import pieces
from conformance.backends.devices import check_origin
from conformance.backends.tables import Tensor, from_bits, to_bits
from conformance.worker import Json


class OnDevice:
    """`given` and `returned` run on the host, and the other two inside the jitted function."""

    def __init__(self, device: Any) -> None:
        self._device = device

    def given(self, name: str, array: Any) -> Tensor:
        return jax.device_put(from_bits(array), self._device)

    def entered(self, name: str, x: Tensor) -> Tensor:
        return x

    def arranged(self, name: str, y: Tensor) -> Tensor:
        return y

    def returned(self, name: str, y: Tensor) -> Any:
        check_origin(y.devices(), {self._device})
        return to_bits(np.asarray(y))


class OnMeshes(OnDevice):
    """Shardings are stated at the function's edges, and XLA's partitioner does the rest.

    An argument or a result must be split evenly, so an uneven one crosses the edge whole, and is
    split inside. A partial value enters as its summands, and leaves as its sum.
    """

    def __init__(self, devices: list[Any], layouts: dict[str, Json]) -> None:
        self._devices, self._layouts = devices, layouts
        self._home = self._mesh(next(iter(layouts.values())))

    def _mesh(self, layout: Json) -> Any:
        ranks = pieces.rank_mesh(layout)
        return Mesh(np.array(self._devices)[ranks], [str(axis) for axis in range(ranks.ndim)])

    def _sharding(self, name: str, shape: Any, has_summands: bool = False) -> Any:
        """With `has_summands`, the shape begins with an axis for each partial mesh axis."""
        mesh, sbps = self._mesh(self._layouts[name]), self._layouts[name]["sbp"]
        spec: list[Any] = [str(at) for at, sbp in enumerate(sbps) if sbp == "P" and has_summands]
        for axis in range(len(shape) - len(spec)):
            spec.append(tuple(str(at) for at, sbp in enumerate(sbps) if sbp == f"S({axis})"))
        return NamedSharding(mesh, PartitionSpec(*(names or None for names in spec)))

    def _at_edge(self, name: str, shape: Any, has_summands: bool = False) -> Any:
        sharding = self._sharding(name, shape, has_summands)
        counts = (math.prod(sharding.mesh.shape[x] for x in names or ()) for names in sharding.spec)
        pairs = zip(shape, counts, sharding.spec, strict=True)
        spec = (None if size % count else names for size, count, names in pairs)
        return NamedSharding(sharding.mesh, PartitionSpec(*spec))

    def given(self, name: str, array: Any) -> Tensor:
        whole = from_bits(pieces.summands(array, self._layouts[name]))
        x = jax.device_put(whole, self._at_edge(name, whole.shape, has_summands=True))
        is_home = x.sharding.mesh == self._home
        return x if is_home else jax.device_put(x, NamedSharding(self._home, PartitionSpec()))

    def entered(self, name: str, x: Tensor) -> Tensor:
        if count := self._layouts[name]["sbp"].count("P"):
            x = x.sum(range(count), x.dtype)
        return self.arranged(name, x)

    def arranged(self, name: str, y: Tensor) -> Tensor:
        sharding = self._sharding(name, y.shape)
        return jax.lax.with_sharding_constraint(y, sharding) if sharding.mesh == self._home else y

    def returned(self, name: str, y: Tensor) -> Any:
        """Each rank's piece is read from its own device, so that copies which differ are seen."""
        layout = self._layouts[name]
        y = jax.device_put(y, self._at_edge(name, y.shape))
        shards = {shard.device: shard for shard in y.addressable_shards}
        found = {}
        for rank in layout["ranks"]:
            whole, shard = np.zeros(y.shape, y.dtype), shards[self._devices[rank]]
            whole[shard.index] = np.asarray(shard.data)
            found[rank] = to_bits(pieces.cut(whole, layout)[rank].copy())
        return found
