"""Shapes, slices and indices."""

import numpy as np
import tensorflow as tf

from conformance.backends.tables import as_slices, offered, slice_places
from conformance.backends.tf._table import (
    OPS,
    Ints,
    Tensor,
    broadcast_to,
    number_like,
    summing,
    translates,
)

OPS.update(
    identity=tf.identity,
    stop_gradient=tf.stop_gradient,
    reshape=lambda x, shape: tf.reshape(x, tf.constant(shape, tf.int64)),
    transpose=lambda x, perm: tf.transpose(x, [axis % x.ndim for axis in perm]),
    broadcast_to=broadcast_to,
    broadcast_like=lambda x, like: broadcast_to(x, shape=like.shape.as_list()),
    concat=lambda *parts, axis: tf.concat(parts, axis),
    iota=lambda size: tf.range(size, dtype=tf.int64),
    flat_positions=lambda like: tf.reshape(tf.range(tf.size(like, tf.int64)), like.shape),
    # The reshape sums the sparse gradient before it is cast back.
    gather=summing(lambda x, index, axis: tf.gather(tf.reshape(x, x.shape), index, axis=axis)),
    checked_index=lambda index, size: tf.gather(tf.range(size, dtype=index.dtype), index),
)


@translates
def slice_(x: Tensor, starts: Ints, sizes: Ints, steps: Ints) -> Tensor:
    return x[as_slices(starts, sizes, steps)]


@translates
def slice_update(x: Tensor, update: Tensor, starts: Ints, steps: Ints) -> Tensor:
    return tf.tensor_scatter_nd_update(x, slice_places(update.shape, starts, steps), update)


@translates
def embed(x: Tensor, shape: Ints, starts: Ints, steps: Ints, fill: float) -> Tensor:
    return slice_update(tf.fill(shape, number_like(fill, x)), x, starts, steps)


def moved(x: Tensor, source: Ints, destination: Ints) -> Tensor:
    return tf.experimental.numpy.moveaxis(x, source, destination)


@translates
@summing
def segment_sum(x: Tensor, index: Tensor, size: int, axis: int) -> Tensor:
    indexed_first = moved(x, list(range(axis, axis + index.ndim)), list(range(index.ndim)))
    return moved(tf.math.unsorted_segment_sum(indexed_first, index, size), [0], [axis])


@translates
def segment_sum_like(x: Tensor, index: Tensor, like: Tensor, axis: int) -> Tensor:
    return segment_sum(x, index, size=like.shape[axis], axis=axis)


def coordinates_along(index: Tensor, axis: int) -> Tensor:
    coordinates = np.indices(index.shape)
    coordinates[axis] = index.numpy()
    return np.moveaxis(coordinates, 0, -1)


@translates
@summing
def gather_along(x: Tensor, index: Tensor, axis: int) -> Tensor:
    return tf.gather_nd(tf.reshape(x, x.shape), coordinates_along(index, axis))


@translates
@summing
def scatter_sum_along(x: Tensor, index: Tensor, axis: int, size: int) -> Tensor:
    shape = list(x.shape)
    shape[axis] = size
    return tf.scatter_nd(coordinates_along(index, axis), x, shape)


@translates
@summing
def scatter_along(x: Tensor, index: Tensor, updates: Tensor, axis: int, reduce: str) -> Tensor:
    offered(reduce != "multiply", "it has no scatter that multiplies")
    scatter = tf.tensor_scatter_nd_add if reduce == "add" else tf.tensor_scatter_nd_update
    return scatter(x, coordinates_along(index, axis), OPS.corner(updates, index.shape))
