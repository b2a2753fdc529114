"""The default engine: each primitive's own numpy formula."""

import contextvars
import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray

from refflow.core.autodiff import Node
from refflow.core.dtypes import Array, DType, float16, float32, of_array
from refflow.core.op import Attrs, Composite, Kind, Primitive
from refflow.core.value import TensorType, Value
from refflow.engines import large, memory, rows, splitting
from refflow.engines.base import Engine, Patch
from refflow.engines.loops.loop import Compiler
from refflow.engines.shortcuts import LARGE as _SHORTCUTS_FROM
from refflow.engines.shortcuts import SHORTCUTS
from refflow.ops.elementwise import special


def _by_shortcut(op: Primitive, *operands: Any, **attrs: Any) -> Any:
    found = None
    if op in rows.SHORTCUTS and operands[0].size >= rows.LEAST_SIZE:
        found = rows.SHORTCUTS[op](*operands, **attrs)
    if found is None and op in SHORTCUTS:
        found = SHORTCUTS[op](*operands, **attrs)
    return op.formula(*operands, **attrs) if found is None else found


class _Quiet(threading.local):
    """NaN and infinity are results, not warnings. A context is cheaper than `np.errstate`."""

    def __init__(self) -> None:
        self.run = contextvars.Context().run
        self.run(np.seterr, all="ignore")


_quiet = _Quiet()
_ELEMENTWISE = Kind.ELEMENTWISE  # looking up an enum's member is slow
_AT_EVERY_SIZE = {special.erf, special.erfc}
_MOVES = (Kind.VIEW, Kind.COPY, Kind.HOST)


class NumpyEngine(Engine):
    compiler: Compiler | None = None
    """What turns a loop into machine code. That changes no result."""

    def run(self, op: Primitive, inputs: Sequence[Value], attrs: Attrs, result: TensorType) -> Any:
        operands, quietly, has_shortcuts = [], _quiet.run, op in _AT_EVERY_SIZE
        for value in inputs:
            data: Any = value.array
            dtype = value.type.dtype
            if data.__class__ is ndarray:
                if data.size >= _SHORTCUTS_FROM:
                    if data.size >= large.LARGE:
                        return quietly(self._run_large, op, inputs, attrs, result)
                    has_shortcuts = True
                if dtype.is_half and op.kind not in _MOVES:
                    data = data.astype(np.float32)
            elif op.kind is not _ELEMENTWISE or len(inputs) == 1:
                data = quietly(np.asarray, data, dtype.numpy)
            operands.append(data)
        if has_shortcuts:
            data = quietly(_by_shortcut, op, *operands, **attrs)
        else:
            formula = op.formula
            data = quietly(formula, *operands, **attrs) if attrs else quietly(formula, *operands)
        if data.__class__ is ndarray and data.dtype is result.dtype.numpy:
            return data
        return quietly(np.asarray, data, result.dtype.numpy)

    def _run_large(
        self, op: Primitive, inputs: Sequence[Value], attrs: Attrs, result: TensorType
    ) -> Array:
        if not Node.large:
            Node.large = large.LARGE
        if op.kind is _ELEMENTWISE:
            found = large.elementwise(op, inputs, attrs, result, self.compiler)
            if found is not None:
                return found
        if op.kind is not Kind.VIEW and result.bytes > memory.HUGE:
            memory.note_huge_result()
        operands = [self._operand(op, x) for x in inputs]
        types = tuple([x.type for x in inputs])
        found = splitting.in_pieces(op, partial(_by_shortcut, op), operands, types, attrs, result)
        return large.converted(np.asarray(found), result.dtype, self.compiler)

    def _operand(self, op: Primitive, x: Value) -> Any:
        if x.data.__class__ is not ndarray:
            return x.data if op.kind is _ELEMENTWISE else np.asarray(x.data, x.dtype.numpy)
        is_widened = x.dtype.is_half and op.kind not in _MOVES
        return large.converted(x.array, float32, self.compiler) if is_widened else x.array

    def decompose(self, op: Composite[Any], inputs: Sequence[Value], attrs: Attrs) -> Any:
        if op in SHORTCUTS and len(inputs) == 1 and inputs[0].layout is inputs[0].node is None:
            data = _quiet.run(SHORTCUTS[op], inputs[0].data, **attrs)
            if data is not None:
                return Value(data, TensorType(data.shape, of_array(data)))
        return Engine.decompose(self, op, inputs, attrs)

    def put(self, array: Array) -> Array:
        return array

    def get(self, data: Array) -> Array:
        return data

    def copied(self, data: Array) -> Array:
        """A copy in row-major order, which a mutable tensor may write."""
        return splitting.copied(data)

    def is_uniform(self, data: Any) -> bool:
        return isinstance(data, np.ndarray) and not any(data.strides)

    def is_finite(self, x: Value) -> bool:
        if x.dtype is float16:  # numpy converts each element, and its bits tell sooner
            return bool((x.array.view(np.uint16) & 0x7FFF).max(initial=0) < 0x7C00)
        return bool(np.isfinite(x.array).all())

    def contiguous(self, data: Array, type: TensorType) -> Array:
        is_large = data.size >= large.LARGE and not data.flags.c_contiguous
        return splitting.copied(data) if is_large else np.asarray(data, order="C")

    def assemble(self, type: TensorType, patches: Sequence[Patch], has_gaps: bool) -> Array:
        sums = any(patch.adds for patch in patches)
        dtype = type.dtype.accumulator if sums else type.dtype
        if patches and all(np.size(patch.data) >= large.LARGE for patch in patches):
            return self._assemble_large(type, dtype, patches, has_gaps)
        result = (np.zeros if has_gaps else np.empty)(type.shape, dtype.numpy)
        with np.errstate(all="ignore"):
            for where, data, adds in patches:
                if adds:
                    result[where] += data
                else:
                    result[where] = data
            return result.astype(type.dtype.numpy, copy=False)

    def _assemble_large(
        self, type: TensorType, dtype: DType, patches: Sequence[Patch], has_gaps: bool
    ) -> Array:
        """The parts are put together as they lie, so that transposed ones are turned only once."""
        result = (np.zeros_like if has_gaps else np.empty_like)(
            patches[0].data, dtype.numpy, shape=type.shape
        )
        with np.errstate(all="ignore"):
            for where, data, adds in patches:
                (splitting.add if adds else splitting.copy)(
                    large.converted(data, dtype), result[where]
                )
        return self.contiguous(large.converted(result, type.dtype), type)
