"""The matrix product as numpy has it, where either operand may be a vector."""

from refflow.core.errors import require
from refflow.core.value import Value
from refflow.ops.linalg.contractions import dot
from refflow.ops.shape.shaping import reshape, with_unit_axes


def product(a: Value, b: Value) -> Value:
    """A vector counts as a row on the left, and as a column on the right."""
    if a.ndim > 1 and b.ndim > 1:
        return a @ b
    require(a.ndim and b.ndim, "matmul takes tensors of at least one dimension")
    if a.ndim == b.ndim:
        return dot(a, b)
    if b.ndim == 1:
        return reshape(a @ with_unit_axes(b, 1), shape=a.shape[:-1])
    return reshape(with_unit_axes(a, 0) @ b, shape=(*b.shape[:-2], b.shape[-1]))
