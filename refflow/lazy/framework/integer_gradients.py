"""In OneFlow's jobs a gradient passes through integer blobs, truncated to whole numbers."""

from collections.abc import Callable, Sequence

from refflow.core.context import context
from refflow.core.dtypes import float64
from refflow.core.value import Value
from refflow.ops.elementwise.rounding import trunc
from refflow.ops.shape.shaping import as_dtype, identity
from refflow.runtime.relayout import to_layout

_CARRIERS = frozenset(
    """add add_n cast concat expand expand_dims flatten fused_scale_tril identity masked_fill
    multiply negative pad reduce_sum relu reshape reverse slice squeeze stack subtract transpose
    tril where""".split()
)


def linked(
    name: str, function: Callable[..., Sequence[Value]], inputs: Sequence[Value]
) -> Sequence[Value]:
    """The function's results. Integer ones borrow the autodiff nodes of a run in float64."""
    results = function(*inputs)
    is_tracked = context.grad_enabled and any(x.node is not None for x in inputs)
    if not (is_tracked and name in _CARRIERS and results[0].dtype.kind == "int"):
        return results
    floats = [as_dtype(x, float64) for x in inputs]
    (shadow,) = [to_layout(floats[0], results[0].layout)] if name == "cast" else function(*floats)
    if (node := identity(shadow).node) is not None:
        node.hooks = (trunc,)
    return [results[0].with_node(node)]
