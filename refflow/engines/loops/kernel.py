"""A program as one LLVM function, which walks a range of tiles.

A tile is part of a row. Where a step is left to numpy's inner loop, the steps before it finish the
tile, and leave what is still needed on the stack. A row's last vector overlaps the one before, so
there is no code for remainders.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from refflow.engines.loops import instructions
from refflow.engines.loops.instructions import LANES, Code, Unsupported, element, vector
from refflow.engines.loops.steps import Program

TILE = 1024

Access = Literal["scalar", "row", "contiguous", "strided"]
"""How an array changes along a row: it is one number, one for each row, or a run of elements."""


class Kernel:
    """`@name(first tile, end, numbers, *arrays)`.

    The numbers are the size of each axis and then each array's strides. The three pointers of each
    inner loop in `calls` follow, or the address of its table if it is a `take`.
    """

    def __init__(self, name: str, program: Program, accesses: Sequence[Access], axes: int) -> None:
        self._program, self._accesses, self._axes = program, accesses, axes
        self._code, self._entry = Code(), list[str]()
        self._read = 0
        self._stacked: dict[int, str] = {}
        self.calls: list[int] = []
        self._begin_tile()
        self._write_steps()
        arrays = "".join(f", ptr %array{at}" for at in range(len(accesses)))
        self.source = "\n".join(
            [
                f"define void @{name}(i64 %first, i64 %end, ptr %numbers{arrays}) {{",
                *("entry:", *self._entry, "br label %tile"),
                *("tile:", "%at = phi i64 [%first, %entry], [%next, %done]", *self._code.lines),
                *("br label %done", "done:", "%next = add i64 %at, 1"),
                *("%more = icmp slt i64 %next, %end", "br i1 %more, label %tile, label %exit"),
                *("exit:", "ret void", "}"),
            ]
        )

    def _number(self, type: str = "i64") -> str:
        at, self._read = self._read, self._read + 1
        self._entry.append(f"%place{at} = getelementptr i64, ptr %numbers, i64 {at}")
        self._entry.append(f"%number{at} = load {type}, ptr %place{at}")
        return f"{type} %number{at}"

    def _on_stack(self, bytes: int) -> str:
        self._entry.append(f"%stack{len(self._entry)} = alloca i8, i64 {bytes}, align 64")
        return f"ptr %stack{len(self._entry) - 1}"

    def _moved(self, pointer: str, count: str, unit: str = "i8") -> str:
        return self._code.add("ptr", f"getelementptr {unit}, {pointer}, {count}")

    def _begin_tile(self) -> None:
        """Finds its length, its first element's position, and where that lies in each array."""
        code = self._code
        *outer, row_size = sizes = [self._number() for _ in range(self._axes)]
        strides = [[self._number() for _ in sizes] for _ in self._accesses]
        tiles = code.apply("udiv", code.apply("add", row_size, TILE - 1), TILE)
        row, column = code.apply("udiv", "i64 %at", tiles), code.apply("urem", "i64 %at", tiles)
        last = code.apply("sub", row_size, LANES)
        column = code.call("i64", "smin", code.apply("mul", column, TILE), last)
        self._length = code.call("i64", "smin", code.apply("sub", row_size, column), f"i64 {TILE}")
        self._position = code.apply("add", code.apply("mul", row, row_size), column)
        index = [column]
        for size in reversed(outer[1:]):
            index.insert(0, code.apply("urem", row, size))
            row = code.apply("udiv", row, size)
        index = [row, *index] if outer else index
        self._starts, self._steps = [], [own[-1] for own in strides]
        for at, own in enumerate(strides):
            start = f"ptr %array{at}"
            for count, stride in (
                zip(index, own, strict=True) if self._accesses[at] != "scalar" else ()
            ):
                start = self._moved(start, code.apply("mul", count, stride))
            self._starts.append(start)

    def _write_steps(self) -> None:
        steps = self._program.steps
        run: list[int] = []
        for at, step in enumerate(steps):
            if step.kind == "ufunc" and not self._is_inlined(at):
                self._vector_loop(run, at)
                self._call_numpy(at)
                run = []
            elif step.computes:
                run.append(at)
        self._vector_loop(run, len(steps))

    def _is_inlined(self, at: int) -> bool:
        step = self._program.steps[at]
        sources = [self._program.steps[x] for x in step.operands]
        names = [f"{vector(element(x.dtype))} %x" for x in sources]
        return instructions.ufunc(Code(), step, sources, names) is not None

    def _array_of(self, at: int) -> int | None:
        """The array that a step is read from or written to."""
        step, outputs = self._program.steps[at], self._program.outputs
        if at in outputs:
            return len(self._accesses) - len(outputs) + outputs.index(at)
        return step.detail if step.kind == "input" else None

    def _home(self, at: int) -> str:
        """Where a step's values for this tile lie side by side."""
        if (array := self._array_of(at)) is not None and self._accesses[array] == "contiguous":
            return self._starts[array]
        if at not in self._stacked:
            self._stacked[at] = self._on_stack(TILE * self._program.steps[at].dtype.itemsize)
        return self._stacked[at]

    def _is_scalar(self, at: int) -> bool:
        step = self._program.steps[at]
        if step.kind == "input":
            return self._access(at) == "scalar"
        return step.kind != "position" and all(map(self._is_scalar, step.operands))

    def _vector_loop(self, run: Sequence[int], end: int) -> None:
        """It computes the run, and puts in memory what the steps from `end` on will read."""
        code, steps = self._code, self._program.steps
        later = {x for step in steps[end:] for x in step.operands}
        stored = [at for at in run if at in later or at in self._program.outputs]
        given = steps[end].operands if end < len(steps) else ()
        stored += [x for x in given if not steps[x].computes and self._access(x) != "contiguous"]
        if not stored:
            return
        needed = {*stored, *(x for at in run for x in steps[at].operands)}.difference(run)
        values = {at: self._repeated(at) for at in needed if self._access(at) in ("scalar", "row")}
        last, label = code.apply("sub", self._length, LANES), f"loop{end}"
        code.lines += [f"br label %before{end}", f"before{end}:", f"br label %{label}", f"{label}:"]
        code.lines.append(f"%i{end} = phi i64 [0, %before{end}], [%i{end}.next, %{label}]")
        column = code.call("i64", "smin", f"i64 %i{end}", last)
        values |= {at: self._loaded(at, column) for at in needed.difference(values)}
        for at in run:
            values[at] = self._computed(at, [values[x] for x in steps[at].operands], column)
        for at in stored:
            type, value = element(steps[at].dtype, in_memory=True), values[at]
            value = code.convert("zext", value, type) if steps[at].dtype.kind == "b" else value
            code.lines.append(
                f"store {value}, {self._moved(self._home(at), column, type)}, align 1"
            )
        code.lines.append(f"%i{end}.next = add i64 %i{end}, {LANES}")
        more = code.apply("icmp slt", f"i64 %i{end}.next", self._length)
        code.lines += [f"br {more}, label %{label}, label %after{end}", f"after{end}:"]

    def _access(self, at: int) -> Access:
        step = self._program.steps[at]
        if step.kind == "input":
            return self._accesses[int(step.detail)]
        return "scalar" if step.kind == "constant" else "contiguous"

    def _repeated(self, at: int) -> str:
        code, step = self._code, self._program.steps[at]
        if step.kind == "constant":
            return code.constant(np.frombuffer(step.detail, step.dtype)[0], step.dtype)
        type = element(step.dtype, in_memory=True)
        x = code.broadcast(code.add(type, f"load {type}, {self._starts[step.detail]}, align 1"))
        return code.apply("icmp ne", x, 0) if step.dtype.kind == "b" else x

    def _columns(self, first: str) -> str:
        lanes = f"{vector('i64')} <{', '.join(f'i64 {lane}' for lane in range(LANES))}>"
        return self._code.apply("add", self._code.broadcast(first), lanes)

    def _loaded(self, at: int, column: str) -> str:
        code, step = self._code, self._program.steps[at]
        type = element(step.dtype, in_memory=True)
        if self._access(at) == "strided":
            stride = self._steps[step.detail]
            start = self._moved(self._starts[step.detail], code.apply("mul", column, stride))
            offsets = code.apply("mul", self._columns("i64 0"), code.broadcast(stride))
            x = code.gather(type, start, offsets)
        else:
            place = self._moved(self._home(at), column, type)
            x = code.add(vector(type), f"load {vector(type)}, {place}, align 1")
        return code.apply("icmp ne", x, 0) if step.dtype.kind == "b" else x

    def _computed(self, at: int, operands: list[str], column: str) -> str:
        code, step = self._code, self._program.steps[at]
        sources = [self._program.steps[x] for x in step.operands]
        match step.kind:
            case "position":
                return self._columns(code.apply("add", self._position, column))
            case "cast":
                return instructions.cast(code, operands[0], sources[0].dtype, step.dtype)
            case "rounded":
                half = instructions.cast(code, operands[0], step.dtype, step.detail)
                return instructions.cast(code, half, step.detail, step.dtype)
            case "view" if "b" not in (step.dtype.kind, sources[0].dtype.kind):
                return code.convert("bitcast", operands[0], element(step.dtype))
            case "select":
                return code.select(*operands)
            case "take":
                self.calls.append(at)
                type = element(step.dtype, in_memory=True)
                index = code.convert("trunc", operands[0], "i32")
                x = code.gather(type, self._number("ptr"), index, type)
                return code.apply("icmp ne", x, 0) if step.dtype.kind == "b" else x
            case "ufunc" if found := instructions.ufunc(code, step, sources, operands):
                return found
        raise Unsupported

    def _call_numpy(self, at: int) -> None:
        """As numpy calls it: `loop(context, arrays, &length, strides, data)`."""
        code, steps = self._code, self._program.steps
        operands = [*steps[at].operands, at]
        strides = [
            0 if x != at and self._is_scalar(x) else steps[x].dtype.itemsize for x in operands
        ]
        lists = [list(map(self._home, operands)), [self._length], [f"i64 {x}" for x in strides]]
        places = [self._on_stack(8 * len(values)) for values in lists]
        for place, values in zip(places, lists, strict=True):
            for position, value in enumerate(values):
                code.lines.append(f"store {value}, {self._moved(place, f'i64 {8 * position}')}")
        self.calls.append(at)
        loop, context, data = (self._number("ptr") for _ in range(3))
        code.add("i32", f"call i32 {loop.split()[1]}({context}, {', '.join(places)}, {data})")
