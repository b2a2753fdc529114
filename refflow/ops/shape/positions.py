"""Tensors of positions, through which other ops learn where an element lies."""

import math
from typing import Any

import numpy as np

from refflow.core.axes import EACH
from refflow.core.cases import Case, Cases, Extent, given, indices, uniform
from refflow.core.dtypes import FLOATS, NUMBERS, DType, Scalar, float32, float64, int32, int64
from refflow.core.op import Kind, composite, primitive
from refflow.core.sharding import B, P, Signature, Window
from refflow.core.traits import FOLLOWS, Family, Index, Like
from refflow.core.value import TensorType, Value, literal
from refflow.ops._shapes import replaced, valid_shape
from refflow.ops.elementwise._declare import broadcast_splits
from refflow.ops.index.indexing import checked_index
from refflow.ops.logic import equal, where
from refflow.ops.shape.shaping import as_dtype, reshape, with_unit_axes

_FAMILY = Family("positions", FOLLOWS)


@primitive(Kind.INDEX, family=_FAMILY, axes="-> size", dtypes=[int64])
def iota(*, size: int) -> Any:
    """0, 1, ..., size - 1."""
    return np.arange(size, dtype=np.int64)


@iota.result_type
def iota_type(*, size: int) -> TensorType:
    return TensorType(valid_shape((size,)), int64)


@iota.cases
def iota_cases(n: Extent) -> Cases:
    yield Case("vector", size=n(7))
    yield Case("empty", size=0)


def positions_along(axis: int, size: int, ndim: int) -> Value:
    """The indices of one axis, shaped to broadcast. Beside a split tensor they are split too."""
    return reshape(iota(size=size), shape=replaced((1,) * ndim, axis, size))


@composite(family=_FAMILY, axes=EACH, dtypes=[float32])
def flat_positions(like: Like) -> Value:
    """Each element's place in row-major order. The values of `like` are unused."""
    window = Window.of(like)
    if window.shape == window.whole:
        return reshape(iota(size=like.size), shape=like.shape)
    result = literal(0, int64)
    for axis, (start, size) in enumerate(zip(window.start, window.shape, strict=True)):
        stride = math.prod(window.whole[axis + 1 :])
        result = result + (positions_along(axis, size, like.ndim) + start) * stride
    return result


@flat_positions.sharding
def by_position(like: TensorType, *scalars: TensorType, **_: Any) -> list[Signature]:
    """For an op that depends on where an element lies, and on no tensor's values."""
    return [*broadcast_splits(like, *scalars), Signature((P, *[B] * len(scalars)), (B,))]


@flat_positions.cases
def flat_positions_cases(n: Extent) -> Cases:
    yield Case("matrix", uniform(n(5), n(3)))


def _progression(start: Scalar, step: Scalar, size: int, dtype: DType) -> Value:
    return as_dtype(iota(size=size), dtype) * literal(step, dtype) + literal(start, dtype)


@composite(family=_FAMILY, axes="-> size", dtypes=NUMBERS)
def arange(*, start: Scalar = 0, step: Scalar = 1, size: int, dtype: DType = int64) -> Value:
    """start + i * step for i below `size`, rounded once to `dtype`."""
    exact = int64 if isinstance(start, int) and isinstance(step, int) else float64
    return as_dtype(_progression(start, step, size, exact), dtype)


@arange.variant
def arange_variant(*, start: Scalar, step: Scalar, size: int, dtype: DType) -> Value:
    return _progression(start, step, size, dtype)


@arange.judged
def counts_in_its_dtype(*, start: Scalar, step: Scalar, size: int, dtype: DType, **_: Any) -> bool:
    is_whole = dtype.is_floating_point or start % 1 == step % 1 == 0
    ends = start, start + step * size
    is_held = all(float(dtype.limits.min) <= x <= float(dtype.limits.max) for x in ends)
    return is_whole and is_held and step != 0


@arange.cases
def arange_cases(n: Extent) -> Cases:
    for dtype in (int32, int64, *FLOATS):
        yield Case("downward", start=7, step=-3, size=n(6), dtype=dtype).only(dtype)
    for dtype in FLOATS:
        yield Case("fractions", start=0.3, step=0.7, size=n(5), dtype=dtype).only(dtype)
    yield Case("past-float32", start=2**24 + 1, step=1, size=3, dtype=int32).only(int32)


@composite(family=_FAMILY, axes="-> size")
def linspace(*, start: float, stop: float, size: int, dtype: DType = float32) -> Value:
    """`size` evenly spaced values, of which the first is `start` and the last is `stop`."""
    values = _progression(start, (stop - start) / max(size - 1, 1), size, float64)
    return as_dtype(where(iota(size=size) < max(size - 1, 1), values, stop), dtype)


@linspace.variant
def linspace_variant(*, start: float, stop: float, size: int, dtype: DType) -> Value:
    return _progression(start, (stop - start) / max(size - 1, 1), size, dtype)


@linspace.cases
def linspace_cases(n: Extent) -> Cases:
    for dtype in FLOATS:
        yield Case("across-zero", start=-1.3, stop=2.0, size=n(6), dtype=dtype).only(dtype)
    yield Case("one-value", start=3.0, stop=5.0, size=1).only(float32)


@composite(family=_FAMILY, axes="... -> ... depth@axis", dtypes=[int32, int64])
def one_hot(
    index: Index,
    *,
    depth: int,
    axis: int = -1,
    on: Scalar = 1,
    off: Scalar = 0,
    dtype: DType = int64,
) -> Value:
    """A new axis of size `depth` that holds `on` at each index, and `off` elsewhere."""
    index = with_unit_axes(as_dtype(checked_index(index, size=depth), int64), axis)
    is_named = equal(index, positions_along(axis, depth, index.ndim))
    return where(is_named, literal(on, dtype), literal(off, dtype))


@one_hot.cases
def one_hot_cases(n: Extent) -> Cases:
    yield Case("last-axis", indices(n(5), below=n(4)), depth=n(4))
    index = given([[0, 2], [1, 1]])
    yield Case("middle-axis", index, depth=3, axis=1, on=2.5, off=-1, dtype=float32)
    yield Case("past-the-end", given([3]), depth=3).refused()
