"""The steps that lead from a tensor to a view of it, and how a write finds its way back."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from refflow.core.dtypes import Array
from refflow.core.value import Shape, Value
from refflow.dist.transport import needs_processes
from refflow.dist.world import world
from refflow.ops.index import indexing, scattering
from refflow.ops.nn.windows import unfold_axis
from refflow.ops.shape import arranging, diagonals, shaping, slicing
from refflow.ops.shape.positions import iota
from refflow.runtime import pieces

Sizes = tuple[int, ...]


class Step(ABC):
    __slots__ = ()
    is_one_to_one: ClassVar[bool] = False

    @abstractmethod
    def read(self, x: Value) -> Value:
        """The view's elements."""

    @abstractmethod
    def on_array(self, array: Array) -> Array:
        """The same as a numpy view. It raises ValueError if no strides can express it."""

    def write(self, x: Value, new: Value) -> Value:
        """x with `new` in place of the view's elements."""
        return _written_by_position(x, [self], new)

    def store(self, array: Array, new: Array) -> None:
        self.on_array(array)[...] = new


@dataclass(slots=True)
class Reshape(Step):
    shape: Shape
    is_one_to_one = True

    def read(self, x: Value) -> Value:
        return shaping.reshape(x, shape=self.shape)

    def on_array(self, array: Array) -> Array:
        return array.reshape(self.shape, copy=False)

    def write(self, x: Value, new: Value) -> Value:
        return shaping.reshape(new, shape=x.shape)


@dataclass(slots=True)
class Transpose(Step):
    perm: Sizes
    is_one_to_one = True

    def read(self, x: Value) -> Value:
        return shaping.transpose(x, perm=self.perm)

    def on_array(self, array: Array) -> Array:
        return array.transpose(self.perm)

    def write(self, x: Value, new: Value) -> Value:
        inverse = sorted(range(x.ndim), key=lambda axis: self.perm[axis] % x.ndim)
        return shaping.transpose(new, perm=tuple(inverse))


@dataclass(slots=True)
class Slice(Step):
    starts: Sizes
    sizes: Shape
    steps: Sizes
    is_one_to_one = True

    def read(self, x: Value) -> Value:
        return slicing.slice_(x, starts=self.starts, sizes=self.sizes, steps=self.steps)

    def on_array(self, array: Array) -> Array:
        formula = slicing.slice_.formula
        view: Array = formula(array, starts=self.starts, sizes=self.sizes, steps=self.steps)
        return view

    def write(self, x: Value, new: Value) -> Value:
        return slicing.slice_update(x, new, starts=self.starts, steps=self.steps)


@dataclass(slots=True)
class Broadcast(Step):
    shape: Shape

    def read(self, x: Value) -> Value:
        return shaping.broadcast_to(x, shape=self.shape)

    def on_array(self, array: Array) -> Array:
        # An axis of size one may have any stride. These are the ones that OneFlow reports.
        lead = len(self.shape) - array.ndim
        spans = zip(array.strides, array.shape, self.shape[lead:], strict=True)
        strides = [stride if old == new else 0 for stride, old, new in spans]
        for axis in reversed(range(lead)):
            is_unit = strides and self.shape[axis] == 1
            strides.insert(0, strides[0] * self.shape[axis + 1] if is_unit else 0)
        return as_strided(array, self.shape, strides)


@dataclass(slots=True)
class Diagonal(Step):
    offset: int
    axes: tuple[int, int]

    def read(self, x: Value) -> Value:
        return diagonals.diagonal(x, offset=self.offset, axes=self.axes)

    def on_array(self, array: Array) -> Array:
        # numpy's own diagonal is read-only.
        view = array.diagonal(self.offset, *self.axes)
        corner = np.moveaxis(array, self.axes, (0, 1))[
            max(-self.offset, 0) :, max(self.offset, 0) :
        ]
        return as_strided(corner, view.shape, view.strides)


@dataclass(slots=True)
class Unfold(Step):
    """Windows along an axis. Their elements make a new last axis."""

    axis: int
    size: int
    step: int

    def read(self, x: Value) -> Value:
        return unfold_axis(x.unwatched(), axis=self.axis, size=self.size, step=self.step)

    def on_array(self, array: Array) -> Array:
        windows = sliding_window_view(array, self.size, self.axis, writeable=True)
        return windows[(*[slice(None)] * self.axis, slice(None, None, self.step))]


@dataclass(slots=True)
class Strided(Step):
    """Any strides over the elements in row-major order."""

    shape: Shape
    strides: Sizes
    offset: int

    def read(self, x: Value) -> Value:
        return arranging.as_strided(x, shape=self.shape, strides=self.strides, offset=self.offset)

    def on_array(self, array: Array) -> Array:
        first = array.reshape(-1, copy=False)[self.offset :]
        return as_strided(first, self.shape, [stride * array.itemsize for stride in self.strides])


