"""Ops that depend on the order of the elements along one axis."""

from typing import Any

import numpy as np

from refflow.core.cases import Case, Cases, Draw, Extent, distinct, fractions, given, uniform
from refflow.core.dtypes import ALL, FLOATS, NUMBERS, Array, int8, int32, int64
from refflow.core.errors import require
from refflow.core.op import Kind, composite, primitive
from refflow.core.traits import FOLLOWS, Family
from refflow.core.value import TensorType, Value
from refflow.ops._axes import (
    ALONG_AXIS,
    reducing,
)
from refflow.ops._shapes import normal_axis, replaced
from refflow.ops.index.indexing import gather, gather_along
from refflow.ops.logic import isfinite, isnan, where
from refflow.ops.reductions import reduce_any, reduce_sum
from refflow.ops.shape.shaping import as_dtype, full, reshape, with_unit_axes
from refflow.ops.shape.slicing import narrow

_FAMILY = Family("ordering", FOLLOWS)


def _unequal(*shape: int) -> Draw:
    """Elements that still differ once they are whole numbers, in any dtype, up to 30 of them."""
    return distinct(*shape, low=0.25, high=30.25)


@primitive(Kind.INDEX, family=_FAMILY, axes="... [n]@axis -> ...", dtypes=ALL)
def argmax(x: Array, *, axis: int) -> Any:
    """The position of the first largest element along `axis`, which is removed.

    The first NaN wins, as in numpy and PyTorch. TensorFlow differs, and no backend is judged on it.
    """
    return x.argmax(axis)


argmax.shards_by_axes()


@primitive(Kind.INDEX, family=_FAMILY, axes="... [n]@axis -> ...", dtypes=ALL)
def argmin(x: Array, *, axis: int) -> Any:
    """The position of the first smallest element along `axis`, which is removed.

    The first NaN wins, as in `argmax`.
    """
    return x.argmin(axis)


argmin.shards_by_axes()


@argmax.result_type
@argmin.result_type
def argmax_and_argmin_type(x: TensorType, *, axis: int) -> TensorType:
    require(x.shape[normal_axis(axis, x.ndim)], "an empty axis has no extreme")
    return TensorType(replaced(x.shape, axis), int64)


def _axis_cases(n: Extent, **attrs: Any) -> Cases:
    yield Case("last-axis", _unequal(n(5), n(6)), axis=-1, **attrs).only(*NUMBERS)
    yield Case("middle-axis", _unequal(n(2), n(5), n(3)), axis=1, **attrs).only(*NUMBERS)
    close = given([2**24 + 1, 2**24 + 2, 2**24, -1])
    yield Case("past-float32", close, axis=0, **attrs).only(int32, int64)
    yield Case("axis-out-of-range", uniform(2, 3), axis=2, **attrs).refused()


@argmax.cases
@argmin.cases
def argmax_and_argmin_cases(n: Extent) -> Cases:
    yield from _axis_cases(n)
    yield Case("ties", given([[1, 3, 3, 0, 0], [2, 2, 2, 2, 2]]), axis=1)
    infinite = given([[-np.inf, -np.inf], [np.inf, np.inf], [-np.inf, np.inf]])
    yield Case("infinite", infinite, axis=1).only(*FLOATS).values_only()
    yield Case("empty-axis", uniform(2, 0), axis=1).refused()


