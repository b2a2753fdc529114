"""Numba's simulator as a device (`NUMBA_ENABLE_CUDASIM=1`). It is for tests on tiny tensors."""

import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.special
from numba import cuda
from numba.cuda.simulator.kernelapi import FakeCUDAShared

from refflow.core.dtypes import Array
from refflow.engines.cuda.formulas import LIBDEVICE_NAMES
from refflow.engines.cuda.kernels import Argument, Buffer, Device, Kernel, Pointer, stored_as


class _Libdevice:
    """The simulator has no libdevice, so numpy stands in for it."""

    fmul_rn = dmul_rn = np.multiply
    float_as_int = staticmethod(lambda x: np.int64(np.float32(x).view(np.int32)))
    int_as_float = staticmethod(lambda bits: np.int32(bits).view(np.float32))
    float2half_rn = staticmethod(lambda x: np.float16(x).view(np.int16))
    half2float = staticmethod(lambda bits: np.float32(np.int16(bits).view(np.float16)))

    def __init__(self) -> None:
        for ufunc, name in LIBDEVICE_NAMES.items():
            function = getattr(np, ufunc, None) or getattr(scipy.special, ufunc)
            vars(self).update({name: function, f"{name}f": function})


class _Memory:
    """A pointer that, unlike an array, refuses a negative index."""

    def __init__(self, pointer: Pointer) -> None:
        self._elements = pointer.buffer.address.view(stored_as(pointer.dtype).numpy)

    def __getitem__(self, index: int) -> Any:
        assert index >= 0
        return self._elements[index]

    def __setitem__(self, index: int, value: Any) -> None:
        assert index >= 0
        self._elements[index] = value


def _shared_array(block: Any, shape: Any, dtype: Any) -> Any:
    """The simulator's own has a race, in which two threads each get an array to themselves."""
    return block._allocations.setdefault(sys._getframe(1).f_lineno, np.empty(shape, dtype))


class Simulator(Device):
    def __init__(self) -> None:
        FakeCUDAShared.array = _shared_array
        sys.setswitchinterval(2e-4)  # a barrier spins for this long
        self._libdevice = _Libdevice()
        self._functions: dict[Kernel, Callable[..., None]] = {}

    def allocate(self, size: int) -> Buffer:
        """Memory starts as a pattern, so that a read of what nothing wrote shows."""
        return Buffer(self, np.full(size, 0x7B, np.uint8))

    def free(self, address: Any) -> None:
        """numpy frees it."""

    def upload(self, buffer: Buffer, array: Array) -> None:
        buffer.address[:] = array.reshape(-1).view(np.uint8)

    def download(self, buffer: Buffer, start: int, array: Array) -> None:
        array.reshape(-1).view(np.uint8)[:] = buffer.address[start : start + array.nbytes]

    def launch(
        self, kernel: Kernel, blocks: int, threads: int, arguments: Sequence[Argument]
    ) -> None:
        if kernel not in self._functions:
            self._functions[kernel] = kernel.build(self._libdevice)
        values = [
            _Memory(x) if isinstance(x, Pointer) else x if isinstance(x, float) else np.int64(x)
            for x in arguments
        ]
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            cuda.jit(self._functions[kernel])[blocks, threads](*values)

    def export(self, buffer: Buffer) -> int:
        return int(buffer.address.ctypes.data)
