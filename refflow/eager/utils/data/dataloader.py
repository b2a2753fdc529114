"""Batches from a data set. Workers take turns in a fixed order, so a seed fixes every batch."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Generic, Self

from refflow.eager.utils.data._utils.collate import default_collate, default_convert
from refflow.eager.utils.data._utils.fetch import Fetcher, StreamEnd
from refflow.eager.utils.data._utils.pin_memory import pin_memory
from refflow.eager.utils.data._utils.worker import get_worker_info as get_worker_info
from refflow.eager.utils.data.dataset import IterableDataset
from refflow.eager.utils.data.sampler import (
    BatchSampler,
    Item,
    RandomSampler,
    SequentialSampler,
    batch_count,
    require_count,
    shuffler,
)
from refflow.runtime.random import Generator

_FIXED = ("dataset", "sampler", "batch_sampler", "batch_size", "drop_last", "persistent_workers")


def _require_fork(given: Any) -> None:
    method = given if isinstance(given, str | None) else given.get_start_method()
    if method not in (None, "fork"):
        raise ValueError(f"workers start by fork, not {method}: leave multiprocessing_context out")


class DataLoader(Generic[Item]):
    _is_built = False
    _iterator: "_WorkerBatches | None" = None

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool = False,
        sampler: Any = None,
        batch_sampler: Any = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int = 2,
        persistent_workers: bool = False,
    ) -> None:
        self._is_stream = isinstance(dataset, IterableDataset)
        has_order = shuffle or sampler is not None
        if num_workers < 0 or timeout < 0:
            raise ValueError("num_workers and timeout cannot be negative")
        if num_workers:
            require_count("prefetch_factor", prefetch_factor)
            _require_fork(multiprocessing_context)
        elif timeout:
            raise ValueError("a timeout needs num_workers > 0")
        if self._is_stream and (has_order or batch_sampler is not None):
            raise ValueError("an IterableDataset takes no shuffle, sampler or batch_sampler")
        if shuffle and sampler is not None:
            raise ValueError("give shuffle or a sampler, not both")
        if batch_sampler is not None:
            if has_order or batch_size != 1 or drop_last:
                raise ValueError("batch_sampler excludes batch_size, shuffle, sampler, drop_last")
            batch_size = None
        if batch_size is not None:
            require_count("batch_size", batch_size)
        elif drop_last:
            raise ValueError("drop_last needs a batch_size")
        if sampler is None and not self._is_stream:
            sampler = (
                RandomSampler(dataset, generator=generator)
                if shuffle
                else SequentialSampler(dataset)
            )
        if batch_size is not None and not self._is_stream:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        is_batched = batch_size is not None or batch_sampler is not None
        self.collate_fn = collate_fn or (default_collate if is_batched else default_convert)
        self.dataset, self.sampler, self.batch_sampler = dataset, sampler, batch_sampler
        self.batch_size, self.drop_last, self.generator = batch_size, drop_last, generator
        self.num_workers, self.worker_init_fn = num_workers, worker_init_fn
        self.pin_memory, self.timeout = pin_memory, timeout
        self.prefetch_factor, self.persistent_workers = prefetch_factor, persistent_workers
        self.multiprocessing_context = multiprocessing_context
        self._is_built = True
        if persistent_workers and num_workers:
            self._iterator = _WorkerBatches(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_built and name in _FIXED:
            raise ValueError(f"{name} cannot be set once a {type(self).__name__} is built")
        super().__setattr__(name, value)

    def __len__(self) -> int:
        if not self._is_stream:
            return len(self.sampler if self.batch_sampler is None else self.batch_sampler)
        return batch_count(len(self.dataset), self.batch_size or 1, self.drop_last)

    def __iter__(self) -> "_BaseDataLoaderIter":
        kind = _WorkerBatches if self.num_workers else _OwnBatches
        return (kind(self) if self._iterator is None else self._iterator).begin(self)


class _BaseDataLoaderIter:
    """It does not refer to the loader, which may refer to it: dropping the two ends the workers."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        # Drawn without workers too, so that their number changes none of the program's draws.
        self._seed = int(shuffler(loader.generator).integers(2**31))
        is_batched = loader.batch_size is not None or loader.batch_sampler is not None
        self._fetcher = Fetcher(loader.dataset, loader.collate_fn, is_batched, loader.drop_last)
        self._order = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        self._pins, self._epoch = loader.pin_memory, 0

    def begin(self, loader: DataLoader[Any]) -> Self:
        """Starts an epoch."""
        self._epoch += 1
        self._keys: Iterator[Any]
        if loader._is_stream:
            self._keys = itertools.repeat(loader.batch_size or 1)
        else:
            self._keys = iter(
                self._order if loader.batch_sampler is None else map(list, self._order)
            )
        return self

    def _next_batch(self) -> Any:
        raise NotImplementedError

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        batch = self._next_batch()
        return pin_memory(batch) if self._pins else batch

    next = __next__

    def __len__(self) -> int:
        if self._order is None:
            raise TypeError("an iterator over an IterableDataset has no length")
        return len(self._order)

    def __bool__(self) -> bool:
        return True


class _OwnBatches(_BaseDataLoaderIter):
    def _next_batch(self) -> Any:
        if (batch := self._fetcher.fetch(self._epoch, next(self._keys))) is StreamEnd:
            raise StopIteration
        return batch


class _WorkerBatches(_BaseDataLoaderIter):
    def __init__(self, loader: DataLoader[Any]) -> None:
        from refflow.eager.utils.data._utils.processes import Workers  # slow to import

        super().__init__(loader)
        self._count, self._timeout = loader.num_workers, loader.timeout
        self._persists = loader.persistent_workers
        self._workers = Workers(self._fetcher, self._count, self._seed, loader.worker_init_fn)
        self._turns: deque[int] = deque()
        """The worker of each batch that was asked for, and has not been taken."""

    def begin(self, loader: DataLoader[Any]) -> Self:
        while self._turns:  # left from an epoch that was given up
            self._workers.wait(self._turns[0], self._timeout)
            self._turns.popleft()
        super().begin(loader)
        for id in [*range(self._count)] * loader.prefetch_factor:
            self._ask(id)
        return self

    def _ask(self, id: int) -> None:
        for key in itertools.islice(self._keys, 1):
            self._workers.ask(id, self._epoch, key)
            self._turns.append(id)

    def _next_batch(self) -> Any:
        while self._turns:
            answer = self._workers.wait(self._turns[0], self._timeout)
            id = self._turns.popleft()
            if answer.batch is not StreamEnd:
                self._ask(id)
                return answer.opened()
        if not self._persists:
            self._workers.close()
        raise StopIteration
