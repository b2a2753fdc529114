"""What a forked worker would share with the program, or could not use, and must have anew."""

import contextlib
import fcntl
import gc
import os
import signal
import stat
from pathlib import Path
from typing import NoReturn

from refflow.core.context import context
from refflow.core.dtypes import Array
from refflow.core.errors import RefflowError
from refflow.core.value import Value
from refflow.eager.tensors import Tensor, wrap
from refflow.eager.threads import set_num_threads
from refflow.engines.host import NumpyEngine
from refflow.engines.loading import ENGINE_VARIABLE
from refflow.runtime import host
from refflow.runtime.graph.tracer import is_traced

_OPEN_FILES = Path("/proc/self/fd")


class Inheritance:
    """Made before the fork. Each worker then calls `take`."""

    def __init__(self) -> None:
        self._positions = _read_positions()
        is_on_gpu = context.engine.holds_data and not isinstance(context.engine, NumpyEngine)
        self._host_copies = _host_copies() if is_on_gpu else None

    def take(self) -> None:
        gc.freeze()  # collecting would copy every page, and finalise the program's garbage
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the program answers Ctrl-C, and ends us
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        set_num_threads(1)
        for descriptor, position in self._positions.items():
            _reopen(descriptor, position)
        # A tool's listeners would write to the program's files, and a trace is not ours either.
        kept = {"engine": context.engine, "grad_enabled": context.grad_enabled}
        vars(context).clear()
        vars(context).update(kept)
        if self._host_copies is not None:
            os.environ[ENGINE_VARIABLE] = "numpy"
            del context.engine
            for tensor, _, array in self._host_copies:
                if array is None:
                    tensor.__class__ = _OutOfReach
                else:
                    tensor.data = wrap(host.from_numpy(array))


def _read_positions() -> dict[int, int]:
    """Of the files open for reading. A fork shares them, so one worker's seek would move all."""
    positions = {}
    for descriptor in [int(path.name) for path in _OPEN_FILES.glob("*")]:
        with contextlib.suppress(OSError):  # such as the listing's own, now closed
            is_read_only = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
            if is_read_only and stat.S_ISREG(os.fstat(descriptor).st_mode):
                positions[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)
    return positions


def _reopen(descriptor: int, position: int) -> None:
    with contextlib.suppress(OSError):  # another thread may have closed it before the fork
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            with open(_OPEN_FILES / str(descriptor), "rb", buffering=0) as own:
                own.seek(position)
                os.dup2(own.fileno(), descriptor, os.get_inheritable(descriptor))


def _host_copies() -> list[tuple[Tensor, Value, Array | None]]:
    """That engine keeps all tensors on the GPU, where a fork can neither read nor free them."""
    held = [(x, x.value) for x in gc.get_objects() if issubclass(type(x), Tensor)]
    return [(x, value, host.to_numpy(value) if _is_on_cpu(x) else None) for x, value in held]


def _is_on_cpu(x: Tensor) -> bool:
    return x.is_local and x.device.type == "cpu" and not is_traced(x.value)


class _OutOfReach(Tensor):
    def __getattribute__(self, name: str) -> NoReturn:
        raise RefflowError("on the cuda engine, a worker can use only local tensors on the CPU")
