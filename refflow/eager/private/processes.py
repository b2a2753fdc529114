"""What `oneflow.multiprocessing` adds to the standard module. Tensors pass as copies."""

import multiprocessing
import traceback
from collections.abc import Callable
from multiprocessing.connection import wait
from typing import Any


class ProcessRaisedException(Exception):
    pass


class ProcessExitedException(Exception):
    pass


def set_sharing_strategy(new_strategy: str) -> None:
    """No memory is shared, so either strategy gives the same."""
    if new_strategy not in ("file_descriptor", "file_system"):
        raise ValueError(f"there is no sharing strategy {new_strategy!r}")


def _reporting(fn: Callable[..., Any], index: int, args: tuple[Any, ...], pipe: Any) -> None:
    try:
        fn(index, *args)
    except Exception:
        pipe.send(traceback.format_exc()[-8000:])  # more could fill the pipe, and block
        raise SystemExit(1) from None


class ProcessContext:
    def __init__(self, processes: list[Any], pipes: list[Any]) -> None:
        self.processes, self._pipes = processes, pipes
        self._running = {process.sentinel: index for index, process in enumerate(processes)}

    def pids(self) -> list[int]:
        return [process.pid for process in self.processes]

    def join(self, timeout: float | None = None) -> bool:
        """Waits for a process to end, and says whether all have. A failure ends the others."""
        for sentinel in wait(list(self._running), timeout) if self._running else ():
            process = self.processes[index := self._running.pop(sentinel)]
            process.join()
            if process.exitcode:
                for other in self.processes:
                    other.terminate()
                    other.join()
                reader, _ = self._pipes[index]
                if reader.poll():
                    raise ProcessRaisedException(f"process {index} failed:\n{reader.recv()}")
                raise ProcessExitedException(f"process {index} ended with {process.exitcode}")
        return not self._running


def spawn(
    fn: Callable[..., Any],
    args: tuple[Any, ...] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Runs `fn(index, *args)` in each of `nprocs` processes, which are no ranks."""
    starter: Any = multiprocessing.get_context(start_method)
    pipes = [starter.Pipe(duplex=False) for _ in range(nprocs)]
    processes = [
        starter.Process(target=_reporting, args=(fn, index, args, writer), daemon=daemon)
        for index, (_, writer) in enumerate(pipes)
    ]
    for process in processes:
        process.start()
    started = ProcessContext(processes, pipes)
    while join and not started.join():
        pass
    return None if join else started


start_processes = spawn
