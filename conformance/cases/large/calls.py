"""What can be told of a case without any data: its types, the roles of its axes, and its cost."""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from refflow.core.axes import Roles
from refflow.core.cases import Case, Draw
from refflow.core.context import using
from refflow.core.dtypes import DType, Scalar
from refflow.core.errors import OpError, RefflowError, require
from refflow.core.op import Attrs, Kind, Op, Primitive, as_tuple
from refflow.core.value import Shape, TensorType, Value, as_values
from refflow.engines.shapes import ShapesEngine

_PRODUCTS_PER_ELEMENT = 64
"""A matrix product does so many multiplications in the time that it takes to touch an element."""
_SORTING = 6
_WORK_OF_A_SMALL_CASE = 160_000
_MOST_STEPS = 2500
"""An op that loops along an axis would take seconds just to be measured."""
_VIEW, _COPY, _INDEX, _SUM = Kind.VIEW, Kind.COPY, Kind.INDEX, Kind.SUM  # quicker to look up


class Measure(NamedTuple):
    results: list[TensorType]
    work: int
    """About how many elements the primitives of the forward pass read and write."""
    steps: int
    kinds: frozenset[Kind]
    compares: bool
    """Whether it orders floats, or picks the largest or the smallest of them."""


class _Meter(ShapesEngine):
    def __init__(self, most_steps: float) -> None:
        self._most_steps = most_steps
        self.work = self.steps = 0
        self.kinds: set[Kind] = set()
        self.compares = False

    def run(self, op: Primitive, inputs: Sequence[Value], attrs: Attrs, result: TensorType) -> None:
        self.steps += 1
        require(self.steps <= self._most_steps, "it takes too many steps")
        kind, touched = op.kind, math.prod(result.shape)
        self.kinds.add(kind)
        for x in inputs if kind is not _VIEW else ():
            touched += math.prod(x.type.shape)
        self.work += touched * (_SORTING if kind is _INDEX else 1)
        if kind is _SUM and op.is_unbiased and len(inputs) == 2:
            self.work += result.size * inputs[0].shape[-1] // _PRODUCTS_PER_ELEMENT
        elif kind is _INDEX or (kind is _COPY and len(inputs) == 1):
            self.compares |= any(x.dtype.is_floating_point for x in inputs)


def cost_of(work: float, ranks: int) -> float:
    """A case's time, as a multiple of a stored case's."""
    return 1 + (0.4 + work / _WORK_OF_A_SMALL_CASE) * (3 if ranks else 1)


def changed(
    case: Case, operands: Iterable[Draw | Scalar] | None = None, attrs: Attrs | None = None
) -> Case:
    other = copy.copy(case)
    other.operands = case.operands if operands is None else tuple(operands)
    other.attrs = case.attrs | (attrs or {})
    return other


def draws(case: Case) -> dict[int, Draw]:
    """The operands that are tensors with axes, by position."""
    return {at: x for at, x in enumerate(case.operands) if isinstance(x, Draw) and x.shape}


def with_draws(case: Case, others: Mapping[int, Draw]) -> Case:
    return changed(case, (others.get(at, x) for at, x in enumerate(case.operands)))


def reshaped(draw: Draw, shape: Shape) -> Draw:
    """Given values repeat along an axis that grows, and along one that is put in front."""
    values = draw.values
    if values is not None and shape != draw.shape:
        values = values.reshape(((1,) * len(shape) + draw.shape)[len(draw.shape) :])
        values = values[np.ix_(*map(np.mod, map(np.arange, shape), values.shape))]
    return replace(draw, shape=shape, values=values)


def _values(case: Case, dtype: DType) -> Sequence[Value]:
    operands = (
        Value(None, TensorType(x.shape, x.dtype or dtype)) if isinstance(x, Draw) else x
        for x in case.operands
    )
    return as_values(tuple(operands))


def types_of(case: Case, dtype: DType) -> list[TensorType]:
    return [x.type for x in _values(case, dtype)]


def measured(
    op: Op[Any], case: Case, dtype: DType, most_steps: float = _MOST_STEPS
) -> Measure | None:
    """None if the op refuses the call, or if no backend is judged on it."""
    meter = _Meter(most_steps)
    try:
        with using(engine=meter, tracer=None, casting=None):
            results = as_tuple(op(*_values(case, dtype), **case.attrs))
    except (OpError, LookupError, TypeError, ValueError):  # it may be anyone's op
        return None
    types = types_of(case, dtype)
    if op.agreement and not op.agreement(*types, **op.defaults | case.attrs):
        return None
    given = sum(x.size for x in types)
    return Measure(
        [y.type for y in results],
        meter.work + given,
        meter.steps,
        frozenset(meter.kinds),
        meter.compares,
    )


def roles_of(op: Op[Any], case: Case, dtype: DType) -> Roles | None:
    """None if the op declares no axes, or if the operands do not fit them."""
    try:
        return op.axis_roles(types_of(case, dtype), op.defaults | case.attrs)
    except RefflowError:
        return None
