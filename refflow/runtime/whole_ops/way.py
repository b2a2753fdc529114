"""What the numpy engine's own algorithm for a composite consists of."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from refflow.core.context import context
from refflow.core.dtypes import Array, DType
from refflow.core.op import Attrs
from refflow.core.value import TensorType, Value
from refflow.engines import large, memory
from refflow.engines.host import NumpyEngine

Types = Sequence[TensorType]


class Way(NamedTuple):
    suits: Callable[[Types, Attrs], Any]
    """It is given the types of the inputs, and then of the first result."""
    run: Callable[[Sequence[Value], Types, Attrs], Any]
    """None leaves these values to the formula."""
    keeps_gradients: bool = False
    """Whether it calls ops, through which gradients pass."""
    gradients: Callable[[Value, Sequence[Value], Attrs], list[Value]] | None = None
    """Those of all the inputs, from that of the first result. Other results are constants."""


def _converted(array: Array, dtype: DType) -> Array:
    return large.converted(array, dtype, cast(NumpyEngine, context.engine).compiler)


def widened(x: Value) -> Array:
    return _converted(np.asarray(x.array, x.dtype.numpy), x.dtype.accumulator)


def blank(type: TensorType, order: Sequence[int]) -> Array:
    """Room for a result before it is rounded, with the axes in that order in memory."""
    array = np.empty([type.shape[axis] for axis in order], type.dtype.accumulator.numpy)
    return array.transpose(sorted(range(len(order)), key=order.__getitem__))


def as_result(array: Array, type: TensorType) -> Value:
    if array.nbytes > memory.HUGE:
        memory.note_huge_result()
    return Value(_converted(np.asarray(array), type.dtype), type)
