"""Runs ops on values with errors."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from refflow.core import dtypes
from refflow.core.dtypes import Array, DType
from refflow.core.op import Attrs, Composite, Kind, Primitive, as_tuple
from refflow.core.value import TensorType, Value
from refflow.engines.base import Engine, Patch, in_float32
from refflow.engines.bounds.accuracy import STRICT, Accuracy
from refflow.engines.bounds.bounded import (
    Bounded,
    Errors,
    Step,
    bounded,
    bounded_of,
    combined,
    exact_dtype,
)
from refflow.engines.bounds.elementwise import elementwise_errors
from refflow.engines.bounds.exactness import exact_twin
from refflow.engines.bounds.fourier import fourier_errors
from refflow.engines.bounds.rearranging import Rearrangement, through_order
from refflow.engines.bounds.textbook import TEXTBOOK
from refflow.engines.bounds.transforms import CONVOLUTIONS, transform_errors


class Carried(enum.Enum):
    """Which errors go with the values. Each costs time."""

    NONE = enum.auto()
    WORST = enum.auto()
    BOTH = enum.auto()
    """The typical error too: that of sums over random data, where roundings partly cancel."""


@dataclass(eq=False)
class BoundsEngine(Engine):
    carried: Carried = Carried.WORST
    accuracy: Accuracy = STRICT
    variant: int | None = None
    """If set, gradients go through each composite's variant of that number, if it has one."""
    seeks_exact_sums: bool = False
    widened: DType | None = None
    """If set, an op that widens must do so. Only the terms of its sums may be rounded to this."""
    variants_met: int = field(default=0, init=False)
    """The most variants of a composite whose formula a gradient would go through."""

    mends_partial_sums = False  # a backend may round each summand, as OneFlow does

    def run(
        self, op: Primitive, inputs: Sequence[Value], attrs: Attrs, result: TensorType
    ) -> Bounded:
        with np.errstate(all="ignore"):
            step = Step(op, inputs, attrs, result.dtype, self.accuracy)
            if self.carried is Carried.NONE or op.kind is Kind.HOST:
                return Bounded(step.exact)
            found = bounded(step.exact, self._errors(step))
            twin = exact_twin(step) if self.seeks_exact_sums else None
            return replace(found, twin=twin, additions=step.additions)

    def _errors(self, step: Step) -> Errors:
        op, with_typical = step.op, self.carried is Carried.BOTH
        if op.kind is Kind.INDEX:
            return through_order(step)
        if op.kind is Kind.FOURIER:
            return fourier_errors(step, with_typical)
        if op.kind is not Kind.ELEMENTWISE:
            call = Rearrangement(step)
            errors = call.errors(with_typical)
            if self.widened and op.kind is Kind.SUM and step.dtype is dtypes.float32:
                return combined(np.add, errors, call.of_terms_in(self.widened)[: 1 + with_typical])
            return errors
        errors = elementwise_errors(step)
        if op.name in self.accuracy.textbook and step.dtype.is_floating_point:
            other = bounded_of(TEXTBOOK[op.name](*(x.with_node(None) for x in step.inputs)))
            return combined(np.fmax, errors, other.errors)
        return errors

    def put(self, array: Array) -> Bounded:
        dtype = dtypes.of_array(array)
        x = Bounded(array.astype(exact_dtype(dtype).numpy))
        if self.accuracy.flushes_inputs and dtype.is_floating_point:
            return bounded(x.value, [np.where(x.size < dtype.limits.smallest_normal, x.size, 0)])
        return x

    def get(self, data: Bounded) -> Array:
        return data.value

    def assemble(self, type: TensorType, patches: Sequence[Patch], has_gaps: bool) -> Bounded:
        value = np.zeros(type.shape, exact_dtype(type.dtype).numpy)
        error = np.zeros(type.shape)
        with np.errstate(all="ignore"):
            for where, data, _ in patches:
                value[where] += data.value
                if data.errors:
                    error[where] += data.error
            if type.dtype.is_floating_point and any(patch.adds for patch in patches):
                magnitude, additions = np.zeros(type.shape), np.zeros(type.shape)
                for where, data, adds in patches:
                    magnitude[where] += data.size
                    additions[where] += adds
                # Collectives commonly add half precision in its own dtype.
                error += additions * type.dtype.roundoff * magnitude
        return bounded(value, [error])

    def admit(self, y: Value, other_way: Callable[[], Value]) -> None:
        if self.carried is not Carried.NONE and y.layout is None and y.dtype.is_floating_point:
            _admit([y], [other_way()])

    def take_as_given(self, y: Value) -> None:
        if y.layout is None:
            y.data = Bounded(bounded_of(y).value)

    def decompose(self, op: Composite[Any], inputs: Sequence[Value], attrs: Attrs) -> Any:
        if self.widened and op.widens and inputs and inputs[0].dtype.is_half:
            return in_float32(partial(self._decompose, op), inputs, attrs)
        return self._decompose(op, *inputs, **attrs)

    def _decompose(self, op: Composite[Any], /, *inputs: Value, **attrs: Any) -> Any:
        is_followed = not op.vjps and any(x.node is not None for x in inputs)
        if is_followed and self.variant is not None and self.variant < len(op.variants):
            other = op.variants[self.variant](*inputs, **attrs)
            if other is not None:
                return other
        result = op.formula(*inputs, **attrs)
        if self.carried is Carried.NONE:
            return result
        for count, variant in enumerate(op.variants, 1):
            if (other := variant(*(x.with_node(None) for x in inputs), **attrs)) is not None:
                self.variants_met = max(self.variants_met, count * is_followed)
                _admit(as_tuple(result), as_tuple(other))
        if op in CONVOLUTIONS and result.layout is None:
            operands, data = list(map(bounded_of, inputs)), bounded_of(result)
            with np.errstate(all="ignore"):
                errors = transform_errors(op, operands, data, attrs, result.dtype)
            result.data = _widened(data, np.add, errors[: 1 + (self.carried is Carried.BOTH)])
        return result


def _admit(results: Sequence[Value], others: Sequence[Value]) -> None:
    for y, other in zip(results, others, strict=True):
        if y.layout is None and other.layout is None:
            y.data = _widened(bounded_of(y), np.maximum, bounded_of(other).errors)


def _widened(x: Bounded, how: Callable[[Array, Array], Array], errors: Errors) -> Bounded:
    twin = x.twin and _widened(x.twin, how, errors)
    wider = bounded(x.value, combined(how, x.errors, errors))
    return replace(x, worst=wider.worst, smaller=wider.smaller, twin=twin)
