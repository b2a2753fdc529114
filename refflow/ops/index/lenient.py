"""Look-ups that forgive an index, as OneFlow's kernels do. These are plain functions of ops."""

from refflow.core.value import Value, literal
from refflow.ops.index.indexing import check_integers, gather
from refflow.ops.logic import where
from refflow.ops.shape.shaping import as_dtype, reshape


def gather_or_zeros(x: Value, index: Value, *, axis: int) -> Value:
    """`gather` along an axis that is not negative, with zeros for an index past the end."""
    check_integers(index.type)
    is_inside = index < x.shape[axis]
    slices = gather(x, where(is_inside, index, literal(0, index.dtype)), axis=axis)
    is_inside = reshape(is_inside, shape=index.shape + (1,) * (x.ndim - axis - 1))
    # From a split table the slices are a partial sum. A product keeps that, and `where` does not.
    return slices & is_inside if x.dtype.kind == "bool" else slices * as_dtype(is_inside, x.dtype)
