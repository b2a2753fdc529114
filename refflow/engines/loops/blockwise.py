"""Runs a program with numpy, block by block, in buffers that stay in the cache."""

import math
import threading
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial, reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from refflow.core.dtypes import Array
from refflow.engines import halves, threads
from refflow.engines.loops.steps import CLIP, Program, Step
from refflow.engines.loops.walk import Walk, blocks

BLOCK_BYTES = 2**18
_SHARED_BLOCK = 2**18
"""Elements. Threads take turns with the GIL between two steps, so each step must be long."""
LEAST_SHARE = 2**16
_LONG_ROW = 256
_CACHE_LINE = 64


def _select(condition: Array, a: Array, b: Array, out: Array) -> None:
    """Selects the bits by arithmetic, because `np.where` branches on each element."""
    unsigned = f"u{out.itemsize}"
    a, b, bits = a.view(unsigned), b.view(unsigned), out.view(unsigned)
    if not a.ndim and b.ndim:
        condition, a, b = ~condition, b, a
    is_zero = not b.ndim and not b
    if is_zero or not a.ndim:
        np.copyto(bits, condition.view(np.uint8))
        bits *= a if is_zero else a ^ b
    else:
        np.bitwise_xor(a, b, bits)
        bits *= condition.view(np.uint8).astype(unsigned)
    if not is_zero:
        bits ^= b


def _cast(x: Array, out: Array) -> None:
    np.copyto(out, x, "unsafe")


def _there_and_back(dtype: np.dtype[Any], x: Array, out: Array) -> None:
    np.copyto(out, x.astype(dtype))


def _take(table: Array, index: Array, out: Array) -> None:
    table.take(index, None, out, "wrap")


@cache
def _counting(bits: int) -> Array:
    return np.arange(2**bits)


def _count(first: int, out: Array) -> None:
    np.add(_counting((out.size - 1).bit_length())[: out.size].reshape(out.shape), first, out)


def _by_keyword(ufunc: np.ufunc, a: Array, b: Array, out: Array) -> None:
    ufunc(a, b, out=out)


def _function(step: Step, source: np.dtype[Any], is_scalar: bool) -> Callable[..., Any]:
    """It takes the operands, and then the array to write."""
    match step.kind:
        case "ufunc" if step.detail in (np.maximum, np.minimum):
            return partial(_by_keyword, step.detail)
        case "ufunc":
            ufunc: np.ufunc = step.detail
            return np.logical_xor if ufunc is np.not_equal and source.kind == "b" else ufunc
        case "position":
            return _count
        case "select":
            return _select
        case "take":
            return partial(_take, step.detail())
        case "rounded" if step.detail == np.float16 and not is_scalar:
            return halves.round_to_half
        case "rounded":
            return partial(_there_and_back, step.detail)
    quick = {"ef": halves.widen, "fe": halves.narrow}
    return _cast if is_scalar else quick.get(source.char + step.dtype.char, _cast)


_CHEAP = {CLIP} | {
    getattr(np, name)
    for name in """add subtract multiply divide negative absolute maximum minimum floor ceil trunc
    rint equal not_equal greater greater_equal less less_equal logical_and logical_or logical_not
    bitwise_and bitwise_or bitwise_xor invert left_shift right_shift""".split()
}


def passes(program: Program) -> float:
    """About how long it takes, where one addition of float32 in the cache takes one."""

    def cost(step: Step) -> float:
        has_half = np.float16 in (step.dtype, *(program.steps[x].dtype for x in step.operands))
        if step.kind in ("constant", "view"):
            return 0
        if step.kind in ("take", "rounded") or has_half:
            return 8
        is_slow = step.kind == "ufunc" and step.detail not in _CHEAP
        return (6 if is_slow else 3 if step.kind == "select" else 1) * step.dtype.itemsize / 4

    return sum(map(cost, program.steps))


