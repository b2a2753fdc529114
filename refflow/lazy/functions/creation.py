"""Blobs of constants and of positions."""

import math
from collections.abc import Sequence
from typing import Any

from refflow.core.dtypes import DType, Scalar, float32, int64
from refflow.core.errors import require
from refflow.core.value import Value
from refflow.lazy.framework.job import current_job
from refflow.lazy.framework.tracing import traced
from refflow.ops.shape import positions
from refflow.ops.shape.shaping import full, full_like

__all__ = [
    "constant", "constant_like", "constant_scalar", "one_hot", "ones", "ones_like", "range",
    "zeros", "zeros_like",
]  # fmt: skip


def default_dtype(dtype: DType | None) -> DType:
    return dtype or current_job().desc.dtype


def constant(
    value: Scalar,
    dtype: DType | None = None,
    shape: Sequence[int] | None = None,
    name: str | None = None,
) -> Any:
    return traced(full)(tuple(map(int, shape or (1,))), value, default_dtype(dtype))


def constant_scalar(value: Scalar, dtype: DType | None = None, name: str | None = None) -> Any:
    return constant(value, dtype)


def zeros(shape: Sequence[int], dtype: DType | None = None, name: str | None = None) -> Any:
    return constant(0, dtype or float32, shape)


def ones(shape: Sequence[int], dtype: DType | None = None, name: str | None = None) -> Any:
    return constant(1, dtype or float32, shape)


@traced
def constant_like(
    like: Value, value: Scalar, dtype: DType | None = None, name: str | None = None
) -> Value:
    return full_like(like.with_node(None), value, dtype)


def zeros_like(like: Any, dtype: DType | None = None, name: str | None = None) -> Any:
    return constant_like(like, 0, dtype)


def ones_like(like: Any, dtype: DType | None = None, name: str | None = None) -> Any:
    return constant_like(like, 1, dtype)


@traced
def range(
    start: Scalar,
    limit: Scalar | None = None,
    delta: Scalar = 1,
    dtype: DType | None = None,
    name: str = "range",
) -> Value:
    start, limit = (0, start) if limit is None else (start, limit)
    if not (dtype or int64).is_floating_point:
        start, limit, delta = int(start), int(limit), int(delta)
    require(delta and (limit - start) / delta > 0, f"steps of {delta} do not lead to {limit}")
    size = math.ceil((limit - start) / delta)
    return positions.arange(start=start, step=delta, size=size, dtype=dtype or int64)


def one_hot(
    indices: Any,
    depth: int,
    on_value: Scalar = 1,
    off_value: Scalar = 0,
    axis: int = -1,
    dtype: DType | None = None,
    name: str | None = None,
) -> Any:
    values = {"on": on_value, "off": off_value, "dtype": dtype or indices.dtype}
    return traced(positions.one_hot)(indices, depth=int(depth), axis=axis, **values)
