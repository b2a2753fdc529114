"""Cuts arrays into shards and joins them again in plain numpy, apart from the boxing under test."""

import numpy as np

from refflow.core import dtypes
from refflow.core.context import context
from refflow.core.sharding import B, P
from refflow.core.value import TensorType, Value
from refflow.dist.world import world


def summands(array, count, random):
    """Parts of unequal size and mixed sign. They are whole numbers, so small sums stay exact."""
    if array.dtype == bool:
        owner = random.integers(count, size=array.shape)
        return [np.asarray(array & (owner == index)) for index in range(count)]
    others = [random.integers(-3, 4, array.shape).astype(array.dtype) for _ in range(count - 1)]
    return [np.asarray(array - sum(others, np.zeros_like(array))), *others]


def scatter(array, layout, random):
    def cut(whole, axes):
        if not axes:
            return [np.array(whole, order="C")]
        (sbp, count), *inner = axes
        if sbp is B:
            return cut(whole, inner) * count
        parts = (
            summands(whole, count, random) if sbp is P else np.array_split(whole, count, sbp.axis)
        )
        return [piece for part in parts for piece in cut(part, inner)]

    pieces = cut(np.asarray(array), list(zip(layout.sbp, layout.placement.mesh, strict=True)))
    return dict(zip(layout.placement.ranks, pieces, strict=True))


def as_global(array, layout, random):
    pieces = scatter(array, layout, random)
    held = {r: context.engine.put(pieces[r]) for r in world().local_ranks(layout.placement)}
    return Value(held, TensorType(array.shape, dtypes.of_array(array)), layout)


def join(pieces, layout):
    pieces = [pieces[rank] for rank in layout.placement.ranks]
    for sbp, count in zip(layout.sbp[::-1], layout.placement.mesh[::-1], strict=True):
        groups = [pieces[start : start + count] for start in range(0, len(pieces), count)]
        if sbp is B:
            for first, *copies in groups:
                for copy in copies:
                    np.testing.assert_array_equal(copy, first, "broadcast copies differ")
            pieces = [group[0] for group in groups]
        elif sbp is P:
            pieces = [np.add.reduce(np.stack(group), dtype=group[0].dtype) for group in groups]
        else:
            pieces = [np.concatenate(group, sbp.axis) for group in groups]
    return np.asarray(pieces[0])