class _Buffers(threading.local):
    """Each starts on a cache line, which numpy's own arrays do not."""

    def __init__(self) -> None:
        self._memory: dict[int, Array] = {}

    def take(self, slot: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if len(self._memory.get(slot, ())) < size:
            memory = np.empty(size + _CACHE_LINE, np.uint8)
            self._memory[slot] = memory[-memory.ctypes.data % _CACHE_LINE :]
        return np.ndarray(shape, dtype, self._memory[slot])


_buffers = _Buffers()


class _Instruction(NamedTuple):
    at: int
    function: Callable[..., Any] | None
    """A view has none."""
    operands: tuple[int, ...]
    """-1 stands for the position of the block's first element."""
    dtype: np.dtype[Any]
    slot: int | None
    """The buffer to write. A step on operands that repeat makes a small array of its own."""
    output: int | None


@lru_cache(maxsize=1024)
def _instructions(program: Program, extents: tuple[int, ...]) -> list[_Instruction]:
    """An array's extent has a bit for each axis along which it changes. An output's has all."""
    steps, full = program.steps, extents[-1]
    extent: list[int] = []
    owner: list[int] = []
    last_use: dict[int, int] = {}
    for at, step in enumerate(steps):
        own = [extents[step.detail]] if step.kind == "input" else [extent[x] for x in step.operands]
        extent.append(reduce(or_, own, full if step.kind == "position" else 0))
        owner.append(owner[step.operands[0]] if step.kind == "view" else at)
        last_use.update((owner[x], at) for x in step.operands)

    found, slots, free, count = [], dict[int, int](), list[int](), 0
    for at, step in enumerate(steps):
        if not step.computes:
            continue
        spent = [x for x in dict.fromkeys(owner[x] for x in step.operands) if last_use[x] == at]
        spent = [x for x in spent if x in slots]
        is_in_place = step.kind in ("ufunc", "rounded")
        reused = [
            x for x in spent if is_in_place and steps[x].dtype.itemsize == step.dtype.itemsize
        ]
        output = program.outputs.index(at) if at in program.outputs else None
        if extent[at] == full and output is None and step.kind != "view":
            slots[at] = slots[reused[0]] if reused else free.pop() if free else count
            count = max(count, slots[at] + 1)
        free += [slots[x] for x in spent if slots[x] != slots.get(at)]
        source = steps[step.operands[0] if step.operands else at].dtype
        function = None if step.kind == "view" else _function(step, source, not extent[at])
        if output is not None and extent[at] != full and step.kind not in ("ufunc", "select"):
            function = partial(_stretched, function)
        sources = step.operands or (-1,)
        found.append(_Instruction(at, function, sources, step.dtype, slots.get(at), output))
    return found


def _stretched(function: Any, x: Array, out: Array) -> None:
    function(x, small := np.empty(x.shape, out.dtype))
    np.copyto(out, small)


class Blockwise:
    """A program on arrays that lie in one way. They are its inputs, and then its outputs."""

    def __init__(self, program: Program, walk: Walk, is_shared: bool) -> None:
        self._walk, self._first_output = walk, len(walk.paths) - len(program.outputs)
        extents = (sum(bool(step) << at for at, step in enumerate(x.strides)) for x in walk.paths)
        self._instructions = _instructions(program, tuple(extents))
        self._inputs = [(at, x.detail) for at, x in enumerate(program.steps) if x.kind == "input"]
        self._constants: list[Any] = [
            np.frombuffer(x.detail, x.dtype).reshape(()) if x.kind == "constant" else None
            for x in program.steps
        ]
        most = self._block_size(program, is_shared)
        self._is_shared = is_shared
        self._blocks = [
            (first, [_within(block, x.shape) if any(x.strides) else None for x in walk.paths])
            for first, block in blocks(walk.shape, most)
        ]
        # numpy copies an operand that repeats into a buffer, unless a row is longer than that.
        self._buffer_size = _LONG_ROW if walk.shape[-1] >= _LONG_ROW else np.getbufsize()

    def _block_size(self, program: Program, is_shared: bool) -> int:
        """No element depends on it, so it may follow the number of threads."""
        size, rows = self._walk.size, self._walk.shape[0]
        share = size // threads.count() if is_shared else size
        if [isinstance(x.function, np.ufunc) for x in self._instructions] == [True]:
            return share + size // max(rows, 16) + 1  # one pass needs no cache, nor a buffer
        if is_shared:
            return min(_SHARED_BLOCK, max(share, LEAST_SHARE))
        return BLOCK_BYTES // max(4, *(x.dtype.itemsize for x in program.steps if x.computes))

    def __call__(self, arrays: Sequence[Array]) -> None:
        work = partial(self._run, self._walk.views(arrays))
        threads.each(work, self._blocks, self._is_shared)

    def _run(self, views: list[Array], block: tuple[int, list[Any]]) -> None:
        first, places = block
        parts = [x if at is None else x[at] for x, at in zip(views, places, strict=True)]
        values: list[Any] = [*self._constants, first]
        shape = parts[-1].shape
        for at, position in self._inputs:
            values[at] = parts[position]
        if len(shape) > 1:
            np.setbufsize(self._buffer_size)
        for at, function, sources, dtype, slot, output in self._instructions:
            operands = [values[x] for x in sources]
            if function is None:
                values[at] = operands[0].view(dtype)
                continue
            if slot is not None:
                out = _buffers.take(slot, shape, dtype)
            elif output is not None:
                out = parts[self._first_output + output]
            else:
                out = np.empty(np.broadcast(*operands).shape, dtype)
            function(*operands, out)
            values[at] = out


def _within(block: tuple[slice, ...], shape: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(None) if size == 1 else cut for cut, size in zip(block, shape, strict=False))
