"""How the tensors of several ranks make up the tensor that one rank has."""

import enum
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np

from refflow.core.dtypes import Array

Form = Literal["equal", "pieces", "elements", "sum", "mean", "extreme", "drift", "none"]
Order = Literal["", "interleaved", "permuted", "repeated", "incomplete", "same", "another"]
"""Of pieces. `same` is one piece on every rank, and `another` is from another turn of a loop."""


class Grade(enum.IntEnum):
    EXACT = 0
    """The ranks hold the tensor, whole or in pieces."""
    SHARE = 1
    """A reduction over the ranks would give it."""
    ODD = 2
    """It is there, but scaled or in another order."""
    LOST = 3


@dataclass(frozen=True)
class Relation:
    form: Form
    scale: float = 1.0
    """What the ranks have, joined, is this times the one-rank tensor. It is NaN if ranks vary."""
    axis: int | None = None
    order: Order = ""
    rows: Sequence[Array] = field(default=(), compare=False)
    """For each rank, the positions along the axis that it holds."""
    error: float = field(default=0.0, compare=False)

    @property
    def is_whole(self) -> bool:
        return self.form == "equal" and self.grade == Grade.EXACT

    @property
    def is_split(self) -> bool:
        return self.form in ("pieces", "elements")

    @property
    def grade(self) -> Grade:
        if self.form in ("none", "drift") or self.order in ("repeated", "incomplete", "same"):
            return Grade.LOST
        if self.scale != 1 or self.order in ("permuted", "another"):
            return Grade.ODD
        return Grade.EXACT if self.form in ("equal", "pieces", "elements") else Grade.SHARE


NONE = Relation("none")
_MASK = 5e3


def size_of(array: Array) -> float:
    """Masks such as -1e9 stand far above the values beside them, and are left out."""
    if (largest := _largest(array)) < _MASK:
        return largest
    sizes = np.abs(array[np.isfinite(array)])
    return _largest(sizes[sizes < _MASK]) or _largest(sizes)


def _largest(array: Array) -> float:
    return float(max(array.max(initial=0), -array.min(initial=0)))


def distance(got: Array, wanted: Array, floor: float = 0.0) -> float:
    """The largest difference, as a share of the tensor's size."""
    if got.size != wanted.size:
        return math.inf
    got = got.reshape(wanted.shape)
    if (size := _largest(wanted)) < _MASK:
        worst = _largest(got - wanted) / max(size, floor, 1e-300)
    else:
        differs = (got != wanted) & ~(np.isnan(got) & np.isnan(wanted))
        scale = np.maximum(np.abs(wanted[differs]), max(size_of(wanted), floor, 1e-300))
        worst = _largest((got[differs] - wanted[differs]) / scale)
    return math.inf if math.isnan(worst) else worst


def energy(array: Array) -> float:
    """The sum of the squares of its finite elements."""
    flat = array.ravel()
    with np.errstate(all="ignore"):
        total = float(flat @ flat)
        return total if math.isfinite(total) else float(np.square(flat[np.isfinite(flat)]).sum())


def _norm(array: Array) -> float:
    return math.sqrt(energy(array))


def _keys(slices: Array) -> Array:
    """A number for each slice along the first axis, by which its like is looked up."""
    direction = _direction(math.prod(slices.shape[1:]))
    keys: Array = (flat := slices.reshape(len(slices), -1)) @ direction
    return keys if np.isfinite(keys).all() else np.nan_to_num(flat, posinf=7, neginf=-7) @ direction


@lru_cache(16)
def _direction(length: int) -> Array:
    return np.random.default_rng(0).uniform(0.5, 1.5, length)


def _is_simple(scale: float, ranks: int) -> bool:
    """Any two numbers have a ratio, so between those only a count of ranks means anything."""
    counts = {ranks, ranks**2, math.sqrt(ranks), *(n for n in range(2, ranks) if ranks % n == 0)}
    return any(math.isclose(scale, n**side, rel_tol=1e-4) for n in counts for side in (1, -1))


def _has_fractions(array: Array) -> bool:
    return any((x != x.round()).any() for x in (array.flat[:64], array))


def _nearest(keys: Array, sought: Array) -> Array:
    """Places among sorted keys. Of keys that are alike, each is taken in turn."""
    right = np.searchsorted(keys, sought).clip(0, len(keys) - 1)
    left = (right - 1).clip(0)
    nearest = keys[np.where(abs(keys[left] - sought) < abs(keys[right] - sought), left, right)]
    first, last = np.searchsorted(keys, nearest), np.searchsorted(keys, nearest, "right")
    by_place = np.argsort(first, kind="stable")
    turn = np.empty(len(first), int)
    turn[by_place] = np.arange(len(first)) - np.searchsorted(first[by_place], first[by_place])
    places: Array = first + turn % np.maximum(last - first, 1)
    return places


