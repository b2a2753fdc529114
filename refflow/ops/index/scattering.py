"""Reading and writing at indices, in the forms that are built on `indexing`.

Where two writes name one place, the last in row-major order wins. Parallel kernels keep no such
order, so no case depends on it.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from refflow.core.cases import (
    Case,
    Cases,
    Draw,
    Extent,
    fractions,
    given,
    indices,
    uniform,
)
from refflow.core.dtypes import ALL, FLOATS, NUMBERS, float32, int32, int64
from refflow.core.errors import require
from refflow.core.op import Kind, Op, composite, primitive
from refflow.core.sharding import Shard
from refflow.core.traits import FOLLOWS, Family, Index, IndexArray
from refflow.core.value import Shape, TensorType, Value
from refflow.ops._either import either
from refflow.ops._shapes import common_dtype, normal_axis, replaced, valid_shape
from refflow.ops.elementwise.arithmetic import maximum
from refflow.ops.index.indexing import (
    check_integers,
    checked_index,
    flat_places,
    gather,
    gather_along,
    scatter_sum_along,
    segment_sum,
)
from refflow.ops.index.ordering import argsort
from refflow.ops.logic import equal, not_equal, where
from refflow.ops.reductions import reduce_any
from refflow.ops.shape.positions import iota
from refflow.ops.shape.shaping import as_dtype, broadcast_to, full, reshape, stop_gradient
from refflow.ops.shape.slicing import concat, narrow, parted, slice_, slice_update

_FAMILY = Family("scattering", FOLLOWS)


def unrepeated(*shape: int, below: int) -> Draw:
    """Indices that differ along the last axis."""
    draws = fractions(*shape[:-1], below, seed=below)
    return given(np.argsort(draws)[..., : shape[-1]], int64)


@primitive(Kind.INDEX, family=_FAMILY, axes="... [n]@axis -> ... size@axis", dtypes=[int32, int64])
def last_writer(index: IndexArray, *, axis: int, size: int) -> Any:
    """For each of `size` places along `axis`, the last position whose index names it, or -1."""
    result = np.full(replaced(index.shape, axis, size), -1, np.int64)
    positions = np.arange(index.shape[axis]).reshape(replaced((1,) * index.ndim, axis, -1))
    writers = np.broadcast_to(positions, index.shape).ravel()
    np.maximum.at(result.reshape(-1), flat_places(index, axis, size).ravel(), writers)
    return result


last_writer.shards_by_axes()


@last_writer.result_type
def last_writer_type(index: TensorType, *, axis: int, size: int) -> TensorType:
    check_integers(index)
    return TensorType(valid_shape(replaced(index.shape, axis, size)), int64)


@last_writer.cases
def last_writer_cases(n: Extent) -> Cases:
    yield Case("repeats", given([[3, 0, 3, 3], [1, 1, 4, 0]]), axis=-1, size=5)
    yield Case("first-axis", indices(n(6), n(3), below=n(4)), axis=0, size=n(4))
    yield Case("no-indices", indices(0, below=1), axis=0, size=n(3))
    yield Case("past-the-end", given([0, 5]), axis=0, size=5).refused()


def _corner(x: Value, shape: Shape) -> Value:
    if x.shape == shape:
        return x
    return slice_(x, starts=(0,) * x.ndim, sizes=shape, steps=(1,) * x.ndim)


def _winner(last: Value, index: Value, updates: Value, axis: int, take: Op[Value]) -> Value:
    """The last writer of each place, where a parallel kernel may let another win.

    That is of no account if they all write the same, and none wants its gradient.
    """

    def unless_disputed() -> Value:
        own_axis, ones = axis if index.ndim > 1 else 0, full(index.shape, 1, int64)
        writes = scatter_sum_along(ones, index, axis=own_axis, size=last.shape[own_axis])
        winning = take(stop_gradient(updates), take(last, index, axis=own_axis), axis=axis)
        differs = reduce_any(not_equal(winning, updates)) | (updates.node is not None)
        return where((writes > 1) & differs, -1, last)

    return either(last, unless_disputed)


def _written(x: Value, writer: Value, updates: Value, axis: int) -> Value:
    if not updates.size:
        return x
    return where(writer < 0, x, gather_along(updates, maximum(writer, 0), axis=axis))


def _overwritten_along(x: Value, index: Value, updates: Value, axis: int) -> Value:
    last = last_writer(index, axis=axis, size=x.shape[axis])
    return _written(x, _winner(last, index, updates, axis, gather_along), updates, axis)


def _added_along(x: Value, index: Value, updates: Value, axis: int) -> Value:
    return x + scatter_sum_along(updates, index, axis=axis, size=x.shape[axis])


def _multiplied_along(x: Value, index: Value, updates: Value, axis: int) -> Value:
    """No primitive multiplies at indices. Once sorted, the updates of one place are a run.

    Each takes in those before it in its run, reaching twice as far at every step.
    """
    order, count = argsort(index, axis=axis), index.shape[axis]
    index, runs = (gather_along(each, order, axis=axis) for each in (index, updates))
    for reach in (2**bit for bit in range(max(count - 1, 0).bit_length())):
        head, tail = parted(runs, (reach, count - reach), axis)
        is_one_run = equal(*(narrow(index, axis, start, count - reach) for start in (0, reach)))
        earlier = where(is_one_run, narrow(runs, axis, 0, count - reach), 1)
        runs = concat(head, tail * earlier, axis=axis)
    ends = last_writer(index, axis=axis, size=x.shape[axis])
    return x * _written(full(x.shape, 1, x.dtype), ends, runs, axis)


_REDUCTIONS = {"none": _overwritten_along, "add": _added_along, "multiply": _multiplied_along}


@composite(family=_FAMILY, axes="[*shape], *shape', *_ -> *shape", dtypes=ALL, widens=True)
def scatter_along(
    x: Value, index: Index, updates: Value, *, axis: int, reduce: str = "none"
) -> Value:
    """x with each update written at its index along `axis`, and alike on the other axes.

    With `reduce`, it is added to what is there, or multiplies it. The indices may cover only the
    first part of x and of the updates, and one update may stand for all.
    """
    require(reduce in _REDUCTIONS, f"reduce must be one of {', '.join(_REDUCTIONS)}")
    require(index.ndim == x.ndim, "x and the indices need as many dimensions")
    common_dtype(x, updates)
    return _scattered(x, index, updates, axis, reduce)


@scatter_along.variant
def scatter_along_variant(
    x: Value, index: Value, updates: Value, *, axis: int, reduce: str
) -> Value | None:
    """The gradient of a factor is the whole product over that factor."""
    if reduce != "multiply" or not x.dtype.is_floating_point:
        return None
    fixed_x, fixed = stop_gradient(x), stop_gradient(updates)
    ones = _scattered(x / fixed_x, index, updates / fixed, axis, reduce)
    return _scattered(fixed_x, index, fixed, axis, reduce) * ones


def _scattered(x: Value, index: Value, updates: Value, axis: int, reduce: str) -> Value:
    updates = updates if updates.ndim else broadcast_to(updates, shape=index.shape)
    part = _corner(x, replaced(index.shape, axis, x.shape[normal_axis(axis, x.ndim)]))
    part = _REDUCTIONS[reduce](part, index, _corner(updates, index.shape), axis)
    if part.shape == x.shape:
        return part
    return slice_update(x, part, starts=(0,) * x.ndim, steps=(1,) * x.ndim)


@scatter_along.cases
def scatter_along_cases(n: Extent) -> Cases:
    x, once = uniform(n(3), n(5)), unrepeated(n(3), n(2), below=n(5))
    yield Case("overwrite", x, once, uniform(n(3), n(2)), axis=-1)
    yield Case("one-value", x, once, uniform(), axis=1)
    yield Case("part", uniform(3, 4), unrepeated(2, 2, below=4), uniform(3, 3), axis=1).at_kink()
    repeats = indices(n(4), n(5), below=n(3)), uniform(n(4), n(5))
    yield Case("add", x, *repeats, axis=0, reduce="add").only(*NUMBERS)
    yield Case("multiply", x, *repeats, axis=0, reduce="multiply").only(*FLOATS)
    yield Case("past-the-end", uniform(2), given([2], int64), uniform(1), axis=0).refused()


def _check_slices(x: Value, index: Value, updates: Value, axis: int) -> int:
    wanted = replaced(x.shape, axis, *index.shape)
    require(updates.shape == wanted, f"the updates must have shape {wanted}")
    common_dtype(x, updates)
    return normal_axis(axis, x.ndim)


def _slices_axes(x: TensorType, *others: TensorType, axis: int) -> str:
    return f"*rest [n]@axis, [*picks], *rest *picks@{axis % x.ndim} -> *rest n@axis"


@composite(family=_FAMILY, axes=_slices_axes, dtypes=ALL)
def index_update(x: Value, index: Index, updates: Value, *, axis: int = 0) -> Value:
    """x with the updates in place of the slices along `axis` that `gather` would read."""
    axis = _check_slices(x, index, updates, axis)
    index = reshape(index, shape=(index.size,))
    last = last_writer(index, axis=0, size=x.shape[axis])
    if not index.size:
        return x
    updates = reshape(updates, shape=replaced(x.shape, axis, index.size))
    writer = _winner(last, index, updates, axis, gather)
    is_kept = reshape(writer < 0, shape=replaced((1,) * x.ndim, axis, x.shape[axis]))
    return where(is_kept, x, gather(updates, maximum(writer, 0), axis=axis))


@composite(family=_FAMILY, axes=_slices_axes, dtypes=NUMBERS, widens=True)
def index_add(x: Value, index: Index, updates: Value, *, axis: int = 0) -> Value:
    """x with the updates added to the slices along `axis` that `gather` would read."""
    axis = _check_slices(x, index, updates, axis)
    return x + segment_sum(updates, index, size=x.shape[axis], axis=axis)


@index_update.cases
@index_add.cases
def index_update_and_index_add_cases(n: Extent) -> Cases:
    x = uniform(n(5), n(4))
    yield Case("rows", x, unrepeated(n(3), below=n(5)), uniform(n(3), n(4)))
    yield Case("columns", x, unrepeated(n(2), below=n(4)), uniform(n(5), n(2)), axis=-1)
    rows = 2 * n(6)
    yield Case("half", uniform(rows, n(4)), unrepeated(n(6), below=rows), uniform(n(6), n(4)))
    yield Case("past-the-end", uniform(2), given([2], int64), uniform(1)).refused()


@index_add.cases
def index_add_cases(n: Extent) -> Cases:
    yield Case("repeats", uniform(n(3), n(2)), indices(n(7), below=n(3)), uniform(n(7), n(2)))


def _raveled(index: Value, shape: Shape) -> tuple[Value, Shape]:
    """Each row of coordinates as one index, and `shape` with the axes that they name merged."""
    check_integers(index.type)
    require(index.ndim and index.shape[-1] <= len(shape), "a coordinate has no axis to name")
    depth, rows = index.shape[-1], index.shape[:-1]
    flat = full(rows, 0, int64)
    for axis, size in enumerate(shape[:depth]):
        coordinate = checked_index(reshape(narrow(index, -1, axis, 1), shape=rows), size=size)
        flat = flat * size + as_dtype(coordinate, int64)
    return flat, (math.prod(shape[:depth]), *shape[depth:])


def _nd_axes(template: str, x: TensorType, index: TensorType, *_: TensorType, **attrs: Any) -> str:
    """The `table` has an axis for each coordinate, and then those of a slice."""
    return template.format(table="_ " * index.shape[-1] + "*rest")


@composite(family=_FAMILY, axes=partial(_nd_axes, "{table}, *picks _ -> *picks *rest"), dtypes=ALL)
def gather_nd(x: Value, index: Index) -> Value:
    """The slices of x that the rows of `index` name, each by its first coordinates."""
    flat, merged = _raveled(index, x.shape)
    return gather(reshape(x, shape=merged), flat)


gather_nd.shards_by_axes(linear_in=["x"], offered="picks rest P")


@gather_nd.vjp("x")
def gather_nd_gradient(dy: Value, index: Value, x_shape: Shape) -> Value:
    return scatter_nd(dy, index, shape=x_shape)


@gather_nd.cases
def gather_nd_cases(n: Extent) -> Cases:
    x = uniform(n(3), n(3), n(4))
    yield Case("slices", x, indices(n(5), 2, below=n(3)))
    yield Case("elements", x, indices(n(2), n(2), 3, below=n(3)).of(int32))
    yield Case("six-coordinates", uniform(*[2] * 6, n(2)), indices(n(5), 6, below=2)).only(float32)
    yield Case("one-coordinate-past-the-end", x, given([[0, n(3)]], int64)).refused()


@composite(
    family=_FAMILY, axes=partial(_nd_axes, "*picks *rest, *picks _ -> {table}"), dtypes=NUMBERS
)
def scatter_nd(updates: Value, index: Index, *, shape: Shape) -> Value:
    """Zeros, with each update added to the slice that its row names: `gather_nd`'s adjoint."""
    flat, merged = _raveled(index, valid_shape(shape))
    wanted = flat.shape + merged[1:]
    require(updates.shape == wanted, f"the updates must have shape {wanted}")
    return reshape(segment_sum(updates, flat, size=merged[0]), shape=shape)


