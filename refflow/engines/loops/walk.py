"""The order in which a loop passes over its arrays, with their axes merged where they can be."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from refflow.core.dtypes import Array
from refflow.core.value import Shape
from refflow.engines.threads import spans

Order = tuple[int, ...]
"""Axes, from the outermost in memory to the innermost."""


def miniature(x: Array) -> Array:
    """Its axes lie as those of x do, and have at most two elements. It must not be read."""
    return as_strided(np.empty(1, np.uint8), [min(size, 2) for size in x.shape], x.strides)


def result_miniature(operands: Sequence[Array]) -> Array:
    """Laid out as a ufunc would lay out its result. That decides the order of a later sum."""
    return np.nditer([*operands, None], op_dtypes=[np.uint8] * (len(operands) + 1)).operands[-1]


def order_of(x: Array) -> Order:
    """Axes of one element stay where they are."""
    long = [axis for axis, size in enumerate(x.shape) if size > 1]
    ranked = iter(sorted(long, key=lambda axis: -abs(x.strides[axis])))
    return tuple(next(ranked) if axis in long else axis for axis in range(x.ndim))


def empty(shape: Shape, dtype: np.dtype[Any], order: Order | None) -> Array:
    """With no order it is row-major, and owns its memory, as a tensor that is written must."""
    if order is None:
        return np.empty(shape, dtype)
    strides, step = [0] * len(shape), dtype.itemsize
    for axis in reversed(order):
        strides[axis], step = step, step * shape[axis]
    return np.ndarray(shape, dtype, strides=strides)


class Path(NamedTuple):
    """How one array is walked. An axis along which it repeats has size one and stride zero."""

    shape: Shape
    strides: Shape
    cuts: tuple[slice | None, ...]

    @property
    def is_flat(self) -> bool:
        """Whether each row starts where the one before would go on."""
        return len(self.shape) < 2 or self.strides[-2] == self.strides[-1] * self.shape[-1]


class Walk:
    def __init__(self, shape: Shape, order: Order, arrays: Sequence[Array]) -> None:
        strides = [np.broadcast_to(x, shape).strides for x in arrays]
        sizes: list[int] = []
        steps: list[Shape] = []
        for axis in order:
            if shape[axis] == 1:
                continue
            own = tuple(each[axis] for each in strides)
            if steps and steps[-1] == tuple(step * shape[axis] for step in own):
                sizes[-1], steps[-1] = sizes[-1] * shape[axis], own
            else:
                sizes.append(shape[axis])
                steps.append(own)
        self.order, self.shape, self.size = order, tuple(sizes), math.prod(shape)
        self.paths = [
            Path(
                tuple(size if step else 1 for size, step in zip(sizes, own, strict=True)),
                own,
                (None,) * (len(shape) - x.ndim) + tuple(slice(None if s else 1) for s in x.strides),
            )
            for x, own in zip(arrays, zip(*steps, strict=True), strict=True)
        ]

    def views(self, arrays: Sequence[Array]) -> list[Array]:
        """One that repeats a single element has no axes."""
        return [
            x[path.cuts].transpose(self.order).reshape(path.shape if any(path.strides) else ())
            if x.ndim
            else x
            for x, path in zip(arrays, self.paths, strict=True)
        ]


def blocks(shape: Shape, most: int) -> Iterator[tuple[int, tuple[slice, ...]]]:
    """Runs of at most so many elements in row-major order, and where each starts."""
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= most)
    outer = ([slice(at, at + 1) for at in range(size)] for size in shape[:axis])
    cuts = spans(shape[axis], most // math.prod(shape[axis + 1 :]))
    for block in itertools.product(*outer, cuts):
        yield sum(cut.start * math.prod(shape[at + 1 :]) for at, cut in enumerate(block)), block
