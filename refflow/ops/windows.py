"""Sliding windows over the trailing axes, from which convolution and pooling are built."""

import itertools
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from refflow.core.cases import Case, Cases, Extent, uniform
from refflow.core.dtypes import Array
from refflow.core.errors import require
from refflow.core.op import Kind, primitive
from refflow.core.sharding import WHOLE, P, Signature, linear, splits
from refflow.core.value import Shape, TensorType, Value

Sizes = tuple[int, ...]


def window_counts(extents: Shape, kernel: Sizes, strides: Sizes, dilations: Sizes) -> Shape:
    """How many whole windows fit along each axis."""
    spans = (extents, kernel, strides, dilations)
    require(len(set(map(len, spans))) == 1, "it needs a size, a stride and a dilation per axis")
    require(min(*kernel, *strides, *dilations) > 0, "sizes, strides and dilations must be positive")
    counts = tuple((n - d * (k - 1) - 1) // s + 1 for n, k, s, d in zip(*spans, strict=True))
    require(min(counts) > 0, "the window is larger than the input")
    return counts


@primitive(Kind.VIEW)
def windows(x: Array, *, kernel: Sizes, strides: Sizes, dilations: Sizes) -> Any:
    """result[..., *tap, *place] = x[..., place * stride + tap * dilation], for whole windows."""
    lead = x.ndim - len(kernel)
    counts = window_counts(x.shape[lead:], kernel, strides, dilations)
    steps = np.array(x.strides[lead:])
    byte_strides = (*x.strides[:lead], *(steps * dilations), *(steps * strides))
    return as_strided(x, (*x.shape[:lead], *kernel, *counts), byte_strides, writeable=False)


@windows.result_type
def _(x: TensorType, *, kernel: Sizes, strides: Sizes, dilations: Sizes) -> TensorType:
    lead = max(x.ndim - len(kernel), 0)
    counts = window_counts(x.shape[lead:], kernel, strides, dilations)
    return TensorType((*x.shape[:lead], *kernel, *counts), x.dtype)


@windows.vjp("x")
def _(dy: Value, x_shape: Shape, strides: Sizes, dilations: Sizes) -> Value:
    return overlap_add(dy, extents=x_shape[-len(strides) :], strides=strides, dilations=dilations)


@windows.sharding
def _(x: TensorType, *, kernel: Sizes, **_: Any) -> list[Signature]:
    lead = range(x.ndim - len(kernel))
    return splits([[*lead, *WHOLE * len(kernel)]], lead) + linear(P)


@windows.cases
def _(n: Extent) -> Cases:
    yield Case("1d", uniform(n(3), 7), kernel=(3,), strides=(2,), dilations=(1,))
    yield Case("2d-dilated", uniform(n(2), 4, 5), kernel=(2, 2), strides=(1, 2), dilations=(2, 1))


@primitive(Kind.SUM)
def overlap_add(x: Array, *, extents: Shape, strides: Sizes, dilations: Sizes) -> Any:
    """Adds every window back where it lies in axes of those extents: the adjoint of `windows`."""
    rank = len(extents)
    lead, kernel, counts = x.shape[: -2 * rank], x.shape[-2 * rank : -rank], x.shape[-rank:]
    result = np.zeros((*lead, *extents), x.dtype)
    for tap in itertools.product(*map(range, kernel)):
        spans = zip(tap, dilations, counts, strides, strict=True)
        places: Any = (..., *(slice(t * d, t * d + count * s, s) for t, d, count, s in spans))
        result[places] += x[(slice(None),) * len(lead) + tap]
    return result


@overlap_add.result_type
def _(x: TensorType, *, extents: Shape, strides: Sizes, dilations: Sizes) -> TensorType:
    rank = len(extents)
    counts = window_counts(extents, x.shape[-2 * rank : -rank], strides, dilations)
    require(counts == x.shape[-rank:], f"those extents hold {counts} windows")
    return TensorType((*x.shape[: -2 * rank], *extents), x.dtype)


@overlap_add.vjp("x")
def _(dy: Value, x_shape: Shape, strides: Sizes, dilations: Sizes) -> Value:
    kernel = x_shape[-2 * len(strides) : -len(strides)]
    return windows(dy, kernel=kernel, strides=strides, dilations=dilations)


@overlap_add.sharding
def _(x: TensorType, *, extents: Shape, **_: Any) -> list[Signature]:
    lead = range(x.ndim - 2 * len(extents))
    return splits([[*lead, *WHOLE * 2 * len(extents)]], lead) + linear(P)


@overlap_add.cases
def _(n: Extent) -> Cases:
    yield Case("1d", uniform(n(3), 3, 3), extents=(8,), strides=(2,), dilations=(1,))
    x = uniform(n(2), 2, 2, 2, 2)
    yield Case("2d-dilated", x, extents=(4, 5), strides=(1, 2), dilations=(2, 1))
