"""Runs one primitive in pieces, on all cores. Its sharding rule says along which axes it may.

The pieces depend on the arrays alone, so no result depends on the number of threads.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import iadd
from typing import Any, NamedTuple

import numpy as np

from refflow.core.dtypes import Array
from refflow.core.op import Attrs, Op, Primitive
from refflow.core.value import TensorType
from refflow.engines import rows, threads, transposing
from refflow.engines.loops.walk import order_of
from refflow.ops import reductions
from refflow.ops._shapes import normal_axes, replaced
from refflow.ops.index import indexing, ordering, scattering
from refflow.ops.linalg import fourier
from refflow.ops.nn import windows
from refflow.ops.reductions import Axes, scans
from refflow.ops.shape import shaping, slicing

PIECE = 2**17
"""Elements, of an op that takes a nanosecond or more for each."""
_QUICK_PIECE = 2**19
"""The same for one that is as quick as a copy."""
_LONG_RUN = 256
"""A piece is no narrower in memory, or it would use little of each cache line and each call."""

Formula = Callable[..., Any]


def _cuts(x: Array, axis: int, piece: int) -> list[slice]:
    run = max(abs(x.strides[axis]) // x.itemsize, 1)
    wanted = x.shape[axis] * piece // x.size
    return threads.spans(x.shape[axis], max(wanted, -(-_LONG_RUN // run)))


def _outermost(x: Array) -> int:
    return max(range(x.ndim), key=lambda axis: (x.shape[axis] > 1, abs(x.strides[axis])))


def _part(x: Array, axis: int | None, cut: slice) -> Array:
    return x if axis is None else x[(slice(None),) * axis + (cut,)]


def copy(source: Array, target: Array) -> None:
    """They have one shape."""
    if transposing.is_crosswise(source, target):
        transposing.copy(source, target)
    else:
        _piece_by_piece(rows.copy, source, target)


def add(source: Array, target: Array) -> None:
    _piece_by_piece(iadd, transposing.aligned(source, target), target)


def _piece_by_piece(write: Callable[[Array, Array], Any], source: Array, target: Array) -> None:
    piece = _QUICK_PIECE if source.flags.forc and source.strides == target.strides else PIECE
    if target.size <= piece:
        write(target, source)
        return
    axis = _outermost(target)
    threads.each(
        lambda cut: write(_part(target, axis, cut), _part(source, axis, cut)),
        _cuts(target, axis, piece),
    )


def copied(x: Array) -> Array:
    """In row-major order."""
    copy(x, result := np.empty(x.shape, x.dtype))
    return result


def _reduced(formula: Formula, x: Array, *, axes: Axes, keepdims: bool) -> Any:
    axis = _outermost(x)
    if len(cuts := _cuts(x, axis, _QUICK_PIECE)) == 1:
        return formula(x, axes=axes, keepdims=keepdims)
    parts = threads.each(lambda cut: formula(_part(x, axis, cut), axes=axes, keepdims=True), cuts)
    result = np.concatenate(parts, axis)
    if axis in normal_axes(axes, x.ndim):
        result = formula(result, axes=(axis,), keepdims=True)
    return result.reshape(reductions.reduced_shape(x.shape, axes, keepdims))


def _reduces_in_pieces(x: Array, axes: Axes) -> bool:
    """Not if the pieces' results would take nearly as much memory as x."""
    reduced, axis = normal_axes(axes, x.ndim), _outermost(x)
    kept = math.prod(size for at, size in enumerate(x.shape) if at not in reduced)
    return axis not in reduced or 8 * kept <= _QUICK_PIECE


class _Split(NamedTuple):
    inputs: tuple[int | None, ...]
    result: int


@lru_cache(maxsize=1024)
def _splits(
    op: Primitive, types: tuple[TensorType, ...], attrs: tuple[tuple[str, Any], ...]
) -> list[_Split]:
    assert op.sharding_rule is not None
    found = (
        (tuple(sbp.axis for sbp in signature.inputs), signature.outputs[0].axis)
        for signature in op.sharding_rule(*types, **dict(attrs))
    )
    return [_Split(inputs, axis) for inputs, axis in found if axis is not None]


