"""Writes the one kind of kernel that serves elementwise work, reductions, gathers and copies.

Its elements are rows. Three or more outer axes find a row, and `lanes` threads walk along one
segment of it. Sizes and strides are arguments, so a kernel depends only on its steps and dtypes.
"""

from functools import cache
from typing import Any, NamedTuple

from refflow.core import dtypes
from refflow.core.dtypes import DType
from refflow.engines.cuda.formulas import (
    constant,
    decoded,
    encoded,
    expression_for,
    from_argument,
    rounded,
)
from refflow.engines.cuda.kernels import THREADS, Kernel


class Step(NamedTuple):
    """One value of a fused program. Its operands are earlier steps."""

    kind: str
    dtype: DType
    detail: Any = None
    """The `Formula` to apply, or the ufunc to reduce with."""
    operands: tuple[int, ...] = ()
    is_per_row: bool = False
    is_stored: bool = False


class Geometry(NamedTuple):
    """The kernel's first arguments. The inner sizes of the row index follow, then each step's."""

    rows: int
    length: int
    span: int
    segments: int
    lanes: int
    lane_shift: int
    slots: int
    slot_shift: int


_AHEAD = {1: 8, 2: 4, 3: 4, 4: 4}
"""How many elements of each array a thread loads at a time, by the number of arrays."""

# Divisions are unsigned, which spares the steps that round a negative quotient down.
_PROLOGUE = """\
thread = int64(cuda.threadIdx.x)
lane = (thread >> lane_shift) & (lanes - 1)
group = int64(uint64(cuda.blockIdx.x) // uint64(segments))
segment = int64(cuda.blockIdx.x) - group * segments
row = group * slots + ((thread >> slot_shift) & (slots - 1))
start = segment * span
stop = min(start + span, length) if row < rows else start
is_first = (lane == 0) & (row < rows)
i0 = min(row, rows - 1)"""


def identity(ufunc: str, dtype: DType) -> Any:
    """The result of reducing nothing."""
    if ufunc in ("add", "multiply"):
        return int(ufunc == "multiply")
    if dtype.kind != "int":
        low, high = (False, True) if dtype is dtypes.bool_ else (-float("inf"), float("inf"))
        return low if ufunc == "maximum" else high
    return int(dtype.limits.min if ufunc == "maximum" else dtype.limits.max)


