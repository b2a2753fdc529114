"""Runs one kernel, and prints each step on the way, so that a failure shows where it lies."""

import faulthandler
import platform
import re
from importlib.metadata import distributions

import numpy as np

from refflow.core import dtypes
from refflow.engines.loading import load_engine

faulthandler.enable()
print("Python", platform.python_version())
for name, version in sorted({(x.name, x.version) for x in distributions() if x.name}):
    if re.match(r"cuda|cupy|num(ba|py$)|torch$|nvidia.(nvvm|nvjit|cuda)", name):
        print(name, version)

load_engine("cuda")
print("The driver has a GPU")


def run_a_kernel():
    from cuda.bindings import driver, nvjitlink
    from numba.cuda.cuda_paths import get_cuda_paths

    from refflow.engines.cuda import arrays, compiler
    from refflow.engines.cuda.kernels import Kernel

    print("The driver's CUDA:", driver.cuDriverGetVersion()[1], "nvJitLink:", nvjitlink.version())
    x = np.arange(1000.0)
    view = arrays.upload(x, dtypes.float64)
    np.testing.assert_array_equal(arrays.download(view), x)
    print("Memory is copied there and back")

    kernel = Kernel.from_source(
        "def kernel(count, x, shift):\n"
        "    at = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x\n"
        "    if at < count:\n"
        "        x[at] = libdevice.sqrt(x[at]) + shift"
    )
    print(*(f"{name}: {get_cuda_paths()[name].info}" for name in ("nvvm", "libdevice")), sep="\n")
    code = compiler.machine_code(kernel, ("int64", "float64*", "float64"), (9, 0))
    print(f"A kernel compiles for sm_90, to {len(code)} bytes")

    arrays.launch_each(kernel, x.size, view.pointer, 0.5)
    np.testing.assert_array_equal(arrays.download(view), np.sqrt(x) + 0.5)
    print("It runs, and its result is right")


run_a_kernel()
