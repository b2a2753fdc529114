"""Runs the parts of one op on all cores. numpy lets go of the GIL while it computes.

Cut the work by its size alone, never by `count()`. Then no result depends on the number of threads.
"""

import ctypes
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any, TypeVar

import numpy as np

Item = TypeVar("Item")
Result = TypeVar("Result")


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _setting(name: str) -> int:
    """As OpenMP reads one: the first of a list, and unset unless it is a number."""
    first = os.environ.get(name, "").partition(",")[0].strip()
    return int(first) if first.isdecimal() else 0


def _requested() -> int:
    ranks_here = _setting("MPI_LOCALNRANKS") or _setting("OMPI_COMM_WORLD_LOCAL_SIZE") or 1
    share = max((os.cpu_count() or 1) // ranks_here, 1)
    return min(_setting("OMP_NUM_THREADS") or share, core_count())


class _Job:
    """Whoever is free takes the next item, so nobody waits for a thread that has not started."""

    def __init__(self, work: Callable[[Any], Any], items: Sequence[Any]) -> None:
        self.work, self.items = work, items
        self.results: list[Any] = [None] * len(items)
        self.errors: dict[int, BaseException] = {}
        self.waiting = deque(range(len(items)))
        self.finished: SimpleQueue[None] = SimpleQueue()

    def help(self) -> None:
        """It starts from the far end, so that each core meets the same part in the next op."""
        with suppress(IndexError):
            while True:
                at = self.waiting.pop()
                try:
                    self.results[at] = self.work(self.items[at])
                except BaseException as error:
                    self.errors[at] = error
                self.finished.put(None)

    def lead(self) -> list[Any]:
        others = len(self.items)
        try:
            while (at := self._next()) is not None:
                others -= 1
                self.results[at] = self.work(self.items[at])
        finally:
            while self._next() is not None:
                others -= 1
            for _ in range(others):
                self.finished.get()
            results = self.results
            del self.work, self.items, self.results  # a helper may hold the job for longer
        if self.errors:
            raise self.errors[min(self.errors)]
        return results

    def _next(self) -> int | None:
        try:
            return self.waiting.popleft()
        except IndexError:
            return None


class _Pool:
    def __init__(self, size: int) -> None:
        self.size = size
        self.jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self.helpers: list[threading.Thread] = []
        self.changing = threading.Lock()
        self.avoided = -1

    def invite(self, job: _Job, helpers: int) -> None:
        with self.changing:
            while len(self.helpers) < helpers:
                helper = threading.Thread(target=self._serve, name="refflow", daemon=True)
                helper.start()
                self.helpers.append(helper)
                self.avoided = -1
            if sys.platform == "linux" and (core := _current_core()) != self.avoided:
                self._avoid(core)
            for _ in range(helpers):
                self.jobs.put(job)

    def _avoid(self, core: int) -> None:
        """Linux wakes a thread on its waker's core if the others look busy, as when BLAS spins."""
        self.avoided = core
        for helper in self.helpers:
            with suppress(OSError):  # there is no other core
                os.sched_setaffinity(helper.native_id or 0, os.sched_getaffinity(0) - {core})

    def _serve(self) -> None:
        while job := self.jobs.get():
            with np.errstate(all="ignore"):
                job.help()

    def dismiss(self) -> None:
        with self.changing:
            for _ in self.helpers:
                self.jobs.put(None)
            while self.helpers:
                self.helpers.pop().join()


def _start_alone() -> None:
    """A forked process is one of several workers, which share the cores already."""
    global _pool
    _pool = _Pool(1)


_pool = _Pool(_requested())
if sys.platform == "linux":
    _current_core = ctypes.PyDLL(None).sched_getcpu
if sys.platform != "win32":
    os.register_at_fork(before=lambda: _pool.dismiss(), after_in_child=_start_alone)


def count() -> int:
    return _pool.size


def set_count(threads: int) -> None:
    _pool.size = threads


@contextmanager
def limited(threads: int) -> Iterator[None]:
    before, _pool.size = _pool.size, threads
    try:
        yield
    finally:
        _pool.size = before


def each(
    work: Callable[[Item], Result], items: Sequence[Item], is_shared: bool = True
) -> list[Result]:
    """`[work(item) for item in items]`, on several threads. It raises the first item's error.

    `work` should call numpy and not ops, since another thread has a context of its own. NaN and
    infinity raise no warning, and what `work` changes of numpy's settings is undone.
    """
    helpers = min(_pool.size, len(items)) - 1
    with np.errstate(all="ignore"):
        if helpers < 1 or not is_shared:
            return [work(item) for item in items]
        _pool.invite(job := _Job(work, items), helpers)
        return job.lead()


def spans(length: int, most: int) -> list[slice]:
    """range(length) in nearly equal runs of at most `most`. If it takes several, they are even."""
    runs = -(-length // max(most, 1))
    runs = min(runs + runs % 2, length) if runs > 1 else 1
    return [slice(length * at // runs, length * (at + 1) // runs) for at in range(runs)]