class _Writer:
    def __init__(self, steps: tuple[Step, ...], outer: int) -> None:
        self.steps, self.outer = steps, outer
        self.lines: list[str] = []
        self.stage: list[int] = []
        for step in steps:
            latest = max((self.stage[operand] for operand in step.operands), default=0)
            self.stage.append(latest + (step.kind == "reduce"))

    def add(self, depth: int, *lines: str) -> None:
        self.lines += ["    " * depth + line for line in lines]

    def source(self) -> str:
        parameters = [*Geometry._fields, *(f"n{axis}" for axis in range(1, self.outer))]
        self.add(1, *_PROLOGUE.splitlines())
        for axis in reversed(range(1, self.outer)):
            self.add(1, f"rest = int64(uint64(i0) // uint64(n{axis}))")
            self.add(1, f"i{axis} = i0 - rest * n{axis}", "i0 = rest")
        for at, step in enumerate(self.steps):
            if step.kind == "scalar":
                parameters.append(f"number{at}")
            if step.kind in ("load", "lookup"):
                parameters += self.address(f"in{at}") + [f"jump{at}"] * (step.kind == "lookup")
            if step.is_stored:
                parameters += self.address(f"out{at}")
        for stage in range(max(self.stage) + 1):
            self.row_values(stage)
            self.walk(stage)
        return "\n".join([f"def kernel({', '.join(parameters)}):", *self.lines])

    def address(self, name: str) -> list[str]:
        """Finds where this thread's row starts in an array. Returns the array's parameters."""
        strides = [f"{name}_{axis}" for axis in range(self.outer)]
        terms = (f"i{axis} * {stride}" for axis, stride in enumerate(strides))
        self.add(1, f"{name}_row = {name}_offset + {' + '.join(terms)}")
        return [name, f"{name}_offset", *strides, f"{name}_step"]

    def row_values(self, stage: int) -> None:
        for at, step in enumerate(self.steps):
            if step.is_per_row and self.stage[at] == stage:
                if step.kind == "load":
                    self.add(1, f"x{at} = in{at}[in{at}_row]")
                self.compute(1, at)
                if step.is_stored:
                    self.add(1, "if is_first:")
                    self.store(2, at, "segment")

    def walk(self, stage: int) -> None:
        """One pass along the row, which feeds a stage's reductions and stores its elements."""
        numbered = list(enumerate(self.steps))
        sums = [
            at for at, step in numbered if step.kind == "reduce" and self.stage[at] == stage + 1
        ]
        stores = [
            at for at, s in numbered if s.is_stored and not s.is_per_row and self.stage[at] == stage
        ]
        needed = {*stores, *(self.steps[at].operands[0] for at in sums)}
        if not needed:
            return
        for at, step in reversed(numbered):
            if at in needed and not step.is_per_row:
                needed.update(step.operands)
        body = [at for at in sorted(needed) if not self.steps[at].is_per_row]
        for at in sums:
            step = self.steps[at]
            start = constant(identity(step.detail, step.dtype), step.dtype.accumulator)
            self.add(1, f"total{at} = {start}")

        # Memory is kept busy only if a thread has several loads in flight before it uses the first.
        loads = [at for at in body if self.steps[at].kind == "load"]
        ahead = _AHEAD.get(len(loads), 2)
        self.add(1, "j = start + lane", "while j < stop:")
        for k in range(ahead):
            self.add(2, f"k = min(j + {k} * lanes, stop - 1)")
            self.add(2, *(f"x{at}{'_' * k} = in{at}[in{at}_row + k * in{at}_step]" for at in loads))
        self.add(2, f"left = {ahead}", "while left > 0:", "    if j < stop:")
        for at in body:
            self.compute(4, at)
        for at in stores:
            self.store(4, at, "j")
        for at in sums:
            self.combine(4, at, f"v{self.steps[at].operands[0]}")
        for at in loads:
            self.add(3, *(f"x{at}{'_' * k} = x{at}{'_' * (k + 1)}" for k in range(ahead - 1)))
        self.add(3, "j += lanes", "left -= 1")
        for at in sums:
            self.across_lanes(at)

    def compute(self, depth: int, at: int) -> None:
        step = self.steps[at]
        operands = [f"v{operand}" for operand in step.operands]
        if step.kind == "apply":
            self.add(depth, *(line.format(*operands, y=f"v{at}") for line in step.detail.lines))
            if step.detail.rounds:
                self.add(depth, f"v{at} = {rounded(f'v{at}', step.dtype)}")
        elif step.kind == "scalar":
            self.add(depth, f"v{at} = {from_argument(f'number{at}', step.dtype)}")
        elif step.kind == "reduce":
            self.add(depth, f"v{at} = {rounded(f'total{at}', step.dtype)}")
        else:
            if step.kind == "lookup":
                along = "" if step.is_per_row else f" + j * in{at}_step"
                place = f"in{at}_row{along} + int64({operands[0]}) * jump{at}"
                self.add(depth, f"x{at} = in{at}[{place}]")
            self.add(depth, f"v{at} = {decoded(f'x{at}', step.dtype)}")

    def store(self, depth: int, at: int, position: str) -> None:
        element = encoded(f"v{at}", self.steps[at].dtype)
        self.add(depth, f"out{at}[out{at}_row + {position} * out{at}_step] = {element}")

    def combine(self, depth: int, at: int, other: str) -> None:
        dtype = self.steps[at].dtype.accumulator
        expression = expression_for(self.steps[at].detail, dtype)
        assert expression is not None
        self.add(depth, f"total{at} = {dtype.name}({expression.format(f'total{at}', other)})")

    def across_lanes(self, at: int) -> None:
        """A tree in shared memory. Its order is fixed, so every run gives the same bits."""
        dtype = self.steps[at].dtype.accumulator
        self.add(1, f"shared{at} = cuda.shared.array({THREADS}, {dtype.name})")
        self.add(1, f"shared{at}[thread] = total{at}", "cuda.syncthreads()")
        self.add(1, "half = lanes >> 1", "while half > 0:", "    if lane < half:")
        self.add(3, f"other{at} = shared{at}[thread + (half << lane_shift)]")
        self.combine(3, at, f"other{at}")
        self.add(3, f"shared{at}[thread] = total{at}")
        self.add(2, "cuda.syncthreads()", "half >>= 1")
        self.add(1, f"total{at} = shared{at}[thread - (lane << lane_shift)]")


@cache
def fused_kernel(steps: tuple[Step, ...], outer: int) -> Kernel:
    return Kernel.from_source(_Writer(steps, outer).source())