scatter_nd.shards_by_axes(linear_in=["updates"])


@scatter_nd.vjp("updates")
def scatter_nd_gradient(dy: Value, index: Value) -> Value:
    return gather_nd(dy, index)


@scatter_nd.on_shard
def scatter_nd_on_shard(shard: Shard, updates: Value, index: Value, *, shape: Shape) -> Value:
    return scatter_nd(updates, index, shape=shard.outputs[0].shape)


@scatter_nd.cases
def scatter_nd_cases(n: Extent) -> Cases:
    yield Case("repeats", uniform(n(7), n(4)), indices(n(7), 2, below=2), shape=(2, 3, n(4)))
    deep = uniform(n(7), n(2)), indices(n(7), 6, below=2)
    yield Case("six-coordinates", *deep, shape=(*[2] * 6, n(2))).only(float32)
    yield Case("past-the-end", uniform(1), given([[0, 3]], int64), shape=(2, 3)).refused()


@composite(
    family=_FAMILY,
    axes=partial(_nd_axes, "{table}, [*picks] _, *picks *rest -> {table}"),
    dtypes=ALL,
)
def scatter_nd_update(x: Value, index: Index, updates: Value) -> Value:
    """x with the updates in place of the slices that `gather_nd` would read."""
    flat, merged = _raveled(index, x.shape)
    return reshape(index_update(reshape(x, shape=merged), flat, updates), shape=x.shape)


