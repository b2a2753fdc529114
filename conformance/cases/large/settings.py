"""Gives a case other settings: its attributes, and the operands that are numbers."""

import itertools
import math
import random
import typing
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, Literal

from conformance.cases.large.calls import changed, draws, roles_of, with_draws
from conformance.cases.large.sizes import Base, bases_of
from conformance.cases.variants.settings import has_like_data
from refflow.core.axes import BROADCAST, Axis
from refflow.core.cases import Case, Draw
from refflow.core.op import Op
from refflow.core.traits import Parameters
from refflow.core.value import Shape

_SMALL = (0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5, 7, 8)
_LARGE = (11, 16, 17, 32, 33, 64, 65, 129, 257, 1025, 2049)
_MOST_PADDING = 16
_VAST = (300, 40_000, 70_001, 2**24 + 1, 3 * 2**29, 3 * 2**30)
_FACTORS = (1 / 1024, 1 / 16, 1 / 3, 3 / 2, 3, 10)
_SHORTCUTS = (-3, -2, -1, -0.5, 0.001, 1 / 3, 0.5, 1, 1.5, 2, 3, 4, 7, 10, 1000, 100_003)
"""Numbers for which a kernel of two operands may have a way of its own, and some that it rounds."""


def leaves(value: Any) -> list[Any]:
    return [x for item in value for x in leaves(item)] if isinstance(value, tuple) else [value]


class Settings:
    """What can be set in a case, and the kinds of value that each takes."""

    def __init__(self, base: Base) -> None:
        self.base, op = base, base.op
        numbers = {op.input_name(at): x for at, x in enumerate(base.case.operands)}
        tied = {slot[0] for size in base.sizes.values() for slot in size.slots}
        tied.update(base.case.tied)
        self.declared: dict[str, Any] = {
            name: x
            for name, x in (base.case.attrs | numbers).items()
            if not isinstance(x, Draw) and name not in tied and name not in op.dtype_attrs
        }
        alike = [x.case.attrs for x in bases_of(op) if has_like_data(base.case, x.case)]
        annotations = Parameters.of(op.formula).annotations
        self._offered = {
            name: [value, *(attrs[name] for attrs in alike if name in attrs)]
            + [x for part in annotations.get(name, ()) for x in _literals(part)]
            for name, value in self.declared.items()
        }
        self.names = [name for name in self.declared if self._can_change(name)]

    def _can_change(self, name: str) -> bool:
        words = {x for x in self._offered[name] if isinstance(x, str)}
        if words == set(self._offered[name]):
            return len(words) > 1 and all(word.replace("-", "_").isidentifier() for word in words)
        return any(x not in (None, ()) for x in self._offered[name]) or self.is_axis(name)

    def is_axis(self, name: str) -> bool:
        roles = self.base.roles
        return name in ("axis", "axes", "perm") or bool(roles and name in roles.placers)

    def is_extent(self, name: str) -> bool:
        return name in _extents(self.base.op)

    def label(self, name: str, value: Any, ndim: int) -> str:
        """Values that may select different paths have different labels."""
        if isinstance(value, str | bool) or value is None:
            return str(value)
        numbers = leaves(value)
        if self.is_axis(name):
            ends = {x % max(ndim, 1) for x in numbers}
            return f"{0 in ends}{ndim - 1 in ends}{min(len(numbers), 2)}"
        plain = leaves(self.base.op.defaults.get(name, self.declared[name]))
        kind = "plain" if set(numbers) <= set(plain) else "uneven" * (len(set(numbers)) > 1)
        return kind or ("large" if abs(numbers[0]) > 2 else "negative" * (numbers[0] < 0))

    def extremes(self) -> list[tuple[str, int]]:
        """Whole numbers that float32 or 32 bits do not hold, for each setting that takes one."""
        counts = [k for k in self.names if type(self.declared[k]) is int and not self.is_axis(k)]
        numbers = (*_VAST[-3:], *[3 * 2**40, 3 * 2**60] * bool(self.base.op.law))
        return [(k, x) for k in counts if not self.is_extent(k) for x in numbers]

    def drawn(self, name: str, shape: Shape, chance: random.Random, large: float) -> Any:
        """A value that the op may well take, with a first operand of that shape.

        `large` is the chance of a number that is as large as an axis.
        """
        value = chance.choice(self._offered[name])
        if self.is_axis(name) and shape:
            is_pair = all(isinstance(x, tuple) and len(x) == 2 for x in self._offered[name])
            return _axes(name, value, is_pair, len(shape), chance)
        if isinstance(value, bool):
            return chance.random() < 0.5
        if isinstance(value, str) or value is None or chance.random() < 0.15:
            return value
        if name in self.base.op.input_names and len(self.base.case.operands) == 2:
            whole = [x for x in _SHORTCUTS if isinstance(x, int) and 0 < x < 100]
            return chance.choice(_SHORTCUTS if self.base.dtype.is_floating_point else whole)
        is_signed = any(
            isinstance(x, int | float) and x < 0 for x in leaves(tuple(self._offered[name]))
        )
        is_extent = self.is_extent(name)
        may_be_vast = isinstance(value, int) and not is_extent
        return _Numbers(
            chance, max(large, 0.7 * is_extent), is_extent, is_signed, may_be_vast
        ).like(value, shape)


