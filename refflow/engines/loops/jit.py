"""The jit engine: the numpy engine, with its hot loops compiled by LLVM, through Numba's llvmlite.

They give the bits that numpy gives, so no result depends on when a loop is compiled.
"""

import ctypes
import importlib.util
import math
import threading
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from refflow.core.dtypes import Array
from refflow.core.errors import RefflowError
from refflow.engines import threads
from refflow.engines.host import NumpyEngine
from refflow.engines.loops.blockwise import passes
from refflow.engines.loops.instructions import LANES, Unsupported
from refflow.engines.loops.kernel import TILE, Access, Kernel
from refflow.engines.loops.loop import Runner
from refflow.engines.loops.steps import Program, Step
from refflow.engines.loops.walk import Path, Walk

WORTH_COMPILING = 2**30
"""Passes times elements. numpy takes ten times as long for them as LLVM takes for a loop."""
_LOOPS_TO_LOAD_LLVM = 16
"""Loading it takes as long as compiling so many."""
WORTH_SHARING = 2**22
_SHARES_PER_THREAD = 2


class _CallInfo(ctypes.Structure):
    """What numpy documents under `ufunc._get_strided_loop`."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("loop", "context", "data")),
        ("needs_python", ctypes.c_bool),
    )


@cache
def _inner_loop(ufunc: Any, dtypes: tuple[np.dtype[Any], ...]) -> tuple[object, list[int]]:
    """The pointers, and the capsule that keeps them valid."""
    _, capsule = ufunc._resolve_dtypes_and_context(dtypes)
    ufunc._get_strided_loop(capsule)
    signature = ctypes.PYFUNCTYPE(ctypes.POINTER(_CallInfo), ctypes.py_object, ctypes.c_char_p)
    opened = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
    info = opened(capsule, b"numpy_1.24_ufunc_call_info").contents
    if info.needs_python or (ufunc is np.power and dtypes[0].kind != "f"):  # it may raise
        raise Unsupported
    return capsule, [info.loop, info.context or 0, info.data or 0]


def _pointers(program: Program, step: Step) -> list[int]:
    if step.kind == "take":
        return [step.detail().ctypes.data]
    dtypes = (*(program.steps[x].dtype for x in step.operands), step.dtype)
    return _inner_loop(step.detail, dtypes)[1]


class _Function(NamedTuple):
    call: Any
    pointers: list[int]


class _Llvm:
    def __init__(self) -> None:
        from llvmlite import binding

        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        features = binding.get_host_cpu_features()
        machine = binding.Target.from_default_triple().create_target_machine(
            cpu=binding.get_host_cpu_name(), features=features.flatten(), jit=True
        )
        self._has_float16 = features.get("f16c", True)  # only x86 names it, and may lack it
        self._parse = binding.parse_assembly
        self._engine = binding.create_mcjit_compiler(self._parse(""), machine)
        self._count = 0

    def compiled(self, program: Program, accesses: Sequence[Access], axes: int) -> _Function:
        self._count += 1
        kernel = Kernel(name := f"loop{self._count}", program, accesses, axes)
        if "half>" in kernel.source and not self._has_float16:
            raise Unsupported
        pointers = [x for at in kernel.calls for x in _pointers(program, program.steps[at])]
        module = self._parse(kernel.source)
        module.verify()
        self._engine.add_module(module)
        self._engine.finalize_object()
        arrays = [ctypes.c_void_p] * (1 + len(accesses))
        signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, *arrays)
        return _Function(signature(self._engine.get_function_address(name)), pointers)


def _access(path: Path, dtype: np.dtype[Any]) -> Access:
    if path.strides[-1]:
        return "contiguous" if path.strides[-1] == dtype.itemsize else "strided"
    return "row" if any(path.strides) else "scalar"


class Compiler:
    def __init__(self, patience: int = WORTH_COMPILING) -> None:
        """A loop is compiled once numpy has done `patience` of work on it."""
        self._patience = patience
        self._functions: dict[Hashable, _Function | None] = {}
        self._work: Counter[int] = Counter()
        self._all_work = 0
        self._compiling = threading.Lock()
        self._llvm = cache(_Llvm)

    def __call__(self, program: Program, walk: Walk, meanwhile: Runner) -> Runner:
        dtypes = {x.detail: x.dtype for x in program.steps if x.kind == "input"}
        first_output = len(walk.paths) - len(program.outputs)
        dtypes |= {at: program.steps[y].dtype for at, y in enumerate(program.outputs, first_output)}
        accesses = tuple(
            _access(path, dtypes[at]) if at in dtypes else "scalar"
            for at, path in enumerate(walk.paths)
        )
        if not _suits(program, walk, accesses):
            return meanwhile
        key, work = (program, accesses, len(walk.shape)), math.ceil(passes(program) * walk.size)
        runner: Runner | None = None

        def run(arrays: Sequence[Array]) -> None:
            nonlocal runner
            if runner is None and self._is_hot(key, work):
                function = self._function(key)
                runner = _Tiles(function, walk, work >= WORTH_SHARING) if function else meanwhile
            (runner or meanwhile)(arrays)

        return run

    def _is_hot(self, key: Hashable, work: int) -> bool:
        self._work[hash(key)] += work
        self._all_work += work
        is_worth_loading = self._all_work >= _LOOPS_TO_LOAD_LLVM * self._patience
        return is_worth_loading and self._work[hash(key)] >= self._patience

    def _function(self, key: tuple[Program, Sequence[Access], int]) -> _Function | None:
        with self._compiling:
            if key not in self._functions:
                try:
                    self._functions[key] = self._llvm().compiled(*key)
                except Unsupported:
                    self._functions[key] = None
            return self._functions[key]


def _suits(program: Program, walk: Walk, accesses: Sequence[Access]) -> bool:
    """numpy may take another inner loop for a reversed array, or an exponent that repeats."""
    has_power = any(step.detail is np.power for step in program.steps)
    return (
        walk.shape[-1] >= LANES
        and set(accesses[-len(program.outputs) :]) == {"contiguous"}
        and all(stride >= 0 for path in walk.paths for stride in path.strides)
        and not (has_power and "row" in accesses)
    )


class _Tiles:
    def __init__(self, function: _Function, walk: Walk, is_shared: bool) -> None:
        strides = [stride for path in walk.paths for stride in path.strides]
        numbers = [*walk.shape, *strides, *function.pointers]
        self._call, self._numbers = function.call, (ctypes.c_int64 * len(numbers))(*numbers)
        count = math.prod(walk.shape[:-1]) * -(-walk.shape[-1] // TILE)
        shares = threads.count() * _SHARES_PER_THREAD if is_shared else 1
        self._spans = threads.spans(count, -(-count // shares))

    def __call__(self, arrays: Sequence[Array]) -> None:
        threads.each(partial(self._run, [x.ctypes.data for x in arrays]), self._spans)

    def _run(self, addresses: list[int], span: slice) -> None:
        self._call(span.start, span.stop, self._numbers, *addresses)


def create(patience: int = WORTH_COMPILING) -> NumpyEngine:
    if importlib.util.find_spec("llvmlite") is None:
        raise RefflowError("the jit engine needs llvmlite: install refflow with its `jit` extra")
    engine = NumpyEngine()
    engine.compiler = Compiler(patience)
    return engine
