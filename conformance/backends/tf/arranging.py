"""Rearrangements, pads, diagonals, scatters and selections."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from conformance.backends.tables import offered
from conformance.backends.tf._table import (
    NARROW_AS_INT32,
    OPS,
    Ints,
    Tensor,
    number_like,
    summing,
    through,
    translates,
)
from conformance.backends.tf.arrays import coordinates_along

tnp = tf.experimental.numpy


def _widely(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return summing(through(NARROW_AS_INT32, function))


OPS.update(
    flip=lambda x, axes: tf.reverse(x, axes),
    roll=_widely(lambda x, shifts, axes: tf.roll(x, shifts, axes)),
    tile=summing(lambda x, repeats: tf.tile(x[(None,) * (len(repeats) - x.ndim)], repeats)),
    repeat_interleave=summing(lambda x, repeats, axis: tf.repeat(x, repeats, axis)),
    stack=lambda *parts, axis: tf.stack(parts, axis),
    split=lambda x, sizes, axis: tf.split(x, sizes, axis),
    eye=lambda rows, columns, dtype: tf.eye(rows, columns, dtype=tf.as_dtype(dtype)),
    flat_nonzero=lambda x: tf.where(tf.reshape(x, [-1]))[:, 0],
    argwhere=summing(tf.where),
    masked_select=lambda x, mask: tf.boolean_mask(x, tf.broadcast_to(mask, x.shape)),
    masked_fill=lambda x, mask, fill: tf.where(mask, number_like(fill, x), x),
    gather_nd=summing(lambda x, index: tf.gather_nd(tf.reshape(x, x.shape), index)),
    scatter_nd=summing(lambda updates, index, shape: tf.scatter_nd(index, updates, shape)),
    scatter_nd_update=tf.tensor_scatter_nd_update,
    scatter_nd_add=summing(tf.tensor_scatter_nd_add),
    batch_gather=summing(
        lambda x, index: tf.gather(tf.reshape(x, x.shape), index, batch_dims=index.ndim - 1)
    ),
    nms=lambda boxes, scores, threshold: tf.cast(
        tf.image.non_max_suppression(
            tf.cast(boxes, tf.float32), tf.cast(scores, tf.float32), len(scores), threshold
        ),
        tf.int64,
    ),
)


@translates
def arange(start: float, step: float, size: int, dtype: str) -> Tensor:
    wide = tf.int64 if isinstance(start + step, int) else tf.float64
    stop = start + step * (size if wide == tf.int64 else size - 0.5)
    return tf.cast(tf.range(*(tf.constant(x, wide) for x in (start, stop, step))), dtype)


@translates
def linspace(start: float, stop: float, size: int, dtype: str) -> Tensor:
    return tf.cast(tf.linspace(*(tf.constant(x, tf.float64) for x in (start, stop)), size), dtype)


@translates
def one_hot(index: Tensor, depth: int, axis: int, on: float, off: float, dtype: str) -> Tensor:
    index = OPS["checked_index"](index, size=depth)
    axis = range(index.ndim + 1)[axis]
    return tf.one_hot(index, depth, OPS.constant(on, dtype), OPS.constant(off, dtype), axis)


@translates
def tril(x: Tensor, diagonal: int, fill: float) -> Tensor:
    return tf.where(tnp.tril(tf.ones(x.shape), diagonal) > 0, x, number_like(fill, x))


@translates
def triu(x: Tensor, diagonal: int, fill: float) -> Tensor:
    return tf.where(tnp.triu(tf.ones(x.shape), diagonal) > 0, x, number_like(fill, x))


def _diagonal_of(x: Tensor, offset: int) -> Tensor:
    if offset and not -x.shape[-2] < offset < x.shape[-1]:
        raise NotImplementedError("it has no empty diagonals")
    return tf.linalg.diag_part(x, k=offset)


@translates
def diagonal(x: Tensor, offset: int, axes: Ints) -> Tensor:
    others = [axis for axis in range(x.ndim) if axis not in [a % x.ndim for a in axes]]
    return _diagonal_of(tf.transpose(x, others + [a % x.ndim for a in axes]), offset)


@translates
def diag(x: Tensor, offset: int) -> Tensor:
    if x.ndim > 2:
        raise ValueError("a batch of matrices has no one diagonal")
    return tf.linalg.diag(x, k=offset) if x.ndim == 1 else _diagonal_of(x, offset)


@translates
@_widely
def pad(x: Tensor, pads: list[Ints], mode: str, fill: float) -> Tensor:
    if mode not in ("constant", "reflect") or min(map(min, pads)) < 0:
        raise NotImplementedError("tf.pad neither crops, replicates nor wraps")
    return tf.pad(
        x, [[0, 0]] * (x.ndim - len(pads)) + pads, mode, number_like(fill, x) if fill else 0
    )


@translates
def last_writer(index: Tensor, axis: int, size: int) -> Tensor:
    shape = list(index.shape)
    shape[axis] = size
    writers = tf.cumsum(tf.ones(index.shape, tf.int32), axis, exclusive=True)
    found = tf.tensor_scatter_nd_max(tf.fill(shape, -1), coordinates_along(index, axis), writers)
    return tf.cast(found, tf.int64)


@translates
def bincount(index: Tensor, weights: Tensor = None, *, size: int) -> Tensor:
    def counted(weights: Tensor) -> Tensor:
        return tf.math.bincount(tf.cast(index, tf.int32), weights, size, size, tf.int64)

    def weighted(weights: Tensor) -> Any:
        return counted(weights), lambda dy: offered(False, "it does not differentiate the weights")

    return counted(None) if weights is None else summing(tf.custom_gradient(weighted))(weights)


@translates
def unique(x: Tensor, ascending: bool) -> tuple[Tensor, Tensor, Tensor]:
    values, places, counts = tf.unique_with_counts(tf.reshape(x, [-1]), tf.int64)
    if ascending:
        order = OPS["argsort"](values, axis=0, descending=False)
        places = tf.gather(tf.cast(tf.math.invert_permutation(order), tf.int64), places)
        values, counts = tf.gather(values, order), tf.gather(counts, order)
    return values, tf.reshape(places, x.shape), counts


@translates
def categorical_ordinal_encode(keys: Tensor, table: Tensor, size: Tensor) -> tuple[Tensor, ...]:
    pairs = tf.reshape(table, [-1, 2])
    numbers = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)
    numbers.insert(*tf.unstack(tf.cast(pairs, tf.int64), axis=1))
    seen = tf.unique(tf.reshape(tf.cast(keys, tf.int64), [-1])).y
    new = seen[(numbers.lookup(seen) == 0) & (seen != 0)]
    numbers.insert(new, tf.range(len(new), dtype=tf.int64) + int(size[0]) + 1)
    added = tf.cast(tf.stack([new, numbers.lookup(new)], 1), keys.dtype)
    pairs = tf.tensor_scatter_nd_update(pairs, tf.where(pairs[:, 0] == 0)[: len(new)], added)
    codes = tf.cast(numbers.lookup(tf.cast(keys, tf.int64)), keys.dtype)
    return codes, tf.reshape(pairs, [-1]), size + len(new)
