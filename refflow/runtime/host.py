"""Values from and to numpy arrays."""

import numpy as np
from numpy.typing import ArrayLike

from refflow.core import dtypes
from refflow.core.context import context
from refflow.core.dtypes import Array, DType
from refflow.core.value import TensorType, Value
from refflow.dist.layout import Layout, Placement
from refflow.dist.world import world
from refflow.runtime.graph.tracer import opaque
from refflow.runtime.listening import report_crossing
from refflow.runtime.movement import box, stored


def from_numpy(array: ArrayLike, dtype: DType | None = None) -> Value:
    """A local value with its own copy of the data."""
    copy = np.array(array, dtype.numpy if dtype else None, order="C")
    value = Value(context.engine.put(copy), TensorType(copy.shape, dtypes.of_array(copy)))
    if context.listeners:
        report_crossing("host", "data", None, value)
    return value


def from_first_rank(array: ArrayLike, layout: Layout, dtype: DType | None = None) -> Value:
    """A global value with the data that rank 0 has."""
    value = from_numpy(array, dtype)
    first = Placement(layout.placement.device, (0,), (1,))
    like = Value(None, value.type, layout)
    send = opaque("from_first_rank", lambda x: [box(box(x, first.broadcast()), layout)], [like])
    return send(value)[0]


def to_numpy(value: Value) -> Array:
    """The whole tensor, to be read only. For a global one, every process calls this and gets it."""
    if context.listeners:
        report_crossing("host", "read", value, None)
    if value.layout is None:
        return context.engine.get(stored(value))
    transport, placement = world(), value.layout.placement
    if len(placement.ranks) < transport.size:
        placement = Placement.of(placement.device, range(transport.size))
    shards = box(value, placement.broadcast()).shards
    return context.engine.get(next(iter(shards.values()), None))


def shards_of(value: Value) -> dict[int, Array]:
    """The piece of each rank that this process holds, to be read only."""
    return {rank: context.engine.get(data) for rank, data in value.shards.items()}
