"""The reference engine: float64 values, each with a running bound on a right kernel's error.

A value keeps the dtype that the program declares, which sets the size of each rounding.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from refflow.core import dtypes
from refflow.core.dtypes import Array, DType
from refflow.core.op import Attrs, Composite, Kind, Primitive, as_tuple
from refflow.core.value import TensorType, Value
from refflow.engines.base import Engine, Patch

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


Formula = Callable[[Sequence[Array]], Array]


class BoundsEngine(Engine):
    def run(
        self, op: Primitive, inputs: Sequence[Value], attrs: Attrs, result: TensorType
    ) -> Bounded:
        wide = {name: _exact_dtype(a) if isinstance(a, DType) else a for name, a in attrs.items()}

        def formula(arrays: Sequence[Array]) -> Array:
            return np.asarray(op.formula(*arrays, **wide))

        with np.errstate(all="ignore"):
            operands = [_literal(x) if x.is_literal else x.data for x in inputs]
            exact = formula([x.value for x in operands])
            exact = exact.astype(_exact_dtype(result.dtype).numpy, copy=False)
            return _bounded(exact, _error(op, formula, operands, exact, result.dtype))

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
        result = op.formula(*inputs, **attrs)
        for variant in op.variants:
            others = as_tuple(variant(*(x.with_node(None) for x in inputs), **attrs))
            for y, other in zip(as_tuple(result), others, strict=True):
                if y.layout is None and other.layout is None:
                    y.data = _bounded(y.data.value, np.maximum(y.data.error, other.data.error))
        return result


def _exact_dtype(dtype: DType) -> DType:
    return dtypes.float64 if dtype.is_floating_point else dtype


def _bounded(value: Array, error: Array) -> Bounded:
    """NaN and infinity must be matched exactly, so they carry no error."""
    return Bounded(value, np.where(np.isfinite(value), error, 0.0))


def _literal(x: Value) -> Bounded:
    value = np.asarray(x.data, _exact_dtype(x.dtype).numpy)
    return _bounded(value, _distance(value.astype(x.dtype.numpy), value))


def _distance(a: Array, b: Array) -> Array:
    distance: Array = np.abs(a.astype(np.float64) - b.astype(np.float64))
    return distance


def _error(
    op: Primitive, formula: Formula, operands: list[Bounded], exact: Array, dtype: DType
) -> Array:
    if op.kind is Kind.ELEMENTWISE:
        carried = _through_function(formula, operands, exact)
        return carried + _rounding(exact, carried, dtype, op.ulps)
    if op.kind in (Kind.INDEX, Kind.HOST):
        return np.zeros(exact.shape)

    def on(part: Callable[[Bounded], Array]) -> Array:
        """The formula applied to something of each operand, with the indices left as they are."""
        is_index = (op.input_name(position) == "index" for position in range(len(operands)))
        arrays = [x.value if i else part(x) for i, x in zip(is_index, operands, strict=True)]
        return formula([np.asarray(array) for array in arrays])

    if op.kind is Kind.VIEW:
        return on(lambda x: x.error)
    if op.kind is Kind.COPY:  # whether it selects the largest or the smallest, take the worst
        return np.asarray(np.maximum(on(lambda x: x.error), -on(lambda x: -x.error)))
    magnitude = on(lambda x: np.abs(x.value.astype(np.float64)))
    carried = on(lambda x: np.abs(x.value.astype(np.float64)) + x.error) - magnitude
    if op.kind is Kind.SUM:
        terms = on(lambda x: np.ones(x.shape))
    else:  # a product's count of factors is read from the power that it raises a constant to
        terms = np.log(on(lambda x: np.full(x.shape, 1 + 2.0**-20))) * 2.0**20
    if dtype is dtypes.float64:  # the difference above has lost errors this small
        carried = (on(lambda x: np.abs(x.value) + x.error * 2.0**20) - magnitude) / 2.0**20
    summing = terms * dtype.accumulator.roundoff * magnitude
    error: Array = np.abs(carried) + summing
    return error + _rounding(exact, error, dtype, ulps=0.5)


def _through_function(formula: Formula, operands: list[Bounded], exact: Array) -> Array:
    """The sum, over the inputs, of the furthest that the result moves within that input's error.

    This is the derivative times the error, and it stays finite at kinks and poles.
    """
    total = np.zeros(exact.shape)
    for position, x in enumerate(operands):
        if not x.error.any():
            continue
        step = x.error
        if x.value.dtype.kind == exact.dtype.kind == "f":
            step = np.where(step > 0, np.maximum(step, _SMALLEST_STEP * np.abs(x.value)), 0)
        furthest = np.zeros(exact.shape)
        for moved in _neighbours(x.value, step):
            arrays = [moved if i == position else other.value for i, other in enumerate(operands)]
            furthest = np.fmax(furthest, _distance(formula(arrays), exact))
        total = total + furthest * np.where(step > 0, x.error / step, 0)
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