class _Comparison:
    def __init__(self, parts: Sequence[Array], whole: Array, tolerance: float, floor: float):
        self.parts, self.whole, self.tolerance, self.floor = parts, whole, tolerance, floor
        self.ranks = len(parts)
        self.distinct: list[Array] = []
        for part in parts:
            if not any(distance(part, seen, floor) <= tolerance for seen in self.distinct):
                self.distinct.append(part)

    @cached_property
    def size(self) -> float:
        return max(self.floor, size_of(self.whole))

    def fit(self, relation: Relation, got: Array, wanted: Array, ranks: int) -> Iterator[Relation]:
        """The relation as it is, or else with the factor that makes it hold."""
        if (error := distance(got, wanted, self.floor)) <= self.tolerance:
            yield replace(relation, error=error)
        elif got.size == wanted.size and (scale := _norm(got) / (_norm(wanted) or math.inf)):
            is_evidence = np.count_nonzero(wanted) > 1 or _is_simple(scale, ranks)
            if is_evidence and (error := distance(got / scale, wanted)) <= self.tolerance:
                yield replace(relation, scale=scale, error=error)

    def relations(self, ranks: int) -> Iterator[Relation]:
        parts, whole = self.parts, self.whole
        numbers = np.concatenate([whole.ravel()[:2], *(part.ravel()[:2] for part in parts)])
        if len(set(numbers)) < 2 and all(
            (x == numbers[:1]).all() for x in (whole, *parts) if x.size
        ):
            yield Relation("equal")  # padding, say, which is as long as each run needs
        if all(part.size == whole.size for part in parts):
            if len(self.distinct) == 1:
                for relation in self.fit(Relation("equal"), parts[0], whole, ranks):
                    yield relation
                    if whole.size > len(parts):  # nothing better can hold
                        return
            elif parts[0].squeeze().shape == whole.squeeze().shape:
                stacked = np.stack([part.reshape(parts[0].shape) for part in parts])
                yield from self._reductions(stacked, ranks)
        if all(part.ndim == whole.ndim for part in parts):
            yield from self._pieces(parts, ranks)
        yield from self._elements(ranks)
        if self.ranks > 3 and all(part.shape == parts[0].shape for part in parts):
            yield from self._on_a_mesh(ranks)
        if len(self.distinct) > 1 and any(distance(x, whole) <= self.tolerance for x in parts):
            yield Relation("drift")

    def _reductions(self, stacked: Array, ranks: int) -> Iterator[Relation]:
        floor, self.floor = self.floor, max(self.floor, size_of(stacked) / 4)
        found = list(self.fit(Relation("sum"), stacked.sum(0), self.whole, ranks))
        self.floor = floor
        is_alone = sum(map(np.any, stacked)) == 1
        for relation in found:
            is_mean = math.isclose(relation.scale, self.ranks, rel_tol=10 * self.tolerance)
            yield replace(relation, form="mean", scale=1.0) if is_mean else relation
        if len(self.distinct) < self.ranks and not is_alone:
            yield from self.fit(Relation("sum"), np.sum(self.distinct, 0), self.whole, ranks)
        is_mask = self.whole.size > 1 and (self.whole == self.whole.round()).all()
        for extreme in () if is_mask else (stacked.max(0), stacked.min(0)):
            if distance(extreme, self.whole) <= self.tolerance:
                yield Relation("extreme")

    def _pieces(self, parts: Sequence[Array], ranks: int) -> Iterator[Relation]:
        whole = self.whole
        for axis in range(whole.ndim):
            rest = whole.shape[:axis] + whole.shape[axis + 1 :]
            if not whole.size or any(x.shape[:axis] + x.shape[axis + 1 :] != rest for x in parts):
                continue
            joined = np.concatenate(parts, axis)
            if not joined.size:
                continue
            ends = np.cumsum([part.shape[axis] for part in parts])[:-1]
            in_order = Relation(
                "pieces", axis=axis, rows=np.split(np.arange(whole.shape[axis]), ends)
            )
            if len(parts) > 1 and joined.shape == whole.shape:
                yield from self.fit(in_order, joined, whole, ranks)
                yield from self._scaled_apart(in_order, parts)
            even = _norm(joined) / (_norm(whole) or 1) * math.sqrt(whole.size / joined.size)
            # Indices, and a few numbers, are some multiple of others by chance.
            is_scalable = bool(np.count_nonzero(whole) > 1) and _has_fractions(joined)
            scales = dict.fromkeys([even or 1.0, ranks, 1 / ranks] * is_scalable)
            others = [x for x in scales if not math.isclose(x, 1, rel_tol=self.tolerance)]
            for scale, rows in self._rows(
                joined, axis, [1.0, *others * (joined.size > len(parts))]
            ):
                yield self._arranged(Relation("pieces", scale, axis, rows=np.split(rows, ends)))

    def _scaled_apart(self, relation: Relation, parts: Sequence[Array]) -> Iterator[Relation]:
        """As the gradients of means over uneven pieces are."""
        for part, rows in zip(parts, relation.rows, strict=True):
            wanted = self.whole.take(rows, relation.axis)
            scale = _norm(part) / (_norm(wanted) or 1) or 1
            if part.size < 3 or distance(part / scale, wanted) > self.tolerance:
                return
        yield replace(relation, scale=math.nan)

    def _rows(self, joined: Array, axis: int, scales: list[float]) -> Iterator[tuple[float, Array]]:
        """Each scale at which all slices lie in the whole, and where they lie."""
        own, known = (np.moveaxis(x, axis, 0) for x in (joined, self.whole))
        if len(known) < 2:
            return
        keys, sought = _keys(known), _keys(own)
        order = np.argsort(keys, kind="stable")

        def fits(rows: Array, scale: float) -> bool:
            tried = (slice(1), slice(None))  # most that do not fit fail in the first slice
            errors = (distance(own[x] / scale, known[rows[x]], self.size) for x in tried)
            return all(x <= self.tolerance for x in errors)

        for scale in scales:
            rows = order[_nearest(keys[order], sought / scale)]
            if not fits(rows, scale):
                continue
            # Two rows that differ by less than rounding may have taken each other's place.
            copies, rest = divmod(len(own), len(known))
            if not rest and len(np.unique(rows)) < len(known):
                paired = np.empty_like(rows)
                paired[np.argsort(sought, kind="stable")] = order.repeat(copies)
                rows = paired if fits(paired, scale) else rows
            yield scale, rows

    def _arranged(self, relation: Relation) -> Relation:
        assert relation.axis is not None
        length = self.whole.shape[relation.axis]
        counts = np.bincount(np.concatenate(relation.rows), minlength=length)
        held = list({rows.tobytes(): rows for rows in relation.rows}.values())
        order: Order
        if counts.min() != counts.max():
            is_same = len(self.distinct) == 1 < self.ranks and len(held[0]) < length
            order = "same" if is_same else "repeated" if counts.max() > 1 else "incomplete"
        elif len(held[0]) == length:
            order = "permuted"
        else:
            is_in_order = np.array_equal(np.concatenate(held), np.arange(length))
            order = "" if is_in_order else "interleaved"
        return replace(relation, order=order)

    def _elements(self, ranks: int) -> Iterator[Relation]:
        """Blocks, flat shards and shuffles hold the same numbers. Padding adds only zeros."""
        count = np.count_nonzero(self.whole)
        is_whole = all(part.size == self.whole.size for part in self.parts)
        for parts in [self.parts, self.distinct][: 1 + (len(self.distinct) < self.ranks)]:
            if 1 < count == sum(map(np.count_nonzero, parts)) and (len(parts) > 1 or is_whole):
                got = np.sort(np.concatenate([part[part != 0] for part in parts]))
                relation = Relation("elements", order="permuted" if is_whole else "")
                yield from self.fit(relation, got, np.sort(self.whole[self.whole != 0]), ranks)

    def _on_a_mesh(self, ranks: int) -> Iterator[Relation]:
        """Summands along one axis of a mesh, and pieces along the other."""
        stacked = np.stack(self.parts)
        for size in range(2, self.ranks):
            if self.ranks % size == 0 and stacked[0].size * size == self.whole.size:
                for axis, mesh in enumerate([(-1, size), (size, -1)]):
                    sums = list(stacked.reshape(*mesh, *stacked.shape[1:]).sum(axis))
                    found = self._pieces(sums, ranks) if sums[0].ndim == self.whole.ndim else ()
                    yield from (Relation("sum", x.scale) for x in found if x.grade < Grade.LOST)


