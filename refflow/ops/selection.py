"""Choosing elements by their values. A result's size may depend on the data."""

import math
from typing import Any

import numpy as np

from refflow.core.cases import Case, Cases, Extent, given, indices, mask, uniform
from refflow.core.dtypes import ALL, FLOATS, Array, Scalar, bool_, float32, int64
from refflow.core.errors import require
from refflow.core.op import Kind, composite, primitive
from refflow.core.value import TensorType, Value, literal
from refflow.ops._shapes import broadcast_shapes
from refflow.ops.arranging import stack
from refflow.ops.indexing import gather, segment_sum
from refflow.ops.logic import where
from refflow.ops.positions import positions_along
from refflow.ops.shaping import as_dtype, broadcast_to, flattened, full, full_like


@primitive(Kind.INDEX, dtypes=[bool_], is_dynamic=True)
def flat_nonzero(x: Array) -> Any:
    """The places, in row-major order, of the elements that hold."""
    return np.flatnonzero(x)


@flat_nonzero.result_type
def _(x: TensorType) -> TensorType:
    flat_nonzero.check_dtype(x.dtype)
    return TensorType((x.size,), int64)


@flat_nonzero.cases
def _(n: Extent) -> Cases:
    yield Case("matrix", mask(n(5), n(6)))
    yield Case("none", given([False, False]))
    yield Case("0d", given(True))


@composite(dtypes=ALL)
def argwhere(x: Value) -> Value:
    """One row of coordinates for each element that is not zero, in row-major order."""
    places = flat_nonzero(as_dtype(x, bool_))
    if not x.ndim:
        return full((places.size, 0), 0, int64)
    grids = (positions_along(axis, size, x.ndim) for axis, size in enumerate(x.shape))
    columns = (gather(flattened(broadcast_to(grid, shape=x.shape)), places) for grid in grids)
    return stack(*columns, axis=1)


@argwhere.cases
def _(n: Extent) -> Cases:
    yield Case("cube", given([[[0, 2, 0], [1, 0, 0]], [[0, 0, 0], [3, 0, 1]]]))
    yield Case("none", given([[0, 0]]))
    yield Case("specials", given([math.nan, -0.0, math.inf, 0.5])).only(*FLOATS).values_only()


@composite(dtypes=ALL)
def masked_select(x: Value, mask: Value) -> Value:
    """The elements where the mask holds, in row-major order. The two broadcast together."""
    shape = broadcast_shapes(x.shape, mask.shape)
    places = flat_nonzero(broadcast_to(mask, shape=shape))
    return gather(flattened(broadcast_to(x, shape=shape)), places)


@composite(dtypes=ALL)
def masked_fill(x: Value, mask: Value, *, fill: Scalar) -> Value:
    """x with `fill` where the mask holds. The mask broadcasts to x."""
    require(broadcast_shapes(x.shape, mask.shape) == x.shape, "the mask must broadcast to x")
    return where(mask, literal(fill, x.dtype), x)


@masked_select.cases
def _(n: Extent) -> Cases:
    yield Case("matrix", uniform(n(5), n(3)), mask(n(5), n(3)))
    yield Case("row", uniform(n(5), 3), given([True, False, True], bool_))


@masked_fill.cases
def _(n: Extent) -> Cases:
    yield Case("row", uniform(n(5), n(6)), mask(n(6)), fill=1)
    hidden = given([math.nan, 1, math.inf]), given([True, False, True], bool_)
    yield Case("over-nan", *hidden, fill=-2.5).only(*FLOATS).at_kink()


@composite()
def bincount(index: Value, weights: Value | None = None, *, size: int) -> Value:
    """How often each of `size` values occurs, or the sum of the weights that go with it."""
    require(index.ndim == 1, "the indices must be a vector")
    return segment_sum(full_like(index, 1, int64) if weights is None else weights, index, size=size)


@bincount.cases
def _(n: Extent) -> Cases:
    index = indices(n(9), below=n(4))
    yield Case("counts", index, size=n(4) + 1).only(float32)
    yield Case("weights", index, uniform(n(9)), size=n(4)).values_only()
    yield Case("negative", given([1, -1], int64), size=2).refused()
