"""The reference engine: float64 values, each with a running bound on a right kernel's error.

A value keeps the dtype that the program declares, which sets the size of each rounding.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from refflow.core import dtypes
from refflow.core.dtypes import Array, DType
from refflow.core.op import Attrs, Composite, Kind, Primitive, as_tuple
from refflow.core.traits import Role
from refflow.core.value import TensorType, Value
from refflow.engines.base import Engine, Patch
from refflow.ops.elementwise.arithmetic import multiply

# Below this relative size, float64 cannot show a perturbation's effect well.
_SMALLEST_STEP = 2.0**-30


@dataclass(frozen=True)
class Bounded:
    """On an integer or a Boolean, an error means that rounding may have changed a decision."""

    value: Array
    error: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    def __getitem__(self, index: Any) -> "Bounded":
        return Bounded(self.value[index], self.error[index])


def bounded_of(x: Value) -> Bounded:
    """The data of a local value that this engine made."""
    return cast(Bounded, x.data)


Formula = Callable[[Sequence[Array]], Array]


class BoundsEngine(Engine):
    mends_partial_sums = False  # a backend may round each summand, as OneFlow does

    def __init__(self, is_typical: bool = False, variant: int | None = None) -> None:
        """A typical error is that of sums over random data, where roundings partly cancel.

        With `variant`, gradients go through each composite's variant of that number, if it has one.
        """
        self.is_typical, self.variant = is_typical, variant
        self.variants_met = 0
        """The most variants of a composite whose formula a gradient would go through."""

    def run(
        self, op: Primitive, inputs: Sequence[Value], attrs: Attrs, result: TensorType
    ) -> Bounded:
        wide = {name: _exact_dtype(a) if isinstance(a, DType) else a for name, a in attrs.items()}

        def formula(arrays: Sequence[Array]) -> Array:
            return np.asarray(op.formula(*arrays, **wide))

        with np.errstate(all="ignore"):
            operands = [_literal(x) if x.is_literal else bounded_of(x) for x in inputs]
            exact = formula([x.value for x in operands])
            exact = exact.astype(_exact_dtype(result.dtype).numpy, copy=False)
            if op.kind is Kind.ELEMENTWISE:
                error = _through_function(formula, operands, exact)
                if op is multiply:  # where both factors are zero, this is all that is left
                    error = error + operands[0].error * operands[1].error
                error = error + _rounding(exact, error, result.dtype, op.ulps)
            elif op.kind is Kind.INDEX:
                error = _through_order(formula, operands, exact)
            elif op.kind is Kind.HOST:
                error = np.zeros(exact.shape)
            else:
                moves = _Rearrangement(op, formula, operands, exact)
                error = moves.error(result.dtype, self.is_typical) + moves.through_indices()
            return _bounded(exact, error)

    def put(self, array: Array) -> Bounded:
        value = array.astype(_exact_dtype(dtypes.of_array(array)).numpy)
        return Bounded(value, np.zeros(array.shape))

    def get(self, data: Bounded) -> Array:
        return data.value

    def assemble(self, type: TensorType, patches: Sequence[Patch], has_gaps: bool) -> Bounded:
        value = np.zeros(type.shape, _exact_dtype(type.dtype).numpy)
        error = np.zeros(type.shape)
        magnitude, additions = np.zeros(type.shape), np.zeros(type.shape)
        with np.errstate(all="ignore"):
            for where, data, adds in patches:
                value[where] += data.value
                error[where] += data.error
                magnitude[where] += np.abs(data.value)
                additions[where] += adds
            # Collectives commonly add half precision in its own dtype.
            return _bounded(value, error + additions * type.dtype.roundoff * magnitude)

    def decompose(self, op: Composite[Any], inputs: Sequence[Value], attrs: Attrs) -> Any:
        """Nothing is widened: a right kernel may round each step to the declared dtype."""
        if not op.vjps and any(x.node is not None for x in inputs):
            self.variants_met = max(self.variants_met, len(op.variants))
            if self.variant is not None and self.variant < len(op.variants):
                return op.variants[self.variant](*inputs, **attrs)
        result = op.formula(*inputs, **attrs)
        for variant in op.variants:
            others = as_tuple(variant(*(x.with_node(None) for x in inputs), **attrs))
            for y, other in zip(as_tuple(result), others, strict=True):
                if y.layout is None and other.layout is None:
                    own = bounded_of(y)
                    y.data = _bounded(own.value, np.maximum(own.error, bounded_of(other).error))
        return result


def _exact_dtype(dtype: DType) -> DType:
    return dtypes.float64 if dtype.is_floating_point else dtype


def _bounded(value: Array, error: Array) -> Bounded:
    """NaN and infinity must be matched exactly, so they carry no error."""
    if value.dtype.kind == "f":
        error = np.where(np.isfinite(value), error, 0.0)
    return Bounded(value, np.asarray(error))


def _literal(x: Value) -> Bounded:
    value = np.asarray(x.data, _exact_dtype(x.dtype).numpy)
    return _bounded(value, _distance(value.astype(x.dtype.numpy).astype(value.dtype), value))


def _distance(a: Array, b: Array) -> Array:
    distance: Array = np.abs(np.subtract(a, b, dtype=np.float64))
    return distance


class _Rearrangement:
    """A call that moves, adds or multiplies elements. Its own formula carries their errors."""

    def __init__(
        self, op: Primitive, formula: Formula, operands: list[Bounded], exact: Array
    ) -> None:
        self.kind, self.formula, self.operands, self.exact = op.kind, formula, operands, exact
        self.is_index = [op.role(at) is Role.INDEX for at in range(len(operands))]
        self.data = [x for x, i in zip(operands, self.is_index, strict=True) if not i]

    def on(self, part: Callable[[Bounded], Array]) -> Array:
        """The formula applied to something of each operand, with the indices left as they are."""
        pairs = zip(self.operands, self.is_index, strict=True)
        return self.formula([np.asarray(x.value if i else part(x)) for x, i in pairs])

    def error(self, dtype: DType, is_typical: bool) -> Array:
        has_error = any(x.error.any() for x in self.data)
        moves_only = self.kind in (Kind.VIEW, Kind.COPY)
        if not has_error and (moves_only or not dtype.is_floating_point):
            return np.zeros(self.exact.shape)
        if self.kind is Kind.VIEW:
            return self.on(lambda x: x.error)
        if moves_only:  # whether it selects the largest or the smallest, take the worst
            return np.asarray(np.maximum(self.on(lambda x: x.error), -self.on(lambda x: -x.error)))
        magnitude = self.on(_size)
        error: Array = np.zeros(self.exact.shape)
        if has_error:
            # The difference would lose errors as small as float64's, so they are magnified.
            lens = 2.0**20 if dtype is dtypes.float64 else 1.0
            error = np.abs(self.on(lambda x: _size(x) + x.error * lens) - magnitude) / lens
        if not dtype.is_floating_point:
            return np.asarray(error)
        steps = self._roundings()
        scale = steps * magnitude
        if is_typical:
            # Each step rounds a partial result, which is the total's share and a random walk.
            scale = np.minimum(scale, magnitude + np.sqrt(steps) * np.abs(self.exact))
        error = error + dtype.accumulator.roundoff * scale
        if dtype.is_half:
            return np.asarray(error + _rounding(self.exact, error, dtype, ulps=0.5))
        return np.where(error > 0, error + float(dtype.limits.smallest_normal), 0.0)

    def _roundings(self) -> Array:
        """How many roundings a term can pass through: n terms take n - 1 additions."""
        if self.kind is Kind.SUM:
            count = self.on(lambda x: np.ones(x.shape)) + len(self.data) - 1
        else:  # a product's count of factors is read from the power that it raises a constant to
            count = np.rint(np.log(self.on(lambda x: np.full(x.shape, 1 + 2.0**-30))) * 2.0**30)
        return np.asarray(np.maximum(count - 1, 0))

    def through_indices(self) -> Array | float:
        """How far the result moves if an index that is in doubt goes either way."""
        furthest: Array | float = 0.0
        for position, x in enumerate(self.operands):
            if self.is_index[position] and x.error.any():
                for moved in _neighbours(x.value, x.error):
                    moved = np.asarray(np.clip(moved, x.value.min(), x.value.max()))
                    found = _with(self.formula, self.operands, position, moved)
                    furthest = np.fmax(furthest, _distance(found, self.exact))
        return furthest


def _size(x: Bounded) -> Array:
    return np.asarray(np.abs(x.value.astype(np.float64, copy=False)))


def _with(formula: Formula, operands: list[Bounded], position: int, moved: Array) -> Array:
    return formula([moved if at == position else x.value for at, x in enumerate(operands)])


def _through_order(formula: Formula, operands: list[Bounded], exact: Array) -> Array:
    """How far positions move when any two elements move apart, each within its error.

    Two places differ in some bit, so a trial for each bit and each direction covers every pair.
    """
    furthest = np.zeros(exact.shape)
    for position, x in enumerate(operands):
        if x.value.dtype.kind != "f" or not x.error.any():
            continue
        places = np.arange(x.value.size).reshape(x.shape)
        for bit in range(x.value.size.bit_length()):
            for moved in _neighbours(x.value, np.where(places >> bit & 1, x.error, -x.error)):
                found = _with(formula, operands, position, moved)
                if found.shape == exact.shape:
                    furthest = np.maximum(furthest, _distance(found, exact))
    return furthest


def _through_function(formula: Formula, operands: list[Bounded], exact: Array) -> Array:
    """The sum, over the inputs, of the furthest that the result moves within that input's error.

    This is the derivative times the error, and it stays finite at kinks and poles.
    """

    def furthest(position: int, step: Array) -> Array:
        found = [
            _with(formula, operands, position, x)
            for x in _neighbours(operands[position].value, step)
        ]
        distance: Array = np.fmax(np.fmax(*(_distance(y, exact) for y in (found[0], found[-1]))), 0)
        return distance

    total = np.zeros(exact.shape)
    for position, x in enumerate(operands):
        if not x.error.any():
            continue
        moved = furthest(position, x.error)
        if x.value.dtype.kind == exact.dtype.kind == "f":
            step = _SMALLEST_STEP * np.abs(x.value)
            if (is_fine := (x.error > 0) & (x.error < step)).any():
                # The slope needs a longer step. A jump shows at the true one, and counts whole.
                sloped = furthest(position, np.where(is_fine, step, 0)) * (x.error / step)
                is_jump = moved > np.maximum(_SMALLEST_STEP * np.abs(exact), 4 * sloped)
                moved = np.where(is_fine & ~is_jump, sloped, moved)
        total = total + moved
    return total


def _neighbours(value: Array, step: Array) -> list[Array]:
    if value.dtype.kind == "b":
        return [np.asarray(value ^ (step > 0))]
    step = step.astype(value.dtype)
    return [np.asarray(value + step), np.asarray(value - step)]


def _rounding(exact: Array, carried: Array, dtype: DType, ulps: float) -> Array:
    """The error of rounding a result, with a floor for hardware that flushes to zero."""
    if not (dtype.is_floating_point and ulps):
        return np.zeros(exact.shape)
    error = 2 * ulps * dtype.roundoff * np.abs(exact) + float(dtype.limits.smallest_normal)
    if ulps > 0.5:
        return np.asarray(error)
    # A correctly rounded operation returns a result that its dtype holds. Every float64 looks
    # like one, so there the test is whether float32 holds it.
    narrow = dtypes.float32 if dtype is dtypes.float64 else dtype
    is_held = exact.astype(narrow.numpy).astype(np.float64) == exact
    is_normal = (exact == 0) | (np.abs(exact) >= float(dtype.limits.smallest_normal))
    return np.where(is_held & is_normal & (carried == 0), 0.0, error)