@primitive(Kind.INDEX, family=_FAMILY, axes=ALONG_AXIS, dtypes=ALL)
def argsort(x: Array, *, axis: int = -1, descending: bool = False) -> Any:
    """The positions that sort x along `axis`. NaN is largest.

    Equal elements keep their order in both directions, but no backend is judged on that.
    """
    if not descending:
        return x.argsort(axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(np.flip(x, axis).argsort(axis, kind="stable"), axis)


argsort.shards_by_axes()


@argsort.result_type
def argsort_type(x: TensorType, *, axis: int, descending: bool) -> TensorType:
    normal_axis(axis, x.ndim)
    return TensorType(x.shape, int64)


@composite(family=_FAMILY, axes="... [n]@axis -> ... n@axis, ... n@axis", dtypes=ALL)
def sort(x: Value, *, axis: int = -1, descending: bool = False) -> tuple[Value, Value]:
    """x sorted along `axis` in the order of `argsort`, and the positions that it came from."""
    index = argsort(x, axis=axis, descending=descending)
    return gather_along(x, index, axis=axis), index


sort.shards_by_axes()


@composite(family=_FAMILY, axes="... [n]@axis -> ... k@axis, ... k@axis", dtypes=ALL)
def top_k(x: Value, *, k: int, axis: int = -1, largest: bool = True) -> tuple[Value, Value]:
    """The k largest or smallest elements along `axis`, the most extreme first, and their positions.

    NaN is largest.
    """
    size = x.shape[normal_axis(axis, x.ndim)]
    require(0 <= k <= size, f"k must lie between 0 and {size}")
    if k == 1 and largest:
        index = with_unit_axes(argmax(x, axis=axis), axis)
    else:
        index = narrow(argsort(x, axis=axis, descending=largest), axis, 0, k)
    return gather_along(x, index, axis=axis), index


top_k.shards_by_axes()


_WITH_NAN = given([3, np.nan, -1, np.inf, 2, -np.inf, 0.5])


@argsort.cases
@sort.cases
def argsort_and_sort_cases(n: Extent) -> Cases:
    yield from _axis_cases(n)
    yield Case("descending", _unequal(n(6), n(5)), axis=0, descending=True).only(*NUMBERS)
    yield Case("ties", given([[2, 1, 2, 1, 2], [0, 0, 0, 0, 0]])).only(*NUMBERS).any_tie_order()
    yield Case("nan", _WITH_NAN).only(*FLOATS).values_only()
    yield Case("nan-descending", _WITH_NAN, descending=True).only(*FLOATS).values_only()
    yield Case("empty", uniform(n(2), 0)).only(*NUMBERS)


@top_k.cases
def top_k_cases(n: Extent) -> Cases:
    yield from _axis_cases(n, k=2)
    yield Case("one", _unequal(n(5), n(6)), k=1).only(*NUMBERS)
    yield Case("smallest", _unequal(n(5), n(6)), k=3, largest=False).only(*NUMBERS)
    yield Case("nan", _WITH_NAN, k=4).only(*FLOATS).values_only()
    yield Case("ties", given([[2, 1, 2, 3, 2]]), k=3).only(*NUMBERS).any_tie_order()
    yield Case("too-many", uniform(2, 3), k=4).refused()


def picked(x: Value, index: Value, axis: int, keepdims: bool) -> tuple[Value, Value]:
    """The elements at one position per row, and those positions."""
    kept = with_unit_axes(index, axis)
    values = gather_along(x, kept, axis=axis)
    return (values, kept) if keepdims else (reshape(values, shape=index.shape), index)


@composite(family=_FAMILY, axes=reducing("axis", results=2), dtypes=ALL)
def max_with_index(x: Value, *, axis: int, keepdims: bool = False) -> tuple[Value, Value]:
    """The element that `argmax` names, and its position. It alone takes the gradient."""
    return picked(x, argmax(x, axis=axis), axis, keepdims)


max_with_index.shards_by_axes()


@composite(family=_FAMILY, axes=reducing("axis", results=2), dtypes=ALL)
def min_with_index(x: Value, *, axis: int, keepdims: bool = False) -> tuple[Value, Value]:
    """The element that `argmin` names, and its position. It alone takes the gradient."""
    return picked(x, argmin(x, axis=axis), axis, keepdims)


min_with_index.shards_by_axes()


@composite(family=_FAMILY, axes=reducing("axis", results=2), dtypes=NUMBERS)
def median(x: Value, *, axis: int, keepdims: bool = False) -> tuple[Value, Value]:
    """The lower middle element along `axis`, or NaN if there is one, and its position."""
    size = x.shape[normal_axis(axis, x.ndim)]
    require(size, "an empty axis has no median")
    index = narrow(argsort(x, axis=axis), axis, (size - 1) // 2, 1)
    index, nans = reshape(index, shape=replaced(x.shape, axis)), isnan(x)
    index = where(reduce_any(nans, axes=(axis,)), argmax(nans, axis=axis), index)
    return picked(x, index, axis, keepdims)


median.shards_by_axes()


@max_with_index.cases
@min_with_index.cases
@median.cases
def picked_cases(n: Extent) -> Cases:
    yield from _axis_cases(n)
    yield Case("keepdims", _unequal(n(4), n(3)), axis=0, keepdims=True).only(*NUMBERS)
    yield Case("empty-axis", uniform(2, 0), axis=1).refused()


@median.cases
def median_cases(n: Extent) -> Cases:
    yield Case("nan", given([[1, np.nan, 2], [3, 1, 2]]), axis=1).only(*FLOATS).values_only()


@composite(family=_FAMILY, axes="batch [classes], batch -> batch")
def in_top_k(predictions: Value, targets: Value, *, k: int) -> Value:
    """For each row, whether fewer than k predictions exceed that of its target class.

    A row that is not all finite, or whose target is out of range, gives false.
    """
    fits = predictions.ndim == 2 and targets.shape == predictions.shape[:1]
    require(fits, "it needs a matrix of predictions, and one target per row")
    is_class = (targets >= 0) & (as_dtype(targets, int64) < predictions.shape[1])
    own = gather_along(predictions, with_unit_axes(where(is_class, targets, 0), 1), axis=1)
    better = reduce_sum(as_dtype(predictions > own, int64), axes=(1,))
    return is_class & (better < k) & ~reduce_any(~isfinite(predictions), axes=(1,))


in_top_k.shards_by_axes()


@in_top_k.cases
def in_top_k_cases(n: Extent) -> Cases:
    predictions = given([[1, 3, 2], [2, 2, 2], [3, 1, 2], [1, np.nan, 0], [1, 2, 3]])
    yield Case("rows", predictions, given([2, 2, 1, 0, 3], int64), k=2).values_only()
    yield Case("finite", _unequal(4, 5), given([0, 1, 2, 4], int32), k=2)
    yield Case("other-size", uniform(2, 3), given([0], int64), k=1).refused()


def _search_axes(sequence: TensorType, values: TensorType, **_: Any) -> str:
    return "[n], ... -> ..." if sequence.ndim == 1 else "*rows [n], *rows values -> *rows values"


@composite(family=_FAMILY, axes=_search_axes, dtypes=NUMBERS)
def searchsorted(sequence: Value, values: Value, *, right: bool = False) -> Value:
    """Where each value would enter an ascending sequence: before its equals, or `right` of them.

    The sequence is one vector, or has a row for each row of values. NaN is largest.
    """
    fits = sequence.ndim == 1 or (sequence.ndim and sequence.shape[:-1] == values.shape[:-1])
    require(fits, "the sequence must be a vector, or have the leading sizes of the values")
    size, take = sequence.shape[-1], gather if sequence.ndim == 1 else gather_along
    passed = full(values.shape, 0, int64)
    for bit in reversed(range(size.bit_length())):
        further = passed + 2**bit
        exists = further <= size
        last = take(sequence, where(exists, further - 1, 0), axis=-1)
        is_before = ~_exceeds(last, values) if right else _exceeds(values, last)
        passed = where(exists & is_before, further, passed)
    return passed


searchsorted.shards_by_axes()


def _exceeds(a: Value, b: Value) -> Value:
    return (a > b) | (isnan(a) & ~isnan(b))


@searchsorted.cases
def searchsorted_cases(n: Extent) -> Cases:
    sequence, values = given([1, 3, 3, 3, 5, 8]), given([[0, 1, 2, 3], [4, 5, 8, 9]])
    yield Case("left", sequence, values)
    yield Case("right", sequence, values, right=True)
    yield Case("rows", given([[1, 2, 4], [5, 6, 7]]), values)
    ascending = given(np.floor(np.sort(fractions(n(3), n(7))) * 64) / 16 - 2)
    drawn = Case("drawn", ascending, uniform(n(3), n(5)).with_bits(4))
    yield drawn.values_only().only(*FLOATS, int8, int32, int64)  # unsigned ones would wrap
    yield Case("other-rows", given([[1, 2, 4]] * 3), values).refused()
