"""A stand-in for an NVIDIA driver and GPU, which runs the PTX that Numba compiles on the CPU.

Numba's simulator runs a kernel as Python. This also meets Numba's typing, libdevice and the calls
of the driver. It knows nothing of a GPU's speed, of its races, or of what ptxas makes of PTX.

    PYTHONPATH=tests refflow check --backend support.emulator:EmulatedCuda \\
        --tier quick --timeout 600
    PYTHONPATH=tests python -m support.emulator SCRIPT [ARGUMENTS]
"""

import ctypes
import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

from conformance.backends.refflow_engines import CudaBackend
from support.emulator.ptx import translated

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "refflow-emulated"


def _library(key, source, *flags):
    """The path of a shared library, which is built from `source()` unless it has been."""
    digest = hashlib.sha256(key.encode())
    for name in ("ptx.py", "device.h"):
        digest.update((HERE / name).read_bytes())
    path = CACHE / f"{digest.hexdigest()[:32]}.so"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            draft = Path(folder) / "draft.so"
            command = ["cc", "-shared", "-fPIC", "-w", "-I", HERE, *flags, "-x", "c", "-", "-lm"]
            subprocess.run([*command, "-o", draft], input=source(), text=True, check=True)
            draft.replace(path)
    return path


def install():
    """Call it before the engine is loaded. It gives the kernels that are launched, as they are."""
    driver = (HERE / "driver.c").read_text()
    ctypes.CDLL(_library(driver, lambda: driver, "-Wl,-soname,libcuda.so.1"))
    from refflow.engines.cuda import compiler, gpu

    launched = []

    def machine_code(kernel, parameters, capability):
        launched.append(kernel)
        key = f"{kernel.fingerprint}{parameters}{compiler._folder().name}"
        path = _library(key, lambda: translated(compiler.to_ptx(kernel, parameters, capability)))
        return bytes(path) + b"\0"

    gpu.machine_code = machine_code
    gpu.Gpu.has_prepared = lambda *_: True  # the background compilers would make real machine code
    return launched


class EmulatedCuda(CudaBackend):
    def __init__(self):
        install()
        super().__init__()
