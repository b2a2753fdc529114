"""Regular parts of a tensor: taking them, writing them, padding and joining."""

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from refflow.core.autodiff import Postponed, is_thin
from refflow.core.cases import Case, Cases, Extent, uniform
from refflow.core.dtypes import ALL, Array, Scalar, float32
from refflow.core.errors import RangeError, require
from refflow.core.op import Kind, composite, primitive
from refflow.core.sharding import WHOLE, P, Shard, Signature, linear, splits
from refflow.core.traits import FOLLOWS, Family
from refflow.core.value import Shape, TensorType, Value
from refflow.ops._shapes import common_dtype, holds_its_fill, replaced, valid_shape
from refflow.ops.shape.shaping import full

_FAMILY = Family("slicing", FOLLOWS)

Steps = tuple[int, ...]
Pads = tuple[tuple[int, int], ...]


def _as_index(starts: Steps, sizes: Shape, steps: Steps) -> tuple[Any, ...]:
    def one(start: int, size: int, step: int) -> slice:
        stop = start + size * step
        return slice(start, stop if stop >= 0 else None, step) if size else slice(0, 0)

    return (*map(one, starts, sizes, steps), ...)


def _check_inside(shape: Shape, starts: Steps, sizes: Shape, steps: Steps) -> None:
    require(len(shape) == len(starts) == len(sizes) == len(steps), "it needs one entry per axis")
    require(all(steps), "a step is zero")
    for extent, start, size, step in zip(shape, starts, valid_shape(sizes), steps, strict=True):
        if size and not (0 <= start < extent and 0 <= start + (size - 1) * step < extent):
            raise RangeError(f"the slice leaves an axis of size {extent}")


def _untouched_factors(shape: Shape, sizes: Shape, steps: Steps) -> list[Hashable]:
    spans = enumerate(zip(shape, sizes, steps, strict=True))
    return [axis if (size, step) == (extent, 1) else WHOLE for axis, (extent, size, step) in spans]


@primitive(Kind.VIEW, family=_FAMILY, axes="[*shape] -> *shape'", dtypes=ALL)
def slice_(x: Array, *, starts: Steps, sizes: Shape, steps: Steps) -> Any:
    """Along each axis, `size` elements from `start`, `step` apart. A step may be negative."""
    return x[_as_index(starts, sizes, steps)]


@slice_.result_type
def slice_type(x: TensorType, *, starts: Steps, sizes: Shape, steps: Steps) -> TensorType:
    _check_inside(x.shape, starts, sizes, steps)
    return TensorType(sizes, x.dtype)


@slice_.vjp("x")
def slice_gradient(dy: Value, x_shape: Shape, starts: Steps, steps: Steps) -> Value | Postponed:
    whole, is_solid = TensorType(x_shape, dy.dtype), set(steps) == {1}
    if is_solid and dy.layout is None and dy.size and len(_cut_axes(x_shape, dy)) == 1:
        return Slices(dy, whole, starts)  # the same, formed later
    hull = tuple((size - 1) * step + 1 for size, step in zip(dy.shape, steps, strict=True))
    if dy.size and min(steps, default=0) > 0 and is_thin(TensorType(hull, dy.dtype), whole):
        solid = dy if is_solid else embed(dy, shape=hull, starts=(0,) * dy.ndim, steps=steps)
        return Slices(solid, whole, starts)
    return embed(dy, shape=x_shape, starts=starts, steps=steps)


@slice_.sharding
def slice_sharding(x: TensorType, *, starts: Steps, sizes: Shape, steps: Steps) -> list[Signature]:
    """Across a split, each rank supplies the elements that it has, and zeros for the rest."""
    kept = _untouched_factors(x.shape, sizes, steps)
    return splits([range(x.ndim)], kept) + linear(P)


@slice_.on_shard
def slice_on_shard(shard: Shard, x: Value, *, starts: Steps, sizes: Shape, steps: Steps) -> Value:
    held, result = shard.inputs[0], shard.outputs[0]
    local_starts, counts, skipped = [], [], []
    for axis, step in enumerate(steps):
        first = starts[axis] + result.start[axis] * step - held.start[axis]
        taken = first + step * np.arange(result.shape[axis])
        (inside,) = np.nonzero((taken >= 0) & (taken < held.shape[axis]))
        skipped.append(int(inside[0]) if inside.size else 0)
        local_starts.append(first + step * skipped[-1])
        counts.append(inside.size)
    part = slice_(x, starts=tuple(local_starts), sizes=tuple(counts), steps=steps)
    if part.shape == result.shape:
        return part
    return embed(part, shape=result.shape, starts=tuple(skipped), steps=(1,) * x.ndim)


