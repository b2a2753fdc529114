"""The error of a call that moves, orders, adds or multiplies the elements of its operands."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from refflow.core import dtypes
from refflow.core.dtypes import Array, DType
from refflow.core.op import Kind, Op
from refflow.core.traits import Role
from refflow.engines.bounds.bounded import (
    Bounded,
    Errors,
    Step,
    by_kind,
    combined,
    distance,
    neighbours,
)
from refflow.engines.bounds.elementwise import OfEach, rounded
from refflow.ops.index.indexing import gather, gather_along
from refflow.ops.linalg.matrix_products import matmul
from refflow.ops.reductions import reduce_sum
from refflow.ops.shape.slicing import concat, slice_update

_LONG = 32
"""Roundings. Fewer do not outgrow the typical error even if they all lean one way."""
_SAMPLE = 4096
_RARELY_PASSED = 3
"""So many typical errors are over seven standard deviations."""

_TERMS: dict[Op[Any], Callable[[Step], float]] = {
    matmul: lambda step: step.operands[0].shape[-1],
    reduce_sum: lambda step: step.operands[0].value.size / max(step.exact.size, 1),
}
"""How many terms each sum has, where the shapes say so."""

_BY_POSITION = (gather, gather_along, concat, slice_update)
"""Copies that do not look at the values."""


class Rearrangement:
    """The call's own formula carries the errors of its operands."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.is_index = [step.op.role(at) is Role.INDEX for at in range(len(step.operands))]
        self.data = [x for x, i in zip(step.operands, self.is_index, strict=True) if not i]
        self.kinds = by_kind(x.errors for x in self.data)
        self.is_product = step.op.kind is Kind.SUM and len(self.data) > 1
        self.factor_bits = step.accuracy.kept_bits(step.dtype) if self.is_product else None
        """How many bits of its factors it keeps, if not all."""

    def on(self, parts: Iterable[Array]) -> Array:
        """The formula applied to something for each operand, with the indices left as they are."""
        parts = iter(parts)
        pairs = zip(self.step.operands, self.is_index, strict=True)
        return self.step.formula([x.value if i else np.asarray(next(parts)) for x, i in pairs])

    def errors(self, with_typical: bool = False, is_exact: bool = False) -> Errors:
        """A sum that `is_exact` has no roundings of its own, but for that of its result."""
        if self.step.op.kind in (Kind.VIEW, Kind.COPY):
            own: Errors = [self._moved(errors) for errors in self.kinds]
        else:
            own = self._accumulated(with_typical, is_exact)
        return combined(np.add, own, self._through_indices())

    def of_terms_in(self, dtype: DType) -> Errors:
        """What a sum loses if its computed terms are stored so. Those roundings mostly cancel."""
        if not self.kinds:
            return []
        typical = self._norm * dtype.roundoff
        return [_RARELY_PASSED * typical, typical]

    def _or_zeros(self, errors: OfEach) -> list[Array]:
        pairs = zip(self.data, errors, strict=True)
        return [np.zeros(x.shape) if error is None else error for x, error in pairs]

    def _moved(self, errors: OfEach) -> Array:
        arrays = self._or_zeros(errors)
        if self.step.op.kind is Kind.VIEW or self.step.op in _BY_POSITION:
            return self.on(arrays)
        # Whether it selects the largest or the smallest, take the worst.
        return np.asarray(np.maximum(self.on(arrays), -self.on(-error for error in arrays)))

    @cached_property
    def magnitude(self) -> Array:
        return self.on(x.size for x in self.data)

    @cached_property
    def terms(self) -> Any:
        if known := _TERMS.get(self.step.op):
            return known(self.step)
        return self.on(np.ones(x.shape) for x in self.data)

    @cached_property
    def _roundings(self) -> Array:
        """How many roundings a term can pass through: n terms take n - 1 additions."""
        if self.step.op.kind is Kind.SUM:
            count = self.terms + (len(self.data) - 1)
        else:  # a product's count of factors is read from the power that it raises a constant to
            power = self.on(np.full(x.shape, 1 + 2.0**-30) for x in self.data)
            count = np.rint(np.log(power) * 2.0**30)
        return np.asarray(np.maximum(count - 1, 0))

    @cached_property
    def _norm(self) -> Array:
        """That of the terms, which is how far a random walk over them gets."""
        return np.sqrt(self.on(np.square(x.size) for x in self.data))

    def _accumulated(self, with_typical: bool, is_exact: bool) -> Errors:
        dtype, accuracy = self.step.dtype, self.step.accuracy
        errors: Errors = [self._carried(errors) for errors in self.kinds]
        if not dtype.is_floating_point:
            return errors[:1]
        if not is_exact:
            errors = combined(np.add, errors, self._own(with_typical))
        if dtype.is_half:
            return rounded(self.step.exact, errors, dtype, 1 if accuracy.truncates_all else 0.5)
        return errors

    def _own(self, with_typical: bool) -> Errors:
        accuracy, steps = self.step.accuracy, self._roundings
        accumulator = accuracy.accumulator(self.step.dtype)
        if self.step.op.kind is Kind.SUM:
            self.step.additions = float(steps.max(initial=0)) + 1
        truncates = accuracy.truncates_all or (
            accuracy.truncates_products and self.is_product and accumulator is dtypes.float32
        )
        per_term = steps * accumulator.roundoff * (1 + truncates)
        if self.factor_bits:  # each of two factors may be cut by a whole last place
            per_term = per_term + 4 * 2.0**-self.factor_bits
        errors = [self.magnitude * per_term]
        if with_typical and self.step.op.kind is Kind.SUM:  # factors near one all round alike
            errors.append(np.fmin(errors[0], self._typical(accumulator.roundoff, truncates)))
        # Every step may flush a subnormal.
        floor = (self.magnitude > 0) * (steps * float(accumulator.limits.smallest_normal))
        return [error + floor for error in errors]

    def _typical(self, roundoff: float, truncates: bool) -> Array:
        steps, total = self._roundings, abs(self.step.exact)
        # Each step rounds a partial result, which is the total's share and a random walk.
        error: Array = (total * np.sqrt(steps) + self.magnitude) * roundoff
        if (
            steps.max(initial=0) >= _LONG
            and ((2 * total > self.magnitude) & (steps >= _LONG)).any()
        ):
            error = error + self._leaning(roundoff * total)
        if truncates:  # the errors then add up as the partial results do
            error = error + (total + self._norm) * (steps * roundoff / 2)
        if self.factor_bits:  # a cut is half a last place on average, and may lean one way
            cuts = np.hypot(2 * total, self._norm * math.sqrt(2 / 3))
            error = error + cuts * 2.0**-self.factor_bits
        return error

    def _leaning(self, rounding: Array) -> Array:
        """What does not cancel in a long sum of one sign, in which each step rounds by so much.

        Terms that differ by less than that all round alike, and smaller ones are lost whole.
        """
        mean = self.step.exact / self.terms
        variance = np.square(self._norm) / self.terms - mean * mean * (1 + 2.0**-48)
        share = np.fmin(rounding / (4 * np.sqrt(np.maximum(variance, 0))), 0.5)
        alike = np.asarray(rounding * self.terms * share)
        if self.is_product:
            return alike
        (x,) = self.data
        if not self.step.dtype.is_half and _mostly_repeat(x.value):
            return np.asarray(rounding * self.terms / 2)
        is_small = x.size < np.max(rounding, initial=0, where=np.isfinite(rounding))
        return alike + abs(self.on([x.value * is_small])) if is_small.any() else alike

    def _carried(self, errors: OfEach) -> Array:
        pairs = list(zip(self.data, errors, strict=True))
        if self.step.op.kind is Kind.SUM and sum(error is not None for error in errors) == 1:
            return self.on(x.size if error is None else error for x, error in pairs)
        # The difference would lose errors as small as float64's, so they are magnified.
        lens = 2.0**20 if self.step.dtype is dtypes.float64 else 1.0
        larger = self.on(x.size if error is None else error * lens + x.size for x, error in pairs)
        return np.asarray(abs(larger - self.magnitude) / lens)

    def _through_indices(self) -> Errors:
        """How far the result moves if an index that is in doubt goes either way."""
        furthest: Errors = []
        for position, x in enumerate(self.step.operands):
            if self.is_index[position] and x.errors:
                for moved in _other_indices(x):
                    found = distance(self.step.with_operand(position, moved), self.step.exact)
                    furthest = combined(np.maximum, furthest, [np.fmax(found, 0)])
        return furthest


