"""Judges cases side by side. Each further job is a process with a backend of its own.

Expanding a golden and judging an answer cost more than a quick backend does, so threads alone
would leave the other cores idle.
"""

import contextlib
import multiprocessing
import queue
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from multiprocessing.connection import Connection

from conformance.goldens.suite import Stored
from conformance.judging.judge import Verdict
from conformance.running.protocol import Backend, BackendError
from conformance.running.runner import verdict_on

Job = Callable[[int], Verdict]
"""Judges the case at a position."""


def _serve(
    open_backend: Callable[[], Backend],
    judge: Callable[[Backend, int], Verdict],
    ours: Connection,
    theirs: Connection,
) -> None:
    theirs.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the first process decides when the run ends
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with contextlib.closing(open_backend()) as backend, contextlib.suppress(EOFError, OSError):
        while True:
            position = ours.recv()
            try:
                outcome: Verdict | Exception = judge(backend, position)
            except Exception as error:
                outcome = error
            ours.send(outcome)


@contextlib.contextmanager
def _forked(
    open_backend: Callable[[], Backend], judge: Callable[[Backend, int], Verdict]
) -> Iterator[Job]:
    ours, theirs = multiprocessing.Pipe()
    fork = multiprocessing.get_context("fork")
    process = fork.Process(target=_serve, args=(open_backend, judge, theirs, ours))
    process.start()
    theirs.close()

    def job(position: int) -> Verdict:
        try:
            ours.send(position)
            outcome: Verdict | Exception = ours.recv()
        except (EOFError, OSError):
            raise BackendError("one of the judge's own processes was killed") from None
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    try:
        yield job
    finally:
        process.terminate()
        process.join()


@contextlib.contextmanager
def running(
    first: Backend,
    open_backend: Callable[[], Backend],
    count: int,
    cases: Sequence[Stored],
    with_gradients: bool,
) -> Iterator[Iterator[Verdict]]:
    """Verdicts as `count` jobs reach them. No other thread may run yet, since it forks."""

    def judge(backend: Backend, position: int) -> Verdict:
        case_id, group = cases[position]
        return verdict_on(backend, group[case_id], with_gradients)

    with contextlib.ExitStack() as stack:
        others = [stack.enter_context(_forked(open_backend, judge)) for _ in range(count - 1)]
        verdicts = _verdicts([partial(judge, first), *others], len(cases))
        yield stack.enter_context(contextlib.closing(verdicts))


def _verdicts(jobs: Sequence[Job], count: int) -> Generator[Verdict, None, None]:
    # Neighbouring cases need the same kernels, which backends that compile would all build at once.
    stretch = -(-count // len(jobs))
    pending = iter([at for start in range(stretch) for at in range(start, count, stretch)])
    finished: queue.SimpleQueue[Verdict | BaseException] = queue.SimpleQueue()
    is_over = threading.Event()

    def work(job: Job) -> None:
        try:
            while not is_over.is_set() and (position := next(pending, None)) is not None:
                finished.put(job(position))
        except BaseException as error:
            finished.put(error)

    try:
        for job in jobs:
            threading.Thread(target=work, args=(job,), daemon=True).start()
        for _ in range(count):
            if isinstance(outcome := finished.get(), BaseException):
                raise outcome
            yield outcome
    finally:
        is_over.set()