@slice_.cases
def slice_cases(n: Extent) -> Cases:
    x = uniform(7, n(5))
    yield Case("rows", x, starts=(1, 0), sizes=(4, n(5)), steps=(1, 1))
    yield Case("stepped", x, starts=(0, 1), sizes=(3, n(5) // 2), steps=(3, 2))
    yield Case("backward", x, starts=(6, 0), sizes=(4, n(5)), steps=(-2, 1))
    yield Case("empty", x, starts=(2, 0), sizes=(0, n(5)), steps=(1, 1))
    yield Case("zero-step", x, starts=(0, 0), sizes=(2, 1), steps=(0, 1)).refused()


def narrow(x: Value, axis: int, start: int, size: int, step: int = 1) -> Value:
    """A slice along one axis."""
    starts, steps = replaced((0,) * x.ndim, axis, start), replaced((1,) * x.ndim, axis, step)
    return slice_(x, starts=starts, sizes=replaced(x.shape, axis, size), steps=steps)


@primitive(Kind.COPY, family=_FAMILY, axes="[*shape], *shape' -> *shape", dtypes=ALL)
def slice_update(x: Array, update: Array, *, starts: Steps, steps: Steps) -> Any:
    """x with `update` in place of the slice that has its shape."""
    result = x.copy()
    result[_as_index(starts, update.shape, steps)] = update
    return result


@slice_update.result_type
def slice_update_type(
    x: TensorType, update: TensorType, *, starts: Steps, steps: Steps
) -> TensorType:
    _check_inside(x.shape, starts, update.shape, steps)
    return TensorType(x.shape, common_dtype(x, update))


@slice_update.vjp("x")
def slice_update_x_gradient(dy: Value, update_shape: Shape, starts: Steps, steps: Steps) -> Value:
    return slice_update(dy, full(update_shape, 0, dy.dtype), starts=starts, steps=steps)


@slice_update.vjp("update")
def slice_update_update_gradient(
    dy: Value, update_shape: Shape, starts: Steps, steps: Steps
) -> Value:
    return slice_(dy, starts=starts, sizes=update_shape, steps=steps)


@slice_update.sharding
def slice_update_sharding(
    x: TensorType, update: TensorType, *, starts: Steps, steps: Steps
) -> list[Signature]:
    kept = _untouched_factors(x.shape, update.shape, steps)
    return splits([kept, kept], kept) + linear(P, P)


@slice_update.cases
def slice_update_cases(n: Extent) -> Cases:
    x = uniform(7, n(5))
    yield Case("rows", x, uniform(2, n(5)), starts=(3, 0), steps=(1, 1))
    yield Case("stepped", x, uniform(3, n(5) // 2), starts=(6, 1), steps=(-3, 2))
    yield Case("past-the-end", x, uniform(3, n(5)), starts=(5, 0), steps=(1, 1)).refused()


@composite(family=_FAMILY, axes="[*shape] -> *shape'", dtypes=ALL)
def embed(x: Value, *, shape: Shape, starts: Steps, steps: Steps, fill: Scalar = 0) -> Value:
    """A tensor of `fill` that holds x as a slice. With zeros, it is the adjoint of `slice`."""
    return slice_update(full(shape, fill, x.dtype), x, starts=starts, steps=steps)


@embed.vjp("x")
def embed_gradient(dy: Value, x_shape: Shape, starts: Steps, steps: Steps) -> Value:
    return slice_(dy, starts=starts, sizes=x_shape, steps=steps)


@embed.sharding
def embed_sharding(
    x: TensorType, *, shape: Shape, steps: Steps, fill: Scalar, **_: Any
) -> list[Signature]:
    kept = _untouched_factors(shape, x.shape, steps)
    return splits([kept], kept) + (linear(P) if fill == 0 else [])


@embed.on_shard
def embed_on_shard(shard: Shard, x: Value, *, shape: Shape, **attrs: Any) -> Value:
    return embed(x, shape=shard.outputs[0].shape, **attrs)


embed.judged(holds_its_fill)


@embed.cases
def embed_cases(n: Extent) -> Cases:
    x = uniform(3, n(5))
    yield Case("stepped", x, shape=(7, n(5)), starts=(1, 0), steps=(2, 1))
    yield Case("filled", x, shape=(5, n(5)), starts=(1, 0), steps=(1, 1), fill=1)


def padded(x: Value, pads: Pads, fill: Scalar = 0) -> Value:
    """x with (before, after) elements added along each axis."""
    if not any(before or after for before, after in pads):
        return x
    shape = tuple(size + sum(pad) for size, pad in zip(x.shape, pads, strict=True))
    starts = tuple(before for before, _ in pads)
    return embed(x, shape=shape, starts=starts, steps=(1,) * x.ndim, fill=fill)


@primitive(Kind.COPY, family=_FAMILY, axes="... _@axis -> ... _@axis", dtypes=ALL)
def concat(*parts: Array, axis: int) -> Any:
    """The parts joined along `axis`."""
    return np.concatenate(parts, axis)


concat.shards_by_axes(linear_in=["parts"])


@concat.result_type
def concat_type(*parts: TensorType, axis: int) -> TensorType:
    require(parts, "it needs at least one tensor")
    require(len({replaced(part.shape, axis) for part in parts}) == 1, "the other sizes differ")
    total = sum(part.shape[axis] for part in parts)
    return TensorType(replaced(parts[0].shape, axis, total), common_dtype(*parts))


@concat.vjp("parts")
def concat_gradient(dy: Value, parts_shape: list[Shape], axis: int) -> list[Value]:
    return parted(dy, [shape[axis] for shape in parts_shape], axis)


def parted(x: Value, sizes: Sequence[int], axis: int) -> list[Value]:
    starts = itertools.accumulate(sizes, initial=0)
    return [narrow(x, axis, start, size) for size, start in zip(sizes, starts, strict=False)]


@concat.cases
def concat_cases(n: Extent) -> Cases:
    yield Case("rows", uniform(n(2), n(5)), uniform(0, n(5)), uniform(n(3), n(5)), axis=0)
    yield Case("last-axis", uniform(n(5), n(2)), uniform(n(5), 1), axis=-1)
    many = (uniform(2, 1 + part % 2) for part in range(17))
    yield Case("many", *many, axis=1).only(float32)
    yield Case("other-sizes", uniform(2, 3), uniform(2, 4), axis=0).refused()


Term = tuple[Steps, Value]
"""A slice, and where it starts."""


class Slices(Postponed):
    """The sum of slices that are each embedded in zeros.

    Joining them takes one pass. Adding them would take a pass over the whole tensor for each,
    so a loop over its rows would be quadratic.
    """

    def __init__(self, dy: Value, type: TensorType, starts: Steps) -> None:
        super().__init__(type)
        self.terms: list[Term] = [(starts, dy)]
        self._elements = dy.size

    def __add__(self, other: Value | Postponed) -> Postponed:
        if isinstance(other, Postponed) and not isinstance(other, Slices):
            return other + self
        terms = other.terms if isinstance(other, Slices) else [self._whole(other)]
        self.terms += terms
        self._elements += sum(dy.size for _, dy in terms)
        if self._elements > 2 * self.type.size:  # they overlap, and would fill the memory
            self.terms, self._elements = [self._whole(self.total())], self.type.size
        return self

    def total(self) -> Value:
        return _embedded(self.terms, self.type.shape)

    def _whole(self, term: Value) -> Term:
        return (0,) * term.ndim, term


def _cut_axes(shape: Shape, part: Value) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != part.shape[axis]]


def _embedded(terms: Sequence[Term], shape: Shape) -> Value:
    """Each term lies in a band along the first axis that it cuts. Each band is formed first."""
    wholes, bands = [], defaultdict(list)
    for starts, dy in terms:
        if not (axes := _cut_axes(shape, dy)):
            wholes.append(dy)
        elif len(terms) == 1:
            return embed(dy, shape=shape, starts=starts, steps=(1,) * dy.ndim)
        else:
            axis = axes[0]
            bands[axis, starts[axis], dy.shape[axis]].append((replaced(starts, axis, 0), dy))
    layers: list[tuple[int, dict[int, Value]]] = []
    for (axis, start, size), inner in sorted(bands.items()):
        # Each goes into the first layer that has room for it.
        layer = next((x for at, x in layers if at == axis and _end(x, axis) <= start), None)
        if layer is None:
            layers.append((axis, layer := {}))
        layer[start] = _embedded(inner, replaced(shape, axis, size))
    joined = (_joined(layer, axis, shape) for axis, layer in layers)
    return functools.reduce(operator.add, itertools.chain(wholes, joined))


def _joined(layer: dict[int, Value], axis: int, shape: Shape) -> Value:
    parts: list[Value] = []
    end = 0
    for start, dy in layer.items():
        if parts and start > end:
            parts.append(full(replaced(shape, axis, start - end), 0, dy.dtype))
        parts.append(dy)
        end = start + dy.shape[axis]
    joined = concat(*parts, axis=axis) if len(parts) > 1 else parts[0]
    pads = [(0, 0)] * len(shape)
    pads[axis] = min(layer), shape[axis] - end
    return padded(joined, tuple(pads))


def _end(layer: dict[int, Value], axis: int) -> int:
    start = next(reversed(layer))
    return start + layer[start].shape[axis]
