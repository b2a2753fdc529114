"""Choosing elements by their values. A result's size may depend on the data."""

import math
from typing import Any

import numpy as np

from refflow.core.axes import EACH
from refflow.core.cases import (
    Case,
    Cases,
    Extent,
    distinct,
    fractions,
    given,
    indices,
    mask,
    uniform,
)
from refflow.core.dtypes import ALL, FLOATS, NUMBERS, Array, Scalar, bool_, float32, int32, int64
from refflow.core.errors import require
from refflow.core.op import Kind, composite, primitive
from refflow.core.traits import FLOAT32, FOLLOWS, Family, Index
from refflow.core.value import TensorType, Value, literal
from refflow.ops._checks import refuse_where
from refflow.ops._shapes import broadcast_shapes, common_dtype, holds_its_fill
from refflow.ops.elementwise.arithmetic import maximum, minimum
from refflow.ops.index.indexing import gather, segment_sum
from refflow.ops.index.ordering import argsort
from refflow.ops.index.scattering import index_update
from refflow.ops.logic import equal, not_equal, where
from refflow.ops.reductions import reduce_any, reduce_sum
from refflow.ops.reductions.scans import cumsum, reduce_prod
from refflow.ops.shape.arranging import roll, stack
from refflow.ops.shape.diagonals import triu
from refflow.ops.shape.positions import iota, positions_along
from refflow.ops.shape.shaping import (
    as_dtype,
    broadcast_to,
    flattened,
    full,
    full_like,
    reshape,
    with_unit_axes,
)
from refflow.ops.shape.slicing import concat, narrow

_FAMILY = Family("selection", FOLLOWS)


@primitive(Kind.INDEX, family=_FAMILY, axes="[...] -> count", dtypes=[bool_], is_dynamic=True)
def flat_nonzero(x: Array) -> Any:
    """The places, in row-major order, of the elements that hold."""
    return np.flatnonzero(x)


@flat_nonzero.result_type
def flat_nonzero_type(x: TensorType) -> TensorType:
    flat_nonzero.check_dtype(x.dtype)
    return TensorType((x.size,), int64)


@flat_nonzero.cases
def flat_nonzero_cases(n: Extent) -> Cases:
    yield Case("matrix", mask(n(5), n(6)))
    yield Case("none", given([False, False]))
    yield Case("0d", given(True))


@composite(family=_FAMILY, axes="[...] -> count _", dtypes=ALL)
def argwhere(x: Value) -> Value:
    """One row of coordinates for each element that is not zero, in row-major order."""
    places = flat_nonzero(as_dtype(x, bool_))
    if not x.ndim:
        return full((places.size, 0), 0, int64)
    grids = (positions_along(axis, size, x.ndim) for axis, size in enumerate(x.shape))
    columns = (gather(flattened(broadcast_to(grid, shape=x.shape)), places) for grid in grids)
    return stack(*columns, axis=1)


@argwhere.cases
def argwhere_cases(n: Extent) -> Cases:
    yield Case("cube", given([[[0, 2, 0], [1, 0, 0]], [[0, 0, 0], [3, 0, 1]]]))
    yield Case("none", given([[0, 0]]))
    yield Case("sparse", given(fractions(n(4), n(5)) < 0.3))
    yield Case("specials", given([math.nan, -0.0, math.inf, 0.5])).only(*FLOATS).values_only()


@composite(family=_FAMILY, axes="[...] -> count", dtypes=ALL)
def masked_select(x: Value, mask: Value) -> Value:
    """The elements where the mask holds, in row-major order. The two broadcast together."""
    shape = broadcast_shapes(x.shape, mask.shape)
    places = flat_nonzero(broadcast_to(mask, shape=shape))
    return gather(flattened(broadcast_to(x, shape=shape)), places)


@composite(family=_FAMILY, axes=EACH, dtypes=ALL)
def masked_fill(x: Value, mask: Value, *, fill: Scalar) -> Value:
    """x with `fill` where the mask holds. The mask broadcasts to x."""
    require(broadcast_shapes(x.shape, mask.shape) == x.shape, "the mask must broadcast to x")
    return where(mask, literal(fill, x.dtype), x)


@masked_select.judged
def has_a_mask_no_larger_than_x(x: TensorType, mask: TensorType, **_: Any) -> bool:
    return broadcast_shapes(x.shape, mask.shape) == x.shape


@masked_select.cases
def masked_select_cases(n: Extent) -> Cases:
    yield Case("matrix", uniform(n(5), n(3)), mask(n(5), n(3)))
    yield Case("row", uniform(n(5), 3), given([True, False, True], bool_))


masked_fill.judged(holds_its_fill)


@masked_fill.cases
def masked_fill_cases(n: Extent) -> Cases:
    yield Case("row", uniform(n(5), n(6)), mask(n(6)), fill=1)
    hidden = given([math.nan, 1, math.inf]), given([True, False, True], bool_)
    yield Case("over-nan", *hidden, fill=-2.5).only(*FLOATS).at_kink()


@composite(family=_FAMILY, axes="n -> size", precision=FLOAT32)
def bincount(index: Index, weights: Value | None = None, *, size: int) -> Value:
    """How often each of `size` values occurs, or the sum of the weights that go with it."""
    require(index.ndim == 1, "the indices must be a vector")
    return segment_sum(full_like(index, 1, int64) if weights is None else weights, index, size=size)


@bincount.cases
def bincount_cases(n: Extent) -> Cases:
    index = indices(n(9), below=n(4))
    yield Case("counts", index, size=n(4) + 1).only(float32)
    yield Case("weights", index, uniform(n(9)), size=n(4)).values_only()
    yield Case("negative", given([1, -1], int64), size=2).refused()