def _by_signature(
    formula: Formula, arrays: Sequence[Array], splits: Sequence[_Split], result: Array
) -> Array | None:
    splits = [split for split in splits if result.shape[split.result] > 1]
    if not (splits and result.size):
        return None
    axes, along = min(splits, key=lambda split: split.result)

    def fill(cut: slice) -> None:
        parts = [_part(x, axis, cut) for x, axis in zip(arrays, axes, strict=True)]
        np.copyto(_part(result, along, cut), formula(*parts), "unsafe")

    cut = [(x, axis) for x, axis in zip(arrays, axes, strict=True) if axis is not None]
    largest, axis = max([(result, along), *cut], key=lambda pair: pair[0].size)
    if len(cuts := _cuts(largest, axis, PIECE)) == 1:
        return None
    threads.each(fill, cuts)
    return result


def _gather(x: Array, index: Array, *, axis: int) -> Array | None:
    """It writes each piece in place, where `_by_signature` would copy it."""
    if axis % x.ndim or index.ndim == 0 or not x.flags.c_contiguous:
        return None
    flat = indexing.checked_index.formula(index, size=len(x)).reshape(-1)
    result = np.empty((flat.size, *x.shape[1:]), x.dtype)
    cuts = _cuts(result, 0, _QUICK_PIECE if x.ndim > 1 else PIECE) if result.size else []
    threads.each(lambda cut: x.take(flat[cut], 0, result[cut], "wrap"), cuts)
    return result.reshape(*index.shape, *x.shape[1:])


def _concat(*parts: Array, axis: int) -> Array | None:
    axis %= parts[0].ndim
    size = sum(x.size for x in parts)
    is_narrow = min(math.prod(x.shape[axis:]) for x in parts) < rows.SHORT
    is_row_major = all(order_of(x) == tuple(range(x.ndim)) for x in parts)
    if not is_row_major or size < len(parts) * (PIECE // rows.SHORT if is_narrow else _QUICK_PIECE):
        return None
    ends = np.cumsum([x.shape[axis] for x in parts]).tolist()
    result = np.empty(replaced(parts[0].shape, axis, ends[-1]), parts[0].dtype)
    for x, end in zip(parts, ends, strict=True):
        copy(x, _part(result, axis, slice(end - x.shape[axis], end)))
    return result


def _reshape(x: Array, *, shape: tuple[int, ...]) -> Array | None:
    try:
        return x.reshape(shape, copy=False)
    except ValueError:
        is_by_rows = x.shape[-1] < _LONG_RUN // 2 and x.strides[-1] == x.itemsize
        return None if is_by_rows else copied(x).reshape(shape)


_REDUCTIONS = {reductions.reduce_sum, reductions.reduce_max, reductions.reduce_min}
_OWN_WAYS: dict[Op[Any], Callable[..., Array | None]] = {
    indexing.gather: _gather,
    slicing.concat: _concat,
    shaping.reshape: _reshape,
}
_BY_SIGNATURE = {
    *(indexing.gather, indexing.gather_along, indexing.segment_sum, indexing.scatter_sum_along),
    *(ordering.argmax, ordering.argmin, ordering.argsort, scattering.last_writer),
    *(scans.cumsum, scans.cumprod, scans.reduce_prod, windows.overlap_add, fourier.fft_c2c),
}


def in_pieces(
    op: Primitive,
    formula: Formula,
    arrays: Sequence[Array],
    types: tuple[TensorType, ...],
    attrs: Attrs,
    result: TensorType,
) -> Any:
    """`formula` is the op's, or a shortcut for it. Half precision may be left unrounded."""
    found = _OWN_WAYS[op](*arrays, **attrs) if op in _OWN_WAYS else None
    if op in _REDUCTIONS and _reduces_in_pieces(arrays[0], attrs["axes"]):
        found = _reduced(formula, *arrays, **attrs)
    elif found is None and op in _BY_SIGNATURE and not rows.takes_whole(op, arrays[0], attrs):
        splits = _splits(op, types, tuple(attrs.items()))
        is_wide = arrays[0].dtype != types[0].dtype.numpy
        out = np.empty(result.shape, (result.dtype.accumulator if is_wide else result.dtype).numpy)
        found = _by_signature(lambda *parts: formula(*parts, **attrs), arrays, splits, out)
    return formula(*arrays, **attrs) if found is None else found
