"""Distinct values in results of a fixed shape, which zeros fill up, as formulas in other ops."""

from refflow.core.dtypes import DType, int64
from refflow.core.value import Value
from refflow.ops.index.indexing import segment_sum
from refflow.ops.index.selection import unique
from refflow.ops.shape.shaping import as_dtype, full, reshape
from refflow.ops.shape.slicing import padded


def _filled(vector: Value, size: int) -> Value:
    return padded(vector, ((0, size - vector.size),))


def unique_with_counts(x: Value, dtype: DType) -> tuple[Value, ...]:
    """The distinct values, each element's place among them, their counts and their number."""
    values, places, counts = unique(x, ascending=False)
    integers = places, _filled(counts, x.size), full((1,), values.size, dtype)
    return _filled(values, x.size), *(as_dtype(part, dtype) for part in integers)


def sums_by_index(indices: Value, slices: Value) -> tuple[Value, ...]:
    """The distinct indices, the sum of the slices of each, and their number."""
    distinct, places, _ = unique(reshape(indices, shape=(-1,)), ascending=False)
    rows = reshape(slices, shape=(indices.size, *slices.shape[indices.ndim :]))
    sums = segment_sum(rows, places, size=indices.size)
    return _filled(distinct, indices.size), sums, full((1,), distinct.size, int64)
