"""Tensors of positions, through which other ops learn where an element lies."""

import math
from typing import Any

import numpy as np

from refflow.core.cases import Case, Cases, Extent, uniform
from refflow.core.dtypes import float32, int64
from refflow.core.op import Kind, composite, primitive
from refflow.core.sharding import B, P, Shard, Signature, Window
from refflow.core.value import TensorType, Value, literal
from refflow.ops._elementwise import broadcast_splits
from refflow.ops._shapes import replaced, valid_shape
from refflow.ops.shaping import reshape


@primitive(Kind.INDEX, dtypes=[int64])
def iota(*, size: int) -> Any:
    """0, 1, ..., size - 1."""
    return np.arange(size, dtype=np.int64)


@iota.result_type
def _(*, size: int) -> TensorType:
    return TensorType(valid_shape((size,)), int64)


@iota.cases
def _(n: Extent) -> Cases:
    yield Case("vector", size=n(7))
    yield Case("empty", size=0)


def positions_along(axis: int, size: int, ndim: int) -> Value:
    """The indices of one axis, shaped to broadcast. Beside a split tensor they are split too."""
    return reshape(iota(size=size), shape=replaced((1,) * ndim, axis, size))


@composite(dtypes=[float32])
def flat_positions(like: Value) -> Value:
    """Each element's place in row-major order. The values of `like` are unused."""
    return reshape(iota(size=like.size), shape=like.shape)


@flat_positions.sharding
def _(like: TensorType) -> list[Signature]:
    return [*broadcast_splits(like), Signature((P,), (B,))]


@flat_positions.on_shard
def _(shard: Shard, like: Value) -> Value:
    return _flat_positions_in(shard.inputs[0])


def _flat_positions_in(window: Window) -> Value:
    result = literal(0, int64)
    for axis, (start, size) in enumerate(zip(window.start, window.shape, strict=True)):
        stride = math.prod(window.whole[axis + 1 :])
        result = result + (positions_along(axis, size, len(window.shape)) + start) * stride
    return result


@flat_positions.cases
def _(n: Extent) -> Cases:
    yield Case("matrix", uniform(n(5), n(3)))