@composite(
    family=_FAMILY,
    axes=partial(_nd_axes, "{table}, [*picks] _, *picks *rest -> {table}"),
    dtypes=NUMBERS,
    widens=True,
)
def scatter_nd_add(x: Value, index: Index, updates: Value) -> Value:
    """x with the updates added to the slices that `gather_nd` would read."""
    return x + scatter_nd(updates, index, shape=x.shape)


@scatter_nd_update.cases
@scatter_nd_add.cases
def scatter_nd_update_and_add_cases(n: Extent) -> Cases:
    x, index = uniform(2, 3, n(4)), given([[1, 2], [0, 1], [1, 0]], int32)
    yield Case("slices", x, index, uniform(3, n(4)))
    places = np.argsort(fractions(2 * n(5)))[: n(5)]
    pairs = given(np.stack(np.divmod(places, 2), 1), int64)
    yield Case("half", uniform(n(5), 2, n(4)), pairs, uniform(n(5), n(4)))
    yield Case("other-shape", x, index, uniform(2, n(4))).refused()


def _across_batch(index: Value, size: int) -> Value:
    """Indices into each example, as indices into all the examples laid end to end."""
    examples = math.prod(index.shape[:-1])
    starts = reshape(iota(size=examples) * size, shape=(*index.shape[:-1], 1))
    return as_dtype(checked_index(index, size=size), int64) + starts


