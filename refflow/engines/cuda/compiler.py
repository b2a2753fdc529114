"""Compiles kernels with Numba, and keeps their machine code on disk."""

import hashlib
import os
import re
import tempfile
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from cuda.core import Linker, LinkerOptions, ObjectCode
from numba import cuda
from numba.cuda import libdevice, types

from refflow.engines.cuda.kernels import THREADS, Argument, Kernel, Pointer, stored_as

Capability = tuple[int, int]

# Numba-CUDA 0.30 looks this alias up when it first compiles, and numpy 2.5 has dropped it.
vars(np).setdefault("row_stack", np.vstack)


def parameter_types(arguments: Sequence[Argument]) -> tuple[str, ...]:
    return tuple(
        f"{stored_as(x.dtype).name}*"
        if isinstance(x, Pointer)
        else "float64"
        if isinstance(x, float)
        else "int64"
        for x in arguments
    )


def to_ptx(kernel: Kernel, parameters: Sequence[str], capability: Capability) -> str:
    """This needs no GPU and no driver."""

    def numba_type(name: str) -> Any:
        return (
            types.CPointer(getattr(types, name[:-1]))
            if name.endswith("*")
            else getattr(types, name)
        )

    signature = types.void(*map(numba_type, parameters))
    ptx, _ = cuda.compile_ptx(
        kernel.build(libdevice), signature, cc=capability, launch_bounds=THREADS
    )
    # Numba's name for it depends on what the process compiled before.
    (mangled,) = re.findall(r"\.entry (\S+)\(", ptx)
    return str(ptx).replace(mangled, kernel.name)


@cache
def _folder() -> Path:
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return root / "refflow" / f"numba-cuda-{version('numba-cuda')}"


def cache_path(kernel: Kernel, parameters: Sequence[str], capability: Capability) -> Path:
    key = hashlib.sha256(f"{kernel.fingerprint}{parameters}{capability}".encode()).hexdigest()
    return _folder() / f"{kernel.name}.{key[:32]}"


def machine_code(kernel: Kernel, parameters: Sequence[str], capability: Capability) -> bytes:
    """A cubin that holds the one kernel. A cached one that is damaged is compiled again."""
    path = cache_path(kernel, parameters, capability)
    if path.is_file():
        content = path.read_bytes()
        if hashlib.sha256(content[32:]).digest() == content[:32]:
            return content[32:]
    ptx = ObjectCode.from_ptx(to_ptx(kernel, parameters, capability).encode())
    options = LinkerOptions(arch="sm_{}{}".format(*capability))
    code = bytes(Linker(ptx, options=options).link("cubin").code)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
        draft.write(hashlib.sha256(code).digest() + code)
    Path(draft.name).replace(path)
    return code
