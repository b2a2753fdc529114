"""Judges cases side by side. Each further job is a process with a backend of its own.

Answering a case and judging the result cost more than a quick backend does, so threads alone
would leave the other cores idle.
"""

import contextlib
import multiprocessing
import queue
import signal
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from multiprocessing.connection import Connection

from threadpoolctl import threadpool_limits

from conformance.goldens.tiers import Entry
from conformance.running.examiner import Examiner, Finding, Terms
from conformance.running.protocol import Backend, BackendError
from conformance.running.schedule import Batch, batches
from conformance.running.stopping import raising_on_termination
from refflow.engines import threads

Outcome = tuple[Entry, Finding]
Job = Callable[[Batch], Iterator[Finding]]
"""Gives what it finds for each position in turn."""


@contextlib.contextmanager
def running(
    first: Backend,
    open_backend: Callable[[], Backend],
    count: int,
    entries: Sequence[Entry],
    terms: Terms,
) -> Iterator[Iterator[Outcome]]:
    """Outcomes as `count` jobs reach them. No other thread may run yet, since it forks."""

    def job_on(backend: Backend) -> Job:
        examiner = Examiner(backend, terms)
        return lambda batch: (examiner.finding_on(entries[position]) for position in batch)

    def outcomes(others: list[Job]) -> Generator[Outcome, None, None]:
        own, planned = job_on(first), batches(entries, count)
        huge = [batch for batch in planned if entries[batch[0]].tier == "huge"]
        yield from _outcomes([own, *others], entries, planned[: len(planned) - len(huge)])
        forks.close()  # a huge case needs all the memory
        yield from _outcomes([own], entries, huge)

    with contextlib.ExitStack() as forks:
        if count > 1:
            share = max(threads.core_count() // count, 1)
            forks.enter_context(threadpool_limits(share))
            forks.enter_context(threads.limited(share))
        others = [forks.enter_context(_forked(open_backend, job_on)) for _ in range(count - 1)]
        with contextlib.closing(outcomes(others)) as found:
            yield found


def _outcomes(
    jobs: Sequence[Job], entries: Sequence[Entry], planned: list[Batch]
) -> Iterator[Outcome]:
    pending = iter(planned)
    finished: queue.SimpleQueue[Outcome | BaseException] = queue.SimpleQueue()
    is_over = threading.Event()

    def work(job: Job) -> None:
        try:
            while not is_over.is_set() and (batch := next(pending, None)):
                for position, verdict in zip(batch, job(batch), strict=True):
                    finished.put((entries[position], verdict))
        except BaseException as error:
            finished.put(error)

    try:
        for job in jobs:
            threading.Thread(target=work, args=(job,), daemon=True).start()
        for _ in range(sum(map(len, planned))):
            if isinstance(outcome := finished.get(), BaseException):
                raise outcome
            yield outcome
    finally:
        is_over.set()


@contextlib.contextmanager
def _forked(open_backend: Callable[[], Backend], job_on: Callable[[Backend], Job]) -> Iterator[Job]:
    ours, theirs = multiprocessing.Pipe()
    fork = multiprocessing.get_context("fork")
    process = fork.Process(target=_serve, args=(open_backend, job_on, theirs, ours))
    process.start()
    theirs.close()

    def job(batch: Batch) -> Iterator[Finding]:
        with _naming_a_kill():
            ours.send(batch)
        for _ in batch:
            with _naming_a_kill():
                outcome = ours.recv()
            if isinstance(outcome, Exception):
                raise outcome
            yield outcome

    try:
        yield job
    finally:
        process.terminate()
        process.join()


@contextlib.contextmanager
def _naming_a_kill() -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError):
        cause = "one of the judge's own processes was killed; if memory ran out, give a smaller -j"
        raise BackendError(cause) from None


def _serve(
    open_backend: Callable[[], Backend],
    job_on: Callable[[Backend], Job],
    ours: Connection,
    theirs: Connection,
) -> None:
    theirs.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the first process decides when the run ends
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # not the handler that it inherited
    with (
        raising_on_termination(SystemExit),
        contextlib.closing(open_backend()) as backend,
        contextlib.suppress(EOFError, OSError),
    ):
        backend.launch()
        job = job_on(backend)
        while batch := ours.recv():
            try:
                for verdict in job(batch):
                    ours.send(verdict)
            except Exception as error:
                ours.send(error)
