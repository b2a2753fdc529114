"""What a numpy formula does to each element, found by running it on symbols."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy._core import umath
from numpy.lib.mixins import NDArrayOperatorsMixin

from refflow.core.dtypes import Array

CLIP: np.ufunc = umath.clip  # type: ignore[attr-defined]
Kind = Literal[
    "input", "constant", "position", "ufunc", "cast", "rounded", "view", "select", "take"
]
"""`rounded` is a cast from float32 to half precision and back."""


class Step(NamedTuple):
    kind: Kind
    dtype: np.dtype[Any]
    operands: tuple[int, ...] = ()
    """Earlier steps."""
    detail: Any = None
    """An input's position, a constant's bytes, the ufunc, the half dtype, or what gives a table."""

    @property
    def computes(self) -> bool:
        return self.kind not in ("input", "constant")


class Program(NamedTuple):
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]
    """Distinct steps that compute something."""


def is_half(dtype: np.dtype[Any]) -> bool:
    return dtype.name in ("float16", "bfloat16")


class Writer:
    """Collects steps, each of them once."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._places: dict[Step, int] = {}

    def add(
        self, kind: Kind, dtype: Any, operands: Sequence["Symbol"] = (), detail: Hashable = None
    ) -> "Symbol":
        step = Step(kind, np.dtype(dtype), tuple(x.at for x in operands), detail)
        if step not in self._places:
            self._places[step] = len(self.steps)
            self.steps.append(step)
        return Symbol(self, self._places[step], max((x.ndim for x in operands), default=0))

    def input(self, position: int, dtype: Any, ndim: int) -> "Symbol":
        return Symbol(self, self.add("input", dtype, detail=position).at, ndim)

    def position(self) -> "Symbol":
        return Symbol(self, self.add("position", np.int64).at, 1)

    def program(self, results: Sequence["Symbol"]) -> Program:
        """Only the steps that the results need."""
        steps, outputs = self.steps.copy(), list[int]()
        for y in results:
            if y.at in outputs or steps[y.at].kind in ("input", "view"):
                steps.append(Step("cast", y.dtype, (y.at,)))
                outputs.append(len(steps) - 1)
            else:
                outputs.append(y.at)
        needed = set(outputs)
        for at in reversed(range(len(steps))):
            if at in needed:
                needed.update(steps[at].operands)
        new = {at: place for place, at in enumerate(sorted(needed))}
        kept = (
            steps[at]._replace(operands=tuple(new[x] for x in steps[at].operands)) for at in new
        )
        return Program(tuple(kept), tuple(new[at] for at in outputs))


class Symbol(NDArrayOperatorsMixin):
    """Stands in for an array. What cannot be a step raises TypeError or AttributeError."""

    def __init__(self, writer: Writer, at: int, ndim: int) -> None:
        self._writer, self.at, self.ndim = writer, at, ndim
        self.dtype = writer.steps[at].dtype

    def astype(self, dtype: Any, copy: bool = True) -> "Symbol":
        if np.dtype(dtype) == self.dtype:
            return self
        step = self._writer.steps[self.at]
        sources = [Symbol(self._writer, at, self.ndim) for at in step.operands]
        if step.kind == "cast" and is_half(self.dtype) and sources[0].dtype == dtype == np.float32:
            return self._writer.add("rounded", dtype, sources, self.dtype)
        if self._is_widened(dtype):
            return sources[0].astype(dtype)
        if step.kind == "select" and any(x._is_widened(dtype) for x in sources):
            branches = [x.astype(dtype) for x in sources[1:]]
            return self._writer.add("select", dtype, [sources[0], *branches])
        return self._writer.add("cast", dtype, [self])

    def _is_widened(self, half: Any) -> bool:
        """Whether it is a value of that half precision, in float32."""
        step = self._writer.steps[self.at]
        if step.kind == "cast" and self.dtype == np.float32:
            return is_half(np.dtype(half)) and self._writer.steps[step.operands[0]].dtype == half
        return step.kind == "rounded" and step.detail == half

    def view(self, dtype: Any) -> "Symbol":
        if np.dtype(dtype).itemsize != self.dtype.itemsize:
            raise TypeError("a view of another width is not elementwise")
        return self._writer.add("view", dtype, [self])

    def clip(self, low: Any, high: Any) -> Any:
        """A lower limit and then an upper one take one step."""
        steps = self._writer.steps
        step, none = steps[self.at], np.asarray(np.inf).astype(self.dtype).tobytes()
        is_upper = self.dtype.kind == "f" and isinstance(low, float) and low == -np.inf
        if is_upper and step.detail is CLIP and steps[step.operands[2]].detail == none:
            x, low = (Symbol(self._writer, at, self.ndim) for at in step.operands[:2])
            return CLIP(x, low, high)
        return CLIP(self, low, high)

    def look_up(self, table: Callable[[], Array]) -> "Symbol":
        """Every index must lie in the table."""
        return self._writer.add("take", table().dtype, [self.astype(np.intp)], table)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.nout != 1 or ufunc.signature:
            return NotImplemented
        weak = {int: int, float: float, bool: np.dtype(bool)}
        given: list[Any] = [weak.get(type(x)) or x.dtype for x in inputs]
        *dtypes, result = ufunc.resolve_dtypes((*given, None))
        return self._writer.add("ufunc", result, list(map(self._operand, inputs, dtypes)), ufunc)

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Any:
        if function is not np.where:
            return NotImplemented
        dtype = np.result_type(*(x.dtype if isinstance(x, Symbol) else x for x in inputs[1:]))
        operands = map(self._operand, inputs, (np.dtype(bool), dtype, dtype))
        return self._writer.add("select", dtype, list(operands))

    def __array__(self, *_: Any, **__: Any) -> Array:
        raise TypeError("a symbol has no values")

    def __bool__(self) -> bool:
        raise TypeError("a symbol has no values")

    def _operand(self, x: Any, dtype: np.dtype[Any]) -> "Symbol":
        if isinstance(x, Symbol):
            return x.astype(dtype)
        if np.ndim(x):
            raise TypeError("an array is not a constant of each element")
        return self._writer.add("constant", dtype, detail=np.asarray(x, dtype).tobytes())