def _literals(annotation: Any) -> tuple[Any, ...]:
    return typing.get_args(annotation) if typing.get_origin(annotation) is Literal else ()


@cache
def settings_of(base: Base) -> Settings:
    return Settings(base)


@cache
def _extents(op: Op[Any]) -> set[str]:
    """The attributes that give sizes of the first result."""

    def shown(base: Base) -> set[str]:
        shape = base.measure.results[0].shape
        own = {name: leaves(x) for name, x in base.case.attrs.items()}
        return {k for k, x in own.items() if x and all(type(n) is int and n in shape for n in x)}

    return set.intersection(*map(shown, bases_of(op)))


def _axes(name: str, like: Any, is_pair: bool, ndim: int, chance: random.Random) -> Any:
    if name == "perm":
        return tuple(chance.sample(range(ndim), ndim))
    if isinstance(like, int):
        return chance.randrange(ndim) - ndim * (chance.random() < 0.25)
    count = len(like) if like and (is_pair or chance.random() < 0.5) else chance.randint(1, ndim)
    return tuple(sorted(chance.sample(range(ndim), min(count, ndim))))


class _Numbers(typing.NamedTuple):
    chance: random.Random
    large: float
    is_extent: bool
    is_signed: bool
    may_be_vast: bool

    def like(self, value: Any, shape: Shape) -> Any:
        """The entries of a tuple go with the last axes, and are most often equal."""
        if not isinstance(value, tuple):
            return self._number(value, self.chance.choice(shape or (64,)))
        if value and isinstance(value[0], tuple):  # pads, of which only small ones are usual
            shape = tuple(min(size, _MOST_PADDING) for size in shape)
        if value and not self.is_extent and self.chance.random() < 0.5:
            size = min(shape[-len(value) :], default=1)
            return filled(value, self._number(leaves(value)[0], size))
        sizes = itertools.chain(reversed(shape), itertools.repeat(shape[-1] if shape else 1))
        return tuple(self.like(x, (n,)) for x, n in zip(value[::-1], sizes, strict=False))[::-1]

    def _number(self, like: Any, size: int) -> Any:
        choose = self.chance.choice
        if isinstance(like, float):
            if not math.isfinite(like) or not like:
                return like or choose((0.0, 0.01, 0.3))
            # A rate or a decay stays below one, and comes closer to it.
            scaled = float(f"{like * choose(_FACTORS):.3g}")
            return round(1 - (1 - like) / 10, 12) if 0 < like < 1 <= scaled else scaled
        if not isinstance(like, int) or isinstance(like, bool):
            return like
        if self.chance.random() < self.large:
            most = size * (1 + self.is_extent)
            near = (size - 1, size, size // 2, size // 3 + 1, most, most, 3 * most // 4 + 1)
            fixed = [n for n in _LARGE if n <= most] + [16 * size] * 3 * self.is_extent
            number = choose(fixed if fixed and self.chance.random() < 0.3 else near)
        else:
            number = choose(_VAST if self.may_be_vast and self.chance.random() < 0.15 else _SMALL)
        return -number if self.is_signed and self.chance.random() < 0.4 else number


def filled(like: Any, number: Any) -> Any:
    return tuple(filled(x, number) for x in like) if isinstance(like, tuple) else number


def with_settings(base: Base, case: Case, settings: Mapping[str, Any]) -> Case:
    """Where a setting moves an axis, as `channels_last` does, each role keeps its size."""
    op = base.op
    operands = (settings.get(op.input_name(at), x) for at, x in enumerate(case.operands))
    other = changed(case, operands, {k: x for k, x in settings.items() if k in op.attr_names})
    news = (x for name, x in other.attrs.items() if x != case.attrs.get(name))
    if all(isinstance(x, float) for x in news):
        return other
    old, new = roles_of(op, case, base.dtype), roles_of(op, other, base.dtype)
    if not (old and new):
        return other
    moved = {at: _moved(x, old.inputs[at], new.inputs[at]) for at, x in draws(other).items()}
    return with_draws(other, moved)


def _moved(draw: Draw, old: Sequence[Axis], new: Sequence[Axis]) -> Draw:
    def order(roles: Sequence[Axis]) -> list[tuple[str, int]]:
        return sorted((BROADCAST if x.name == "1" else x.name, at) for at, x in enumerate(roles))

    sources, targets = order(old), order(new)
    if [name for name, _ in sources] != [name for name, _ in targets]:
        return draw
    perm = [at for _, (_, at) in sorted(zip((at for _, at in targets), sources, strict=True))]
    values = None if draw.values is None else draw.values.transpose(perm)
    return replace(draw, shape=tuple(draw.shape[at] for at in perm), values=values)
