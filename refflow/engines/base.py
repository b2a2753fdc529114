"""What every engine provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from refflow.core.dtypes import Array, float32
from refflow.core.op import Attrs, Composite, Primitive
from refflow.core.value import TensorType, Value, literal
from refflow.ops.logic import isfinite
from refflow.ops.reductions import reduce_all
from refflow.ops.shape.shaping import cast


class Patch(NamedTuple):
    """Data to copy or add into part of a new array."""

    where: tuple[slice, ...]
    data: Any
    adds: bool


class Engine(ABC):
    """Its arrays are never written after they are made, and support basic slicing."""

    holds_data = True
    mends_partial_sums = True
    """Whether a partial result that would differ from one device's is computed whole instead."""

    @abstractmethod
    def run(self, op: Primitive, inputs: Sequence[Value], attrs: Attrs, result: TensorType) -> Any:
        """The data of a primitive's result. An input may be a literal."""

    @abstractmethod
    def put(self, array: Array) -> Any:
        """A host array as this engine's data. The caller gives the array up."""

    @abstractmethod
    def get(self, data: Any) -> Array:
        """The data on the host, to be read only."""

    @abstractmethod
    def assemble(self, type: TensorType, patches: Sequence[Patch], has_gaps: bool) -> Any:
        """A C-contiguous array from patches applied in order, with zeros in any gaps."""

    def is_uniform(self, data: Any) -> bool:
        """Whether it is one element, broadcast. Its slices then take no memory."""
        return False

    def is_finite(self, x: Value) -> bool:
        """Whether a local value has neither NaN nor infinity."""
        return bool(self.get(reduce_all(isfinite(x)).data))

    def contiguous(self, data: Any, type: TensorType) -> Any:
        """The data in row-major order, since strides can change the order of a sum."""
        return data

    def admit(self, y: Value, other_way: Callable[[], Value]) -> None:  # noqa: B027
        """Hears of another sound way to compute a fresh result."""

    def take_as_given(self, y: Value) -> None:  # noqa: B027
        """Hears that the error of a fresh result cancels."""

    def takes_whole(self, op: Composite[Any]) -> bool:
        """Whether `decompose` has its own way with it, so that a compiled graph must call it."""
        return False

    def decompose(self, op: Composite[Any], inputs: Sequence[Value], attrs: Attrs) -> Any:
        """Runs a composite's formula, in float32 if it widens and is given half precision."""
        if op.widens and inputs and inputs[0].type.dtype.is_half:
            return in_float32(op.formula, inputs, attrs)
        return op.formula(*inputs, **attrs)


def in_float32(formula: Callable[..., Any], inputs: Sequence[Value], attrs: Attrs) -> Any:
    """Runs a formula on inputs of which the first is in half precision, and rounds once."""
    dtype = inputs[0].dtype

    def widened(x: Value) -> Value:
        if x.dtype is not dtype:
            return x
        return literal(x.number, float32) if x.is_literal else cast(x, dtype=float32)

    # A result that continues a float32 operand, such as an optimizer's state, stays float32.
    has_wide = any(x.dtype is float32 for x in inputs)

    def narrowed(y: Value, is_first: bool = True) -> Value:
        return cast(y, dtype=dtype) if y.dtype is float32 and (is_first or not has_wide) else y

    result = formula(*map(widened, inputs), **attrs)
    if isinstance(result, tuple):
        return tuple(narrowed(y, position == 0) for position, y in enumerate(result))
    return narrowed(result)
