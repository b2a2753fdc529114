"""Matrix products."""

import math
from typing import Any

import numpy as np

from refflow.core.cases import Case, Cases, Extent, uniform
from refflow.core.dtypes import FLOATS, Array, float32, float64, int32, int64
from refflow.core.errors import require
from refflow.core.op import Kind, composite, primitive
from refflow.core.sharding import B, P, Signature, linear
from refflow.core.traits import HALF, Family
from refflow.core.value import Shape, TensorType, Value
from refflow.ops._shapes import broadcast_shapes, common_dtype
from refflow.ops.shape.shaping import reshape, swap_axes

_FAMILY = Family("linalg", HALF)


@primitive(
    Kind.SUM,
    family=_FAMILY,
    axes="... m k, ... k n -> ... m n",
    dtypes=(int32, int64, *FLOATS),
    is_unbiased=True,
)
def matmul(a: Array, b: Array) -> Any:
    """The matrix product over the last two axes. Leading axes are a batch, and broadcast."""
    if a.ndim > b.ndim == 2:  # one large product is much faster than a batch of small ones
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return np.matmul(rows, b).reshape(*a.shape[:-1], b.shape[-1])
    return np.matmul(a, b)


@matmul.sharding
def matmul_sharding(a: TensorType, b: TensorType) -> list[Signature]:
    """A batch axis that only b has comes after the rows of a, and the inner axis comes last."""
    by_axis = matmul.axis_roles((a, b), {}).signatures().values()
    ordered = sorted(by_axis, key=lambda s: (P in s.outputs, s.inputs[0] is B))
    return ordered + linear(P, B) + linear(B, P)


@matmul.result_type
def matmul_type(a: TensorType, b: TensorType) -> TensorType:
    require(a.ndim >= 2 and b.ndim >= 2, "both operands need at least two dimensions")
    require(a.shape[-1] == b.shape[-2], "the inner sizes differ")
    matmul.check_dtype(common_dtype(a, b))
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return TensorType((*batch, a.shape[-2], b.shape[-1]), a.dtype)


@matmul.vjp("a")
def matmul_a_gradient(dy: Value, b: Value) -> Value:
    return dy @ swap_axes(b, -1, -2)


@matmul.vjp("b")
def matmul_b_gradient(dy: Value, a: Value, b_shape: Shape) -> Value:
    return outer_sum(a, dy) if len(b_shape) == 2 else swap_axes(a, -1, -2) @ dy


@matmul.cases
def matmul_cases(n: Extent) -> Cases:
    yield Case("matrices", uniform(n(5), n(7)), uniform(n(7), n(3)))
    yield Case("batch", uniform(n(3), n(2), n(4)), uniform(n(3), n(4), n(5)))
    yield Case("batch-by-matrix", uniform(n(3), n(2), n(4)), uniform(n(4), n(5)))
    yield Case("broadcast", uniform(n(2), 1, n(2), n(3)), uniform(n(3), n(3), n(2)))
    yield Case("long-inner", uniform(2, n(33)), uniform(n(33), 2)).only(float32, float64)
    yield Case("empty-inner", uniform(n(2), 0), uniform(0, n(3)))
    yield Case("inner-sizes-differ", uniform(4, 5), uniform(6, 8)).refused()


@composite(family=_FAMILY, axes="*rows k, *rows n -> k n")
def outer_sum(a: Value, b: Value) -> Value:
    """The outer products of the rows of a and b, summed over all leading axes."""
    require(a.shape[:-1] == b.shape[:-1], "the leading sizes differ")
    rows = math.prod(a.shape[:-1])
    a, b = (x if x.ndim == 2 else reshape(x, shape=(rows, x.shape[-1])) for x in (a, b))
    return swap_axes(a, 0, 1) @ b


outer_sum.shards_by_axes(linear_in=["a", "b"])


@outer_sum.cases
def outer_sum_cases(n: Extent) -> Cases:
    yield Case("batch", uniform(n(3), n(2), n(4)), uniform(n(3), n(2), n(5)))
