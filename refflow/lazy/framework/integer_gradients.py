"""In OneFlow's jobs a gradient passes through integer blobs, truncated to whole numbers."""

from collections.abc import Callable, Sequence

from refflow.core.context import context
from refflow.core.dtypes import float64
from refflow.core.value import Value
from refflow.ops.elementwise.rounding import trunc
from refflow.ops.shape.shaping import as_dtype, identity
from refflow.runtime.relayout import to_layout


def linked(
    function: Callable[..., Sequence[Value]], inputs: Sequence[Value], is_cast: bool
) -> Sequence[Value]:
    """The function's results. Integer ones borrow the autodiff nodes of a run in float64."""
    results = function(*inputs)
    is_tracked = context.grad_enabled and any(x.node is not None for x in inputs)
    if not (is_tracked and results[0].dtype.kind == "int"):
        return results
    floats = [as_dtype(x, float64) for x in inputs]
    shadows = [to_layout(floats[0], results[0].layout)] if is_cast else function(*floats)
    nodes = [identity(shadow).node for shadow in shadows]
    for node in filter(None, nodes):
        node.hooks = (trunc,)
    return [y.with_node(node) for y, node in zip(results, nodes, strict=True)]
