"""The reference engine's data, and one call of a primitive on it."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from refflow.core import dtypes
from refflow.core.dtypes import Array, DType
from refflow.core.op import Attrs, Kind, Primitive
from refflow.core.value import Value
from refflow.engines.bounds.accuracy import Accuracy
from refflow.engines.bounds.offloading import offloaded_product
from refflow.engines.shortcuts import SHORTCUTS
from refflow.ops.linalg.matrix_products import matmul

Errors = Sequence[Array]
"""None at all, or the worst error, and then the typical one if that is smaller."""

_SHORTCUTS_FROM = 2**14
"""Elements. Smaller cases come from the ops' own formulas, and so they test the shortcuts."""


class Grid(NamedTuple):
    """Every partial result is a multiple of `unit`, a power of two, and no larger than `reach`."""

    unit: float
    reach: float


@dataclass(frozen=True)
class Bounded:
    """On an integer or a Boolean, an error means that rounding may have changed a decision."""

    value: Array
    worst: Array | None = None
    smaller: Array | None = None
    twin: "Bounded | None" = None
    """The same value with the errors that it has as a final result, if its sums are exact."""
    grid: Grid | None = None
    """In a twin, what makes it exact."""
    additions: float = 0
    """If it is a sum, the most roundings in one. What is added to it may go through as many."""

    @property
    def errors(self) -> Errors:
        return [error for error in (self.worst, self.smaller) if error is not None]

    @property
    def error(self) -> Array:
        return np.zeros(self.shape) if self.worst is None else self.worst

    @property
    def typical(self) -> Array:
        """The error on random data, where the roundings of a sum partly cancel."""
        return self.error if self.smaller is None else self.smaller

    @property
    def final(self) -> "Bounded":
        return self.twin or self

    @cached_property
    def size(self) -> Array:
        return np.asarray(np.abs(self.value.astype(np.float64, copy=False)))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    def __getitem__(self, index: Any) -> "Bounded":
        return _with_errors(self.value[index], [error[index] for error in self.errors])


def bounded_of(x: Value) -> Bounded:
    """The data of a local value that this engine made."""
    return cast(Bounded, x.data)


def bounded(value: Array, errors: Errors) -> Bounded:
    """NaN and infinity must be matched exactly, so they carry no error."""
    if errors and value.dtype.kind == "f" and not (is_finite := np.isfinite(value)).all():
        errors = [np.where(is_finite, error, 0.0) for error in errors]
    if not errors or not has_any(errors[0]):
        return Bounded(value)
    whole = (e if np.shape(e) == value.shape else np.broadcast_to(e, value.shape) for e in errors)
    return _with_errors(value, list(map(np.asarray, whole)))


def _with_errors(value: Array, errors: Errors) -> Bounded:
    worst, smaller, *_ = *errors, None, None
    return Bounded(value, worst, smaller)


def has_any(array: Array) -> bool:
    """The first element mostly settles it."""
    return bool(array.size and (array.flat[0] or array.any()))


def by_kind(errors: Iterable[Errors]) -> list[list[Array | None]]:
    """The worst error of each of some values, and then the typical ones, if any differs."""
    errors = list(errors)
    count = max(map(len, errors), default=0)
    return [[own[min(at, len(own) - 1)] if own else None for own in errors] for at in range(count)]


def combined(how: Callable[[Array, Array], Array], first: Errors, second: Errors) -> Errors:
    """An error that is absent counts as zero."""
    if not (first and second):
        return first or second
    return [how(a, b) for a, b in cast(list[list[Array]], by_kind([first, second]))]


def exact_dtype(dtype: DType) -> DType:
    return dtypes.float64 if dtype.is_floating_point else dtype


def distance(a: Array, b: Array) -> Array:
    found: Array = abs(np.subtract(a, b, dtype=np.float64))
    return found


def norm(x: Array, axes: tuple[int, ...]) -> Array:
    """The Euclidean norm over axes that are kept, of numbers whose squares may overflow."""
    unit = np.abs(x).max(axes, keepdims=True, initial=np.finfo(np.float64).smallest_normal)
    return np.asarray(unit * np.sqrt(np.square(x / unit).sum(axes, keepdims=True)))


def neighbours(value: Array, step: Array) -> list[Array]:
    if value.dtype.kind == "b":
        return [np.asarray(value ^ (step > 0))]
    step = step.astype(value.dtype, copy=False)
    return [np.asarray(value + step), np.asarray(value - step)]


def _literal(x: Value) -> Bounded:
    value = np.asarray(x.data, exact_dtype(x.dtype).numpy)
    return bounded(value, [distance(value.astype(x.dtype.numpy).astype(value.dtype), value)])


class Step:
    """One call of a primitive, with its exact result."""

    def __init__(
        self,
        op: Primitive,
        inputs: Sequence[Value],
        attrs: Attrs,
        dtype: DType,
        accuracy: Accuracy,
    ) -> None:
        self.op, self.inputs, self.dtype, self.accuracy = op, inputs, dtype, accuracy
        self.operands = [_literal(x) if x.is_literal else bounded_of(x) for x in inputs]
        self.attrs: Attrs = {
            name: exact_dtype(a) if isinstance(a, DType) else a for name, a in attrs.items()
        }
        exact = self.formula([x.value for x in self.operands])
        self.exact: Array = exact.astype(exact_dtype(dtype).numpy, copy=False)
        is_move = op.kind in (Kind.VIEW, Kind.COPY)
        self.additions = max(x.additions for x in self.operands) if is_move else 0.0

    def on(self, operands: list[Bounded]) -> "Step":
        """The same call on the same values, with other errors."""
        other = copy.copy(self)
        other.operands = operands
        return other

    def formula(self, arrays: Sequence[Array]) -> Array:
        if self.op is matmul and (product := offloaded_product(*arrays)) is not None:
            return product
        shortcut = SHORTCUTS.get(self.op)
        is_large = shortcut and arrays[0].size >= _SHORTCUTS_FROM
        found = shortcut(*arrays, **self.attrs) if shortcut and is_large else None
        return np.asarray(self.op.formula(*arrays, **self.attrs) if found is None else found)

    def with_operand(self, position: int, moved: Array) -> Array:
        pairs = enumerate(self.operands)
        return self.formula([moved if at == position else x.value for at, x in pairs])