def _unpadded(parts: Sequence[Array], whole: Array) -> tuple[Sequence[Array], Array]:
    """Each run may fill a tensor up with zeros, to a length of its own."""
    shape = parts[0].shape
    if len(shape) != whole.ndim or any(x.shape != shape for x in parts):
        return parts, whole
    is_flat = whole.ndim == 1 and 2 * shape[0] > whole.size > 1 < shape[0]
    if is_flat or (shape != whole.shape and all(map(int.__ge__, shape, whole.shape))):
        both = tuple(map(slice, map(min, shape, whole.shape)))
        if all(np.count_nonzero(x) == np.count_nonzero(x[both]) for x in (whole, *parts)):
            return [x[both] for x in parts], whole[both]
    return parts, whole


@np.errstate(all="ignore")
def relate(
    parts: Sequence[Array], whole: Array, ranks: int, tolerance: float, floor: float = 0.0
) -> Relation:
    """The best that holds. Differences below `tolerance` times `floor` count for nothing."""
    parts, whole = _unpadded(parts, whole)
    best = NONE
    for relation in _Comparison(parts, whole, tolerance, floor).relations(ranks):
        if relation.grade <= Grade.SHARE:
            return relation
        if relation.grade < best.grade or best is NONE:
            best = relation
    return best
