"""Notes where a case's data meets what right backends treat differently."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from refflow.core import dtypes
from refflow.core.dtypes import Array, DType
from refflow.core.errors import RefflowError
from refflow.core.op import Attrs, Composite, Kind, Primitive, as_tuple
from refflow.core.traits import Role
from refflow.core.value import TensorType, Value
from refflow.engines.bounds import Bounded, BoundsEngine, bounded_of
from refflow.ops.elementwise.arithmetic import divide
from refflow.ops.elementwise.elementary import log, log2, log10
from refflow.ops.elementwise.powers import unchecked_power
from refflow.ops.elementwise.rounding import floor

_POLES = {divide: 1, log: 0, log2: 0, log10: 0, unchecked_power: 0}
"""The operand that must stay clear of zero."""


class UselessCase(RefflowError):
    """A case that would check nothing, or that could accuse a right backend."""


@dataclass(eq=False)
class Watcher(BoundsEngine):
    refuses_extremes: bool = False
    """Whether a step may not go on from a number that has overflowed or underflowed."""
    is_shuffled: bool = False
    """Whether the data is in random order, so that large factors do not come in a run."""
    has_met_a_tie: bool = field(default=False, init=False)
    has_broadcast_a_tie: bool = field(default=False, init=False)
    has_underflowed: bool = field(default=False, init=False)
    has_lost_a_number: bool = field(default=False, init=False)
    """Whether a number in a formula, such as a count, is too large for float16."""
    kinks: dict[str, Array] = field(default_factory=dict, init=False)
    """Where each gradient has been found to jump."""
    _overflowed: list[Array] = field(default_factory=list, init=False)
    _is_wide: bool = field(default=False, init=False)

    def plain(self, **changes: Any) -> BoundsEngine:
        """An engine with the same settings, which notes nothing."""
        settings = {own.name: getattr(self, own.name) for own in fields(BoundsEngine) if own.init}
        return BoundsEngine(**settings | changes)

    def run(
        self, op: Primitive, inputs: Sequence[Value], attrs: Attrs, result: TensorType
    ) -> Bounded:
        self.has_met_a_tie = self.has_met_a_tie or _meets_a_tie(op, inputs, result)
        if self.has_met_a_tie and len({x.size for x in inputs if not x.is_literal}) > 1:
            self.has_broadcast_a_tie |= _meets_a_tie(op, inputs, result)
        self.has_lost_a_number |= any(
            x.is_literal and x.dtype.is_half and overflows(x) for x in inputs
        )
        found = super().run(op, inputs, attrs, result)
        if op.kind is Kind.PRODUCT and result.dtype.is_floating_point:
            least = float(result.dtype.accumulator.limits.smallest_normal)
            self.has_underflowed |= bool(((found.value != 0) & (found.size < least)).any())
        if self.refuses_extremes and result.dtype.is_floating_point:
            self._refuse_extremes(op, inputs, attrs, Value(found, result))
        return found

    def admit(self, y: Value, other_way: Callable[[], Value]) -> None:
        if y.dtype.is_floating_point or not self.refuses_extremes:
            super().admit(y, other_way)
        elif y.layout is None and (values_of(y) != values_of(other_way())).any():
            raise UselessCase("right backends choose other elements")

    def decompose(self, op: Composite[Any], inputs: Sequence[Value], attrs: Attrs) -> Any:
        was_wide, self._is_wide = self._is_wide, self._is_wide or op.widens
        try:
            result = super().decompose(op, inputs, attrs)
        finally:
            self._is_wide = was_wide
        if self.refuses_extremes and op.widens and not was_wide:
            local = (y for y in as_tuple(result) if y.layout is None)
            self._overflowed += [values_of(y) for y in local if y.dtype.is_half and overflows(y)]
        return result

    def _refuse_extremes(
        self, op: Primitive, inputs: Sequence[Value], attrs: Attrs, y: Value
    ) -> None:
        """An overflow in the last step is fair: the result must then be infinite."""
        reads_one = any(values_of(x) is known for known in self._overflowed for x in inputs)
        if op.kind in (Kind.VIEW, Kind.COPY):
            self._overflowed += [values_of(y)] * reads_one
            return
        if reads_one or self._may_overflow_midway(op, inputs, attrs, y):
            raise UselessCase(f"an intermediate result may overflow before {op.name} ends")
        has_pole = op in _POLES and (op is not unchecked_power or (values_of(inputs[1]) < 0).any())
        if has_pole and _may_be_zero(inputs[_POLES[op]]):
            raise UselessCase(f"rounding or underflow may turn an operand of {op.name} into zero")
        if op is unchecked_power and _may_lose_its_parity(*inputs):
            raise UselessCase("the dtype cannot hold the exponent of a negative number")
        most = float((y.dtype.accumulator if self._is_wide else y.dtype).limits.max)
        if not _peak(values_of(y)) <= most and _is_overflow(op, inputs, y, most):
            self._overflowed.append(values_of(y))

    def _may_overflow_midway(
        self, op: Primitive, inputs: Sequence[Value], attrs: Attrs, y: Value
    ) -> bool:
        most = float(y.dtype.accumulator.limits.max)
        if op.kind is Kind.PRODUCT and self.is_shuffled:
            return _is_overflow(op, inputs, y, most)
        if op.kind is Kind.PRODUCT:
            return _may_leave_the_range(op, bounded_of(inputs[0]).size, attrs, y.dtype.accumulator)
        if op.kind not in (Kind.SUM, Kind.FOURIER):
            return False
        data = [x for x in inputs if x.dtype.is_floating_point]
        return (
            math.prod(_finite_peak(values_of(x)) for x in data) * max(x.size for x in data) > most
        )


def overflows(y: Value) -> bool:
    return y.dtype.is_floating_point and _finite_peak(values_of(y)) > float(y.dtype.limits.max)


def has_ties(x: Array) -> bool:
    """The first elements often settle it."""
    parts = (np.sort(part) for part in (x.flat[:4096], x.reshape(-1)))
    return any((a[1:] == a[:-1]).any() or np.isnan(a[-2:]).sum() > 1 for a in parts)


def values_of(x: Value) -> Array:
    return np.asarray(x.number) if x.is_literal else bounded_of(x).value


def _meets_a_tie(op: Primitive, inputs: Sequence[Value], result: TensorType) -> bool:
    if op.kind is Kind.INDEX and inputs and op.role(0) is not Role.INDEX:
        return has_ties(values_of(inputs[0]))
    if op is floor:  # an interpolation has a kink at each whole number
        return bool((values_of(inputs[0]) % 1 == 0).any())
    compares = result.dtype is dtypes.bool_ and len(inputs) == 2
    if compares and inputs[0].dtype.is_floating_point:
        return bool((values_of(inputs[0]) == values_of(inputs[1])).any())
    return False


def _peak(x: Array) -> float:
    return float(max(x.max(initial=0), -x.min(initial=0)))


def _finite_peak(x: Array) -> float:
    return peak if math.isfinite(peak := _peak(x)) else _peak(x[np.isfinite(x)])


def _may_leave_the_range(op: Primitive, sizes: Array, attrs: Attrs, dtype: DType) -> bool:
    """Whether the large factors of a product alone overflow, or the small ones underflow."""
    sizes = np.where(np.isfinite(sizes) & (sizes > 0), sizes, 1)
    with np.errstate(all="ignore"):
        large, small = (op.formula(side(sizes, 1), **attrs) for side in (np.maximum, np.minimum))
    return bool(np.any(large > float(dtype.limits.max)) or np.any(small < float(dtype.limits.tiny)))


def _is_overflow(op: Primitive, inputs: Sequence[Value], y: Value, most: float) -> bool:
    """In float64 the reference overflows too. An infinity from an infinity or a zero is exact."""
    if _finite_peak(values_of(y)) > most:
        return True
    is_new = np.isinf(values_of(y))
    for x in map(values_of, inputs):
        is_ordinary = np.isfinite(x) & (x != 0)
        is_new = is_new & (is_ordinary if op.kind is Kind.ELEMENTWISE else is_ordinary.all())
    return bool(is_new.any())


def _may_lose_its_parity(base: Value, exponent: Value) -> bool:
    is_long = exponent.is_literal and abs(exponent.number) * base.dtype.roundoff > 1
    return bool(is_long and (values_of(base) < 0).any())


def _may_be_zero(x: Value) -> bool:
    """Half precision is mostly computed in float32, so only that one's underflow counts there."""
    if x.is_literal:
        return False
    least, own = float(x.dtype.accumulator.limits.smallest_normal), bounded_of(x)
    in_doubt = (own.size < least) & (own.size > 0)
    if own.errors:
        is_reached = own.size < 2 * own.typical
        in_doubt |= (
            is_reached & (own.size < 4 * math.sqrt(least)) if x.dtype.is_half else is_reached
        )
    return bool(in_doubt.any())