@composite(family=_FAMILY, axes="[...] -> count, ..., count", dtypes=NUMBERS)
def unique(x: Value, *, ascending: bool = True) -> tuple[Value, Value, Value]:
    """The distinct values, each element's place among them, and how often each occurs.

    They are in ascending order, or else in that of their first appearance. No two NaNs are equal.
    """
    order = argsort(flattened(x))
    ordered = gather(flattened(x), order)
    is_new = not_equal(ordered, roll(ordered, shifts=(1,), axes=(0,))) | (iota(size=x.size) < 1)
    firsts = gather(order, flat_nonzero(is_new))
    places = segment_sum(cumsum(as_dtype(is_new, int64), axis=0) - 1, order, size=x.size)
    if not ascending:
        by_appearance = argsort(firsts)
        firsts, places = gather(firsts, by_appearance), gather(argsort(by_appearance), places)
    counts = bincount(places, size=firsts.size)
    return gather(flattened(x), firsts), reshape(places, shape=x.shape), counts


@unique.cases
def unique_cases(n: Extent) -> Cases:
    x = given([[5, 1, 5, 3], [1, 1, 9, 3]])
    yield Case("ascending", x).values_only()
    yield Case("by-appearance", x, ascending=False).values_only()
    repeats = given(np.floor(fractions(n(9)) * n(9) / 2) - 2)
    yield Case("repeats", repeats).only(float32, int32, int64).values_only()
    yield Case("empty", uniform(0)).values_only()


@composite(family=_FAMILY, axes="[*keys], [table], *_ -> *keys, table, *_", dtypes=[int32, int64])
def categorical_ordinal_encode(
    keys: Value, table: Value, size: Value
) -> tuple[Value, Value, Value]:
    """Numbers keys from 1 as they first appear, and key 0 as 0; then the new table and size.

    The table holds pairs of a key and its number, in any order, and zeros where it has room.
    `size` is how many numbers are given out.
    """
    require(table.ndim == 1 and table.size % 2 == 0, "the table must be a vector of pairs")
    dtype, room = common_dtype(keys, table, size), table.size // 2
    known, numbers = narrow(table, 0, 0, room, 2), narrow(table, 0, 1, room, 2)
    values, places, _ = unique(concat(known, flattened(keys), axis=0), ascending=False)
    codes = segment_sum(numbers, narrow(places, 0, 0, room), size=values.size)
    is_new = equal(codes, 0) & not_equal(values, 0)
    codes = where(is_new, cumsum(as_dtype(is_new, dtype), axis=0) + reshape(size, shape=()), codes)
    new, free = flat_nonzero(is_new), flat_nonzero(equal(known, 0))
    turns = iota(size=new.size)
    refuse_where(turns >= free.size, f"the table is full: it has room for {room} keys")
    slots = gather(free, turns)
    pairs = gather(stack(values, codes, axis=1), new)
    table = flattened(index_update(reshape(table, shape=(room, 2)), slots, pairs))
    encoded = reshape(gather(codes, narrow(places, 0, room, keys.size)), shape=keys.shape)
    return encoded, table, size + reduce_sum(as_dtype(is_new, dtype))


@categorical_ordinal_encode.cases
def categorical_ordinal_encode_cases(n: Extent) -> Cases:
    table, size = given([0, 0, 70, 1, 0, 0, 0, 0]), given([1])
    yield Case("known-and-new", given([[9, 70, 0], [-4, 9, 70]]), table, size)
    yield Case("full", given([1, 2, 3, 4]), table, size).refused()


def _overlaps(boxes: Value) -> Value:
    """The intersection over the union of each pair of boxes."""
    low, high = narrow(boxes, 1, 0, 2), narrow(boxes, 1, 2, 2)
    sides = minimum(with_unit_axes(high, 1), high) - maximum(with_unit_axes(low, 1), low)
    shared, areas = reduce_prod(maximum(sides, 0), axes=(2,)), reduce_prod(high - low, axes=(1,))
    return shared / (with_unit_axes(areas, 1) + areas - shared)


@composite(family=_FAMILY, axes="[boxes] 4, boxes -> kept", precision=FLOAT32, widens=True)
def nms(boxes: Value, scores: Value, *, threshold: float) -> Value:
    """The boxes (x1, y1, x2, y2) that no better kept box overlaps, as indices from the best down.

    Two overlap if their intersection over their union exceeds the threshold.
    """
    require(scores.ndim == 1 and boxes.shape == (scores.size, 4), "it needs a box for each score")
    order, count = argsort(scores, descending=True), scores.size
    suppresses = triu(_overlaps(gather(boxes, order)) > threshold, diagonal=1)
    is_kept = full((count,), True, bool_)
    # Each round settles at least one more box, and most inputs settle in a few.
    for _ in range(count):
        before, is_kept = is_kept, ~reduce_any(suppresses & with_unit_axes(is_kept, 1), axes=(0,))
        if not flat_nonzero(not_equal(before, is_kept)).size:
            break
    return gather(order, flat_nonzero(is_kept))


@nms.cases
def nms_cases(n: Extent) -> Cases:
    chain = given([[2, 0, 6, 4], [0, 0, 4, 4], [1, 0, 5, 4], [8, 8, 9, 9]])
    yield Case("suppressed-box-spares-the-next", chain, given([2, 4, 3, 1]), threshold=0.5)
    count = min(n(9), 1100)  # each pair of boxes is compared
    corners = np.floor(fractions(count, 2) * 4 * math.sqrt(count))
    crowd = given(np.hstack([corners, corners + 8]))
    yield Case("crowd", crowd, distinct(count), threshold=0.41).only(float32)
    yield Case("other-count", chain, given([1, 2]), threshold=0.5).refused()
