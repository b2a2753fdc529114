"""The mean that keeps an integer dtype, as a formula in other ops."""

from refflow.core.dtypes import int64
from refflow.core.value import Value
from refflow.ops.elementwise.division import trunc_divide
from refflow.ops.reductions import reduce_sum, reduced_count
from refflow.ops.shape.shaping import as_dtype


def integer_mean(x: Value, *, axes: tuple[int, ...] | None, keepdims: bool) -> Value:
    """Summed in int64, and rounded toward zero."""
    total = reduce_sum(as_dtype(x, int64), axes=axes, keepdims=keepdims)
    return as_dtype(trunc_divide(total, reduced_count(x.shape, axes)), x.dtype)