def _mostly_repeat(terms: Array) -> bool:
    """Equal terms round alike, however far a few others lie from them, as under label smoothing."""
    first = terms.flat[:_SAMPLE]
    first = first[first != 0]
    return bool(0 < _LONG * np.unique(first).size <= first.size)


def through_order(step: Step) -> Errors:
    """How far positions move when the elements of an operand move, each within its error."""
    furthest: Errors = []
    for position, x in enumerate(step.operands):
        for moved in _trials(x) if x.errors else ():
            found = step.with_operand(position, moved)
            if found.shape == step.exact.shape and (found != step.exact).any():
                furthest = combined(np.maximum, furthest, [distance(found, step.exact)])
    return furthest


def _trials(x: Bounded) -> Iterator[Array]:
    """Two places differ in some bit, so a trial for each bit and direction parts every pair."""
    if x.value.dtype.kind != "f":
        yield from _other_indices(x)
        return
    places = np.arange(x.value.size).reshape(x.shape)
    for bit in range(x.value.size.bit_length()):
        yield from neighbours(x.value, np.where(places >> bit & 1, x.error, -x.error))


def _other_indices(x: Bounded) -> Iterator[Array]:
    for moved in neighbours(x.value, x.error):
        yield np.asarray(np.clip(moved, x.value.min(), x.value.max()))
