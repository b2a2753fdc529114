"""What a kernel library may branch on in a call. Each feature has a level, or does not apply."""

import math
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from conformance.cases.large.point import Point
from conformance.cases.large.settings import leaves, settings_of
from refflow.core.cases import Draw
from refflow.core.dtypes import float32
from refflow.core.value import Shape

_LIMITS = (31, 64, 256, 1024, 4096, 2**14, 2**16, 2**18)
"""Past each, a loop may take another tile, another pass, or a wider index."""
_CIRCUMSTANCES = ("view", "use", "after", "mesh", "indexing")


class Feature(NamedTuple):
    group: str
    subject: str
    """Features of one subject exclude each other in a trigger."""
    aspect: Hashable = None


Features = dict[Feature, Hashable]
_Found = Iterator[tuple[Feature, Hashable]]


def features_of(point: Point) -> Features:
    shapes = [x.shape for x in point.case.operands if isinstance(x, Draw)]
    found = [*_settings(point, shapes), *_forms(point, shapes), *_circumstances(point)]
    for subject, length in _lengths(point, shapes):
        found += _size_features(subject, length)
    return dict(found)


def _settings(point: Point, shapes: list[Shape]) -> _Found:
    own, ndim = settings_of(point.base), len(shapes[0]) if shapes else 0
    is_usual = point.dtype.is_half or point.dtype is float32
    yield Feature("dtype", "dtype", is_usual), point.dtype
    if is_usual:
        yield Feature("dtype", "dtype", "half"), point.dtype.is_half
    for name, value in (point.case.attrs | own.declared).items():
        if name in own.declared:
            label = own.label(name, point.changes.get(name, value), ndim)
        else:  # it grows with a size, as a number of groups does
            label = str(value in (1, None) or (name in point.base.op.dtype_attrs and value))
        yield Feature("setting", name), label
    if sides := [point.sizes[k] for k, size in point.base.sizes.items() if size.is_window]:
        yield Feature("setting", "window"), ((max(sides) - 1).bit_length(), len(set(sides)) > 1)
    yield Feature("setting", "operands"), len(shapes) if len(shapes) < 8 else -_band(len(shapes))
    # A library's fastest paths need all settings to be the usual ones.
    if own.declared.keys().isdisjoint(point.changes):
        yield Feature("form", "case", "unchanged"), point.base.case.name


def _forms(point: Point, shapes: list[Shape]) -> _Found:
    yield Feature("form", "case"), point.base.case.name
    yield Feature("form", "ranks"), tuple(map(len, shapes[:2]))
    if len(shapes) > 1:
        ones = tuple(tuple(size == 1 for size in shape) for shape in shapes[:2])
        yield Feature("form", "ranks", "ones"), ones


def _circumstances(point: Point) -> _Found:
    changes = point.changes
    yield Feature("data", "data"), changes.get("data", ("",))[0]
    for name in filter(changes.__contains__, _CIRCUMSTANCES):
        level = leaves(changes[name])
        yield Feature("circumstance", name), tuple(level[1:]) if name == "mesh" else level[0]
    if changes.get("gradients") != ():
        yield Feature("backward", "backward"), True


def _lengths(point: Point, shapes: list[Shape]) -> Iterator[tuple[str, int]]:
    """By their places in the tensors, since each declared case names its sizes in its own way."""
    assert point.measure
    tensors = dict(zip(("first", "second"), shapes, strict=False))
    for name, shape in (tensors | {"result": point.measure.results[0].shape}).items():
        yield f"{name} size", math.prod(shape)
        if shape:
            yield f"{name} last", shape[-1]
        if len(shape) > 1:
            yield f"{name} outer", shape[0]
        if len(shape) > 2 and name != "result":
            yield from ((f"{name} {at}", shape[at]) for at in (1, -2))
            yield f"{name} rows", math.prod(shape[:-1])
    own = settings_of(point.base)
    for name, value in point.case.attrs.items():
        numbers: list[Any] = [x for x in leaves(value) if type(x) is int]
        if numbers and own.is_axis(name) and name != "perm" and shapes and (shape := shapes[0]):
            axes = [at % len(shape) for at in numbers]
            yield f"along {name}", math.prod(shape[at] for at in axes)
            yield f"after {name}", math.prod(shape[max(axes) + 1 :])
        elif numbers and not own.is_axis(name):
            yield name, math.prod(filter(None, numbers))


def _band(length: int) -> int:
    return (length - 1).bit_length()


def _size_features(subject: str, length: int) -> _Found:
    if length == 1:
        yield Feature("size", subject, "one"), True
    if length <= _LIMITS[0]:
        return
    alignment = "odd" if length % 2 else "even" if length % 8 else "aligned"
    yield Feature("size", subject, "alignment"), alignment
    yield Feature("size", subject, "band"), (_band(length), alignment)
    for limit in _LIMITS:
        if length > limit:
            yield Feature("size", subject, limit), True
