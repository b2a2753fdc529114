"""Tensors whose elements are a function of their position. Each is split as `like` is."""

import math

from refflow.core.dtypes import Scalar, float64, int64
from refflow.core.value import Value
from refflow.ops.elementwise.elementary import cos
from refflow.ops.elementwise.powers import power
from refflow.ops.logic import equal, where
from refflow.ops.shape.positions import flat_positions, positions_along
from refflow.ops.shape.shaping import as_dtype, broadcast_like


def progression(like: Value, start: Scalar, step: Scalar) -> Value:
    """start + i * step: exact for integers, and else in float64."""
    is_whole = not (isinstance(start, float) or isinstance(step, float))
    return as_dtype(flat_positions(like), int64 if is_whole else float64) * step + start


def evenly_spaced(like: Value, start: float, end: float) -> Value:
    """From start to exactly end."""
    last = max(like.size - 1, 1)
    return where(flat_positions(like) < last, progression(like, start, (end - start) / last), end)


def geometrically_spaced(like: Value, start: float, end: float, base: float) -> Value:
    return power(base, evenly_spaced(like, start, end))


def hann_window(like: Value, period: int) -> Value:
    return (1 - cos(progression(like, 0, 2 * math.pi / period))) / 2


def on_diagonal(like: Value) -> Value:
    """True where the row is the column."""
    rows, columns = (positions_along(axis, like.shape[axis], 2) for axis in (0, 1))
    return equal(broadcast_like(rows, like), columns)
