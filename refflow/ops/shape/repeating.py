"""Repeating each slice as often as a tensor says."""

from refflow.core.dtypes import int64
from refflow.core.errors import require
from refflow.core.value import Value
from refflow.ops._checks import refuse_where
from refflow.ops.index.indexing import gather
from refflow.ops.index.ordering import searchsorted
from refflow.ops.reductions.scans import cumsum
from refflow.ops.shape.positions import iota
from refflow.ops.shape.shaping import as_dtype


def repeat_slices(x: Value, counts: Value, axis: int, total: int) -> Value:
    """Slice i along `axis`, counts[i] times over. `total` is the sum of the counts."""
    require(counts.shape == (x.shape[axis],), "repeats needs a count for each slice")
    refuse_where(counts < 0, "repeats can not be negative")
    ends = cumsum(as_dtype(counts, int64), axis=0)
    return gather(x.unwatched(), searchsorted(ends, iota(size=total), right=True), axis=axis)
