"""An engine without data: it gives the types and layouts of a program at any size."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refflow.core.dtypes import Array
from refflow.core.errors import RefflowError
from refflow.core.op import Attrs, Primitive
from refflow.core.value import TensorType, Value
from refflow.engines.base import Engine, Patch


class ShapesEngine(Engine):
    holds_data = mends_partial_sums = False

    def run(self, op: Primitive, inputs: Sequence[Value], attrs: Attrs, result: TensorType) -> Any:
        return None

    def put(self, array: Array) -> Array:
        """A constant made during a trace is kept, so that the graph can use it."""
        return array

    def get(self, data: Any) -> Array:
        raise RefflowError("a tensor has no values while it is traced, or run for its shape only")

    def assemble(self, type: TensorType, patches: Sequence[Patch], has_gaps: bool) -> Any:
        return None


class _Placeholder:
    def __init__(self, type: TensorType) -> None:
        self.type = type
        self.shape = type.shape


class DryRunEngine(ShapesEngine):
    """Lets a whole program run without data: whatever it reads from a tensor is zeros."""

    def run(self, op: Primitive, inputs: Sequence[Value], attrs: Attrs, result: TensorType) -> Any:
        return _Placeholder(result)

    def get(self, data: Any) -> Array:
        if isinstance(data, _Placeholder):
            return np.broadcast_to(np.zeros((), data.type.dtype.numpy), data.shape)
        return np.asarray(data)

    def assemble(self, type: TensorType, patches: Sequence[Patch], has_gaps: bool) -> Any:
        return _Placeholder(type)


SHAPES = ShapesEngine()
DRY_RUN = DryRunEngine()
