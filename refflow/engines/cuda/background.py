"""Compiles kernels into the cache on all cores, while the program goes on without them.

Numba holds a lock for the whole process, so each compiler is a process: this module, run as one.
"""

import contextlib
import json
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from queue import SimpleQueue

from refflow.engines.cuda.compiler import Capability, cache_path, machine_code, parameter_types
from refflow.engines.cuda.kernels import Argument, Kernel


class Compilers:
    """A compiler ends when its input does, so none outlasts the program by more than one kernel."""

    def __init__(self, capability: Capability) -> None:
        self._capability = capability
        self._finished: dict[Kernel, threading.Event] = {}
        self._jobs: SimpleQueue[tuple[str, threading.Event]] = SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._cores = threading.Semaphore(len(os.sched_getaffinity(0)))

    def have_finished(self, kernel: Kernel, arguments: Sequence[Argument]) -> bool:
        """Also if they have failed: the launch then compiles it again, and reports the cause."""
        if kernel not in self._finished:
            finished = self._finished[kernel] = threading.Event()
            signature = parameter_types(arguments), self._capability
            if cache_path(kernel, *signature).is_file():
                finished.set()
            else:
                self._jobs.put((json.dumps([kernel.source, *signature]), finished))
                if not self._idle.acquire(blocking=False) and self._cores.acquire(blocking=False):
                    threading.Thread(target=self._feed, args=[_compiler()], daemon=True).start()
        return self._finished[kernel].is_set()

    def _feed(self, compiler: "subprocess.Popen[str]") -> None:
        assert compiler.stdin is not None and compiler.stdout is not None
        while True:
            job, finished = self._jobs.get()
            with contextlib.suppress(OSError):
                print(job, file=compiler.stdin, flush=True)
                compiler.stdout.readline()
            self._idle.release()
            finished.set()


def _compiler() -> "subprocess.Popen[str]":
    """It has its own session, so that a Ctrl-C which the program survives does not end it."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        start_new_session=True,
    )


if __name__ == "__main__":
    for source, parameters, capability in map(json.loads, sys.stdin):
        machine_code(Kernel.from_source(source), tuple(parameters), tuple(capability))
        print(flush=True)
