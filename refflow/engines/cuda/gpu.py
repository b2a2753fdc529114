"""A real GPU, through the CUDA driver. All work goes to the default stream."""

import ctypes
import os
import struct
import sys
import threading
from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver

from refflow.core.dtypes import Array
from refflow.core.errors import RefflowError
from refflow.engines.cuda.background import Compilers
from refflow.engines.cuda.compiler import machine_code, parameter_types
from refflow.engines.cuda.kernels import Argument, Buffer, Device, Kernel, Pointer

_LOCAL_RANK_VARIABLES = ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")
_STREAM = driver.CUstream(0)

FUSING_VARIABLE = "REFFLOW_CUDA_FUSE_AFTER"
RUNS_BEFORE_FUSING = 64


def _runs_before_fusing() -> int:
    text = os.environ.get(FUSING_VARIABLE) or str(RUNS_BEFORE_FUSING)
    if not text.isdecimal():
        raise RefflowError(f"{FUSING_VARIABLE} is {text!r}; it must be a whole number, 0 or more")
    return int(text)


def _checked(answer: Sequence[Any]) -> Any:
    status, *results = answer
    if status:
        raise RefflowError(f"the GPU reports {status.name}")
    return results[0] if results else None


class _Loaded:
    """A kernel on the GPU, with a place for its arguments. Each of them takes eight bytes."""

    def __init__(self, code: bytes, name: str, parameters: Sequence[str]) -> None:
        module = _checked(driver.cuModuleLoadData(code))
        self.function = _checked(driver.cuModuleGetFunction(module, name.encode()))
        self.packer = struct.Struct("".join("d" if x == "float64" else "q" for x in parameters))
        self.values = ctypes.create_string_buffer(self.packer.size)
        first = ctypes.addressof(self.values)
        self._places = (ctypes.c_void_p * len(parameters))(
            *range(first, first + self.packer.size, 8)
        )
        self.places = ctypes.addressof(self._places)


class Gpu(Device):
    def __init__(self) -> None:
        self.runs_before_fusing = _runs_before_fusing()
        try:
            (status,) = driver.cuInit(0)
        except RuntimeError as error:
            raise RefflowError(
                "the cuda engine needs an NVIDIA driver, and none is installed"
            ) from error
        if status:
            raise RefflowError(
                f"the cuda engine finds no usable GPU: the driver reports {status.name}"
            )
        # The ranks on one host take its GPUs in turn.
        ordinal = next((int(os.environ[x]) for x in _LOCAL_RANK_VARIABLES if x in os.environ), 0)
        device = _checked(driver.cuDeviceGet(ordinal % _checked(driver.cuDeviceGetCount())))
        self._context = _checked(driver.cuDevicePrimaryCtxRetain(device))
        self._thread = threading.local()
        self._enter()
        names = driver.CUdevice_attribute
        self._capability = (
            _checked(
                driver.cuDeviceGetAttribute(
                    names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device
                )
            ),
            _checked(
                driver.cuDeviceGetAttribute(
                    names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device
                )
            ),
        )
        # By default the pool returns freed memory to the system at every synchronisation.
        keep = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        pool = _checked(driver.cuDeviceGetDefaultMemPool(device))
        _checked(driver.cuMemPoolSetAttribute(pool, keep, driver.cuuint64_t(2**64 - 1)))
        self._loaded: dict[Kernel, _Loaded] = {}
        self._compilers = Compilers(self._capability)
        self._lock = threading.Lock()

    def _enter(self) -> None:
        """A thread must make the context its own before its first call."""
        if not vars(self._thread):
            _checked(driver.cuCtxSetCurrent(self._context))
            self._thread.has_context = True

    def allocate(self, size: int) -> Buffer:
        self._enter()
        status, address = driver.cuMemAllocAsync(max(size, 1), _STREAM)
        if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            _, free, total = driver.cuMemGetInfo()
            raise RefflowError(
                f"the GPU has no memory left for a tensor of {size / 2**30:.2f} GiB: "
                f"{free / 2**30:.2f} of its {total / 2**30:.2f} GiB are free"
            )
        return Buffer(self, int(_checked((status, address))))

    def free(self, address: int, is_exiting: Any = sys.is_finalizing) -> None:
        if not is_exiting():
            self._enter()
            driver.cuMemFreeAsync(address, _STREAM)

    def upload(self, buffer: Buffer, array: Array) -> None:
        _checked(driver.cuMemcpyHtoD(buffer.address, array.ctypes.data, array.nbytes))

    def download(self, buffer: Buffer, start: int, array: Array) -> None:
        self._enter()
        _checked(driver.cuMemcpyDtoH(array.ctypes.data, buffer.address + start, array.nbytes))

    def has_prepared(self, kernel: Kernel, arguments: Sequence[Argument]) -> bool:
        return kernel in self._loaded or self._compilers.have_finished(kernel, arguments)

    def launch(
        self, kernel: Kernel, blocks: int, threads: int, arguments: Sequence[Argument]
    ) -> None:
        self._enter()
        loaded = self._loaded.get(kernel)
        if loaded is None:
            parameters = parameter_types(arguments)
            code = machine_code(kernel, parameters, self._capability)
            loaded = self._loaded[kernel] = _Loaded(code, kernel.name, parameters)
        numbers = [x.buffer.address if isinstance(x, Pointer) else x for x in arguments]
        with self._lock:
            loaded.packer.pack_into(loaded.values, 0, *numbers)
            grid = blocks, 1, 1, threads, 1, 1
            _checked(driver.cuLaunchKernel(loaded.function, *grid, 0, _STREAM, loaded.places, 0))

    def export(self, buffer: Buffer) -> int:
        return int(buffer.address)
