"""A chain of elementwise primitives whose results have one shape."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from refflow.core.dtypes import Array, DType
from refflow.core.op import Attrs, Primitive
from refflow.core.value import Shape, TensorType
from refflow.engines import memory, splitting, threads, transposing
from refflow.engines.loops.blockwise import Blockwise, passes
from refflow.engines.loops.steps import Program, Symbol, Writer
from refflow.engines.loops.walk import Order, Walk, empty, miniature, order_of, result_miniature
from refflow.engines.shortcuts import ON_SYMBOLS
from refflow.ops.shape.positions import iota

WORTH_SHARING = 2**21
"""Passes times elements. It takes about three times as long as waking a thread."""
_MOST_LAYOUTS = 8
_SHORT_ROW = 8

Runner = Callable[[Sequence[Array]], None]
"""Given the inputs and then the outputs, it fills the outputs."""


Compiler = Callable[[Program, Walk, Runner], Runner]
"""It is also given the runner to use for as long as it has no better one."""


class Link(NamedTuple):
    """One call. The chain's inputs are numbered first, and then the result of each link."""

    formula: Callable[..., Any] | None
    """With none, it gives each element's place in row-major order."""
    operands: tuple[int, ...]
    dtype: DType

    @classmethod
    def of(cls, op: Primitive, operands: Iterable[int], attrs: Attrs, dtype: DType) -> "Link":
        def formula(*symbols: Symbol) -> Any:
            y = ON_SYMBOLS[op](*symbols, **attrs) if op in ON_SYMBOLS else None
            return op.formula(*symbols, **attrs) if y is None else y

        return cls(None if op is iota else formula, tuple(operands), dtype)


def _loaded(type: TensorType) -> np.dtype[Any]:
    """A number beside half precision is not rounded to it."""
    return type.dtype.numpy if type.shape else type.dtype.accumulator.numpy


def program_of(
    inputs: Sequence[TensorType], links: Sequence[Link], outputs: Sequence[int]
) -> Program | None:
    """None if a formula does what no step can, such as looking at its values."""
    writer = Writer()
    values = [writer.input(at, _loaded(x), x.ndim) for at, x in enumerate(inputs)]
    dtypes = [x.dtype for x in inputs] + [link.dtype for link in links]
    for formula, operands, dtype in links:
        wide = [values[x].astype(dtypes[x].accumulator.numpy) for x in operands]
        try:
            with np.errstate(all="ignore"):
                y = formula(*wide) if formula else writer.position()
        except Exception:  # if the fault is real, the formula meets it again on arrays
            return None
        if not isinstance(y, Symbol):
            return None
        values.append(y.astype(dtype.numpy))
    return writer.program([values[at] for at in outputs])


class _Layout(NamedTuple):
    """What a loop does with inputs that have certain strides."""

    orders: list[Order | None]
    copied: list[int]
    runner: Runner


def _like(x: Array, result: Array) -> Array:
    splitting.copy(np.broadcast_to(x, result.shape), copy := np.empty_like(result, x.dtype))
    return copy


class Loop:
    def __init__(
        self,
        shape: Shape,
        inputs: Sequence[TensorType],
        links: Sequence[Link],
        outputs: Sequence[int],
        compiler: Compiler | None,
    ) -> None:
        program = program_of(inputs, links, outputs)
        assert program is not None
        self.program, self._shape, self._links, self._outputs = program, shape, links, outputs
        self._compiler = compiler
        self._loaded = list(map(_loaded, inputs))
        self._dtypes = [program.steps[at].dtype for at in program.outputs]
        self.is_worth_sharing = passes(program) * math.prod(shape) >= WORTH_SHARING
        self._is_huge = max(x.itemsize for x in self._dtypes) * math.prod(shape) > memory.HUGE
        self._layouts: dict[Hashable, _Layout] = {}

    def __call__(self, inputs: Sequence[Any]) -> list[Array]:
        """An input is an array or a number."""
        with np.errstate(over="ignore"):
            arrays = list(map(np.asarray, inputs, self._loaded))
        if self._is_huge:
            memory.note_huge_result()
        key = threads.count(), *[(x.shape, x.strides) for x in arrays]
        if (layout := self._layouts.get(key)) is None:
            if len(self._layouts) >= _MOST_LAYOUTS:
                self._layouts.clear()
            layout = self._layouts[key] = self._layout(arrays)
        results = self._results(layout.orders)
        for at in layout.copied:
            arrays[at] = _like(arrays[at], results[-1])
        layout.runner([*arrays, *results])
        return results

    def _results(self, orders: Sequence[Order | None]) -> list[Array]:
        return [empty(self._shape, *each) for each in zip(self._dtypes, orders, strict=True)]

    def _layout(self, inputs: Sequence[Array]) -> _Layout:
        """An input is copied if it lies crosswise to the results, or makes their rows short."""
        results = self._results(orders := self._orders(inputs))
        counts = any(link.formula is None for link in self._links)
        order = tuple(range(len(self._shape))) if counts else order_of(results[-1])
        walk = Walk(self._shape, order, [*inputs, *results])
        is_short = walk.shape[-1] < _SHORT_ROW and sum(x.computes for x in self.program.steps) > 1
        copied = [
            at
            for at, (x, path) in enumerate(zip(inputs, walk.paths, strict=False))
            if transposing.is_crosswise(x, results[-1]) or (is_short and not path.is_flat)
        ]
        if copied:
            like = (
                np.empty_like(results[-1], x.dtype) if at in copied else x
                for at, x in enumerate(inputs)
            )
            walk = Walk(self._shape, order, [*like, *results])
        runner: Runner = Blockwise(
            self.program, walk, self.is_worth_sharing and threads.count() > 1
        )
        if self._compiler:
            runner = self._compiler(self.program, walk, runner)
        return _Layout(orders, copied, runner)

    def _orders(self, arrays: Sequence[Array]) -> list[Order | None]:
        if all(x.flags.c_contiguous for x in arrays):
            return [None] * len(self._outputs)
        values = list(map(miniature, arrays))
        row_major = np.empty([min(size, 2) for size in self._shape], np.uint8)
        for link in self._links:
            operands = [values[x] for x in link.operands]
            values.append(result_miniature(operands) if operands else row_major)
        results = (values[at] for at in self._outputs)
        return [None if y.flags.c_contiguous else order_of(y) for y in results]
