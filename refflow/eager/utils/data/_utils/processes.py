"""A loader's workers: forked processes, each of which answers its own requests in order.

A fork copies a data set whether or not it can be pickled, and only as its pages are written.
"""

import contextlib
import multiprocessing
import os
import pickle
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from queue import SimpleQueue
from typing import Any, NamedTuple

from refflow.eager.utils.data._utils.fetch import Fetcher
from refflow.eager.utils.data._utils.inheritance import Inheritance
from refflow.eager.utils.data._utils.worker import WorkerInfo, become

GRACE_SECONDS = 5.0
"""How long a worker that is told to stop may go on with its batch."""
_POLL_SECONDS = 0.2
_STOP = b""

Initializer = Callable[[int], object] | None
_Running = list[tuple[BaseProcess, Connection]]


class Answer(NamedTuple):
    batch: Any
    error: bytes | None = None
    """Kept pickled, since an error that a frame of its own traceback holds is freed late."""

    def opened(self) -> Any:
        if self.error is not None:
            raise pickle.loads(self.error)
        return self.batch


class Workers:
    """They end on `close`, when this object is dropped, or when the program ends in any way."""

    def __init__(self, fetcher: Fetcher, count: int, seed: int, initializer: Initializer) -> None:
        self._running: _Running = []
        self.close = weakref.finalize(self, _stop, self._running, os.getpid())
        fork, inheritance = multiprocessing.get_context("fork"), Inheritance()
        for id in range(count):
            ours, theirs = fork.Pipe()
            info = WorkerInfo(id, count, seed + id, fetcher.dataset)
            arguments = theirs, os.getpid(), inheritance, info, initializer, fetcher
            process = fork.Process(target=_work, args=arguments, daemon=True)
            with theirs:
                process.start()
            self._running.append((process, ours))

    def ask(self, id: int, *request: Any) -> None:
        with contextlib.suppress(ConnectionError):  # `wait` tells how the worker ended
            self._running[id][1].send_bytes(pickle.dumps(request))

    def wait(self, id: int, timeout: float) -> Answer:
        """The answer to the worker's oldest request. A timeout of 0 is none."""
        return Answer(*pickle.loads(self._received(id, timeout)))

    def _received(self, id: int, timeout: float) -> bytes:
        process, connection = self._running[id]
        deadline = time.monotonic() + (timeout or float("inf"))
        with contextlib.suppress(EOFError, OSError):
            while process.is_alive() or connection.poll():
                if connection.poll(min(_POLL_SECONDS, max(deadline - time.monotonic(), 0))):
                    return connection.recv_bytes()
                if time.monotonic() >= deadline:
                    raise RuntimeError(f"DataLoader timed out after {timeout} seconds")
        process.join(GRACE_SECONDS)
        raise RuntimeError(
            f"DataLoader worker {id} exited unexpectedly, with status {process.exitcode}"
        )


def _stop(running: _Running, owner: int) -> None:
    if os.getpid() != owner:  # a fork has dropped its copy
        return
    for _, connection in running:
        with connection, contextlib.suppress(OSError):
            connection.send_bytes(_STOP)
    deadline = time.monotonic() + GRACE_SECONDS
    for process, _ in running:
        process.join(max(deadline - time.monotonic(), 0))
        process.kill()
        process.join()
    running.clear()


def _work(
    connection: Connection,
    parent: int,
    inheritance: Inheritance,
    info: WorkerInfo,
    initializer: Initializer,
    fetcher: Fetcher,
) -> None:
    """Threads receive and send, so that neither process waits on the other's full pipe."""
    requests: SimpleQueue[bytes] = SimpleQueue()
    stop = threading.Event()
    threading.Thread(target=_listen, args=(connection, parent, requests, stop), daemon=True).start()
    answers: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_send, args=(connection, answers), daemon=True).start()
    failed_start = None
    try:
        inheritance.take()
        become(info)
        if initializer:
            initializer(info.id)
    except Exception as error:
        failed_start = _failure(error, info.id)
    while (request := requests.get()) and not stop.is_set():
        answers.put(failed_start or _answer(fetcher, request, info.id))


def _listen(
    connection: Connection, parent: int, requests: SimpleQueue[bytes], stop: threading.Event
) -> None:
    with contextlib.suppress(EOFError, OSError):
        while os.getppid() == parent:
            if connection.poll(_POLL_SECONDS):
                if (request := connection.recv_bytes()) == _STOP:
                    break
                requests.put(request)
    stop.set()
    requests.put(_STOP)
    time.sleep(GRACE_SECONDS)  # if the program was killed, no one else ends a worker that hangs
    os._exit(1)


def _send(connection: Connection, answers: SimpleQueue[bytes]) -> None:
    with contextlib.suppress(OSError):
        while True:
            connection.send_bytes(answers.get())


def _answer(fetcher: Fetcher, request: bytes, id: int) -> bytes:
    try:
        return pickle.dumps((fetcher.fetch(*pickle.loads(request)), None))
    except Exception as error:
        return _failure(error, id)


def _failure(error: Exception, id: int) -> bytes:
    """The error with the worker's traceback, or a RuntimeError if pickle cannot rebuild it."""
    report = f"Caught {type(error).__name__} in DataLoader worker process {id}.\nOriginal "
    report += "".join(traceback.format_exception(error)).rstrip()
    try:
        error = pickle.loads(pickle.dumps(error))
        error.add_note(report)
    except Exception:
        error = RuntimeError(report)
    return pickle.dumps((None, pickle.dumps(error)))