@composite(
    family=_FAMILY, axes="*batch [n] *rest, *batch [picks] -> *batch picks *rest", dtypes=ALL
)
def batch_gather(x: Value, index: Index) -> Value:
    """result[*batch, i] = x[*batch, index[*batch, i]]."""
    axis = index.ndim - 1
    require(0 <= axis < x.ndim and x.shape[:axis] == index.shape[:axis], "the batch sizes differ")
    rows = reshape(x, shape=(math.prod(x.shape[: axis + 1]), *x.shape[axis + 1 :]))
    return gather(rows, _across_batch(index, x.shape[axis]))


batch_gather.shards_by_axes(linear_in=["x"])


@batch_gather.vjp("x")
def batch_gather_gradient(dy: Value, index: Value, x_shape: Shape) -> Value:
    return batch_segment_sum(dy, index, size=x_shape[index.ndim - 1])


@composite(
    family=_FAMILY, axes="*batch [picks] *rest, *batch picks -> *batch size *rest", dtypes=NUMBERS
)
def batch_segment_sum(x: Value, index: Index, *, size: int) -> Value:
    """Adds x[*batch, i] to result[*batch, index[*batch, i]]: `batch_gather`'s adjoint."""
    require(index.ndim, "the indices need a dimension")
    total = segment_sum(x, _across_batch(index, size), size=math.prod(index.shape[:-1]) * size)
    return reshape(total, shape=replaced(x.shape, index.ndim - 1, size))


batch_segment_sum.shards_by_axes(linear_in=["x"])


@batch_segment_sum.vjp("x")
def batch_segment_sum_gradient(dy: Value, index: Value) -> Value:
    return batch_gather(dy, index)


@batch_gather.cases
def batch_gather_cases(n: Extent) -> Cases:
    yield Case("slices", uniform(n(3), n(4), n(2)), indices(n(3), n(5), below=n(4)))
    yield Case("next-example", uniform(2, 3), given([[3], [0]], int64)).refused()


@batch_segment_sum.cases
def batch_segment_sum_cases(n: Extent) -> Cases:
    yield Case("slices", uniform(n(3), n(5), n(2)), indices(n(3), n(5), below=n(4)), size=n(4))