@dataclass(slots=True)
class Pick(Step):
    """Elements at given positions in `count` axes, taken as one. It can be written, not viewed."""

    axis: int
    count: int
    positions: Value

    def read(self, x: Value) -> Value:
        return indexing.gather(self._merged(x), self.positions, axis=self.axis)

    def on_array(self, array: Array) -> Array:
        raise ValueError("no strides lead to picked elements")

    def write(self, x: Value, new: Value) -> Value:
        updated = scattering.index_update(self._merged(x), self.positions, new, axis=self.axis)
        return updated if self.count == 1 else shaping.reshape(updated, shape=x.shape)

    def store(self, array: Array, new: Array) -> None:
        if new.size:
            sizes = array.shape[self.axis : self.axis + self.count]
            coordinates = np.unravel_index(self.positions.array, sizes)
            places: tuple[Any, ...] = (*[slice(None)] * self.axis, *coordinates)
            array[places] = new

    def _merged(self, x: Value) -> Value:
        if self.count == 1:
            return x.unwatched()
        end = self.axis + self.count
        shape = (*x.shape[: self.axis], math.prod(x.shape[self.axis : end]), *x.shape[end:])
        return shaping.reshape(x, shape=shape)


@dataclass(slots=True)
class Piece(Step):
    """This rank's piece of a global tensor. It has that shape, and strides of its own."""

    shape: Shape
    is_one_to_one = True

    def read(self, x: Value) -> Value:
        return pieces.own_piece(x)

    def on_array(self, array: Array) -> Array:
        return row_major_model(self.shape)

    def write(self, x: Value, new: Value) -> Value:
        if len(x.shards) > 1:
            raise needs_processes("a write to one rank's piece of a global tensor")
        return pieces.as_piece(new, x.layout, x.shape) if world().rank in x.shards else x


def read(x: Value, steps: Sequence[Step]) -> Value:
    for step in steps:
        x = step.read(x)
    return x


def on_array(array: Array, steps: Sequence[Step]) -> Array:
    for step in steps:
        array = step.on_array(array)
    return array


def written(x: Value, steps: Sequence[Step], new: Value) -> Value:
    """x with `new` in place of the elements that the steps lead to."""
    if not all(step.is_one_to_one for step in steps[:-1]):
        return _written_by_position(x, steps, new)
    parents = [x]
    for step in steps[:-1]:
        parents.append(step.read(parents[-1]))
    for step, parent in zip(steps[::-1], parents[::-1], strict=False):
        new = step.write(parent, new)
    return new


def _written_by_position(x: Value, steps: Sequence[Step], new: Value) -> Value:
    places = read(shaping.reshape(iota(size=x.size), shape=x.shape), steps)
    return Pick(0, x.ndim, places).write(x, new)


class Path:
    """The steps from a storage to one view, as a chain that its further views share."""

    __slots__ = ("_model", "parent", "shape", "step")

    def __init__(self, parent: "Path | None", step: Step | None, shape: Shape) -> None:
        self.parent = parent
        self.step = step
        self.shape = shape
        self._model: Array | None = None

    @classmethod
    def of_array(cls, array: Array) -> "Path":
        """The start of a storage that lies in an array with any strides."""
        path = cls(None, None, array.shape)
        path._model = as_strided(_ORIGIN, array.shape, [s // array.itemsize for s in array.strides])
        return path

    def steps(self, since: "Path | None" = None) -> list[Step]:
        steps = []
        path: Path | None = self
        while path is not since and path is not None and path.step is not None:
            steps.append(path.step)
            path = path.parent
        return steps[::-1]

    @property
    def model(self) -> Array:
        """An array of bytes with the view's strides and offset. It must never be read."""
        path, pending = self, []
        while path._model is None and path.parent is not None:
            pending.append(path)
            path = path.parent
        if path._model is None:
            path._model = row_major_model(path.shape)
        model = path._model
        for path in reversed(pending):
            assert path.step is not None
            model = path._model = path.step.on_array(model)
        return model

    @property
    def overlaps(self) -> bool:
        """Whether several elements are one in the storage, as after a broadcast."""
        if all(step.is_one_to_one for step in self.steps()):
            return False
        spans = zip(self.shape, self.model.strides, strict=True)
        return any(size > 1 and not stride for size, stride in spans)

    @property
    def offset(self) -> int:
        return self.model.ctypes.data - _ORIGIN.ctypes.data


_ORIGIN = np.zeros(1, np.uint8)


def row_major_model(shape: Shape) -> Array:
    sizes = [max(size, 1) for size in shape]
    return as_strided(_ORIGIN, shape, [math.prod(sizes[i + 1 :]) for i in range(len(sizes))])
