"""The median of a whole tensor."""

from refflow.core.value import Value
from refflow.ops.index.ordering import median
from refflow.ops.logic import equal, isnan, where
from refflow.ops.reductions import reduce_max, reduce_mean
from refflow.ops.shape.shaping import flattened


def median_of_all(x: Value) -> Value:
    """All the elements that equal it share its gradient, as with the maximum. Of none it is NaN."""
    if not x.size and x.dtype.is_floating_point:
        return reduce_mean(x)
    middle, _ = median(flattened(x.with_node(None)), axis=0)
    if x.node is None:
        return middle
    return reduce_max(where(equal(x, middle) | (isnan(x) & isnan(middle)), x, float("-inf")))
