"""Weights that are held, or first made, in a special form."""

import numpy as np

from refflow.core.dtypes import Array
from refflow.core.value import Value
from refflow.ops.reductions.vector_norms import vector_norm


def lengths(weight: Value, *, axis: int | None) -> Value:
    """The Euclidean length of each slice along `axis`, or else of the whole weight."""
    if axis is None:
        return vector_norm(weight)
    others = tuple(other for other in range(weight.ndim) if other != axis)
    return vector_norm(weight, axes=others, keepdims=True)


def with_lengths(direction: Value, wanted: Value, *, axis: int | None) -> Value:
    return direction * (wanted / lengths(direction, axis=axis))


def orthogonal(normals: Array, gain: float) -> Array:
    """From a matrix of normal draws, one whose rows, or columns if fewer, have length `gain`.

    They are orthogonal. The signs of R's diagonal make all such matrices equally likely.
    """
    is_wide = normals.shape[0] < normals.shape[1]
    q, r = np.linalg.qr((normals.T if is_wide else normals).astype(np.float64))
    q *= np.sign(np.diag(r)) * gain
    return q.T if is_wide else q
