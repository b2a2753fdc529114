"""ZeRO: where to update a weight that several ranks hold, so that each keeps part of its state."""

from collections.abc import Iterator

from refflow.core.sharding import B, split
from refflow.core.value import TensorType
from refflow.dist.layout import Layout, Placement


def split_layout(type: TensorType, layout: Layout, min_size: int) -> Layout:
    """The first mesh axis that holds copies splits the first dimension that is long enough."""
    placement, sbp = layout
    for at, ranks in enumerate(placement.mesh):
        if sbp[at] == B and ranks > 1 and type.size >= min_size * ranks:
            for axis, size in enumerate(type.shape):
                if size >= ranks:
                    return Layout(placement, (*sbp[:at], split(axis), *sbp[at + 1 :]))
    return layout


def owner_layout(type: TensorType, layout: Layout, min_size: int, turns: Iterator[int]) -> Layout:
    """The ranks take whole weights in turns."""
    device, ranks, _ = layout.placement
    if set(layout.sbp) != {B} or type.size < min_size * len(ranks):
        return layout
    return Placement.of(device, [ranks[next(turns) % len(ranks)]]).broadcast()
