"""Batches from a data set. Workers take turns inside this process, so runs repeat exactly."""

import copy
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, Generic, NamedTuple

from refflow.eager.utils.data._utils.collate import default_collate, default_convert
from refflow.eager.utils.data.dataset import IterableDataset, TensorDataset
from refflow.eager.utils.data.sampler import (
    BatchSampler,
    Item,
    RandomSampler,
    SequentialSampler,
    batch_count,
    batches,
    require_count,
    shuffler,
)
from refflow.runtime.random import Generator


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any


_END = object()
_worker: ContextVar[WorkerInfo | None] = ContextVar("worker", default=None)


def get_worker_info() -> WorkerInfo | None:
    return _worker.get()


def _as_worker(info: WorkerInfo, function: Callable[..., Any], *arguments: Any) -> Any:
    token = _worker.set(info)
    try:
        return function(*arguments)
    finally:
        _worker.reset(token)


class DataLoader(Generic[Item]):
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
        multiprocessing_context: object = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int = 2,
        persistent_workers: bool = False,
    ) -> None:
        self._is_stream = isinstance(dataset, IterableDataset)
        has_order = shuffle or sampler is not None
        if num_workers < 0 or timeout < 0:
            raise ValueError("num_workers and timeout cannot be negative")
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

    def __len__(self) -> int:
        if not self._is_stream:
            return len(self.sampler if self.batch_sampler is None else self.batch_sampler)
        return batch_count(len(self.dataset), self.batch_size or 1, self.drop_last)

    def __iter__(self) -> Iterator[Any]:
        if not self.num_workers:
            return self._batches(self.dataset)
        seed = int(shuffler(self.generator).integers(2**31))
        workers = [
            WorkerInfo(id, self.num_workers, seed + id, self._dataset_of_a_worker())
            for id in range(self.num_workers)
        ]
        if self.worker_init_fn:
            for worker in workers:
                _as_worker(worker, self.worker_init_fn, worker.id)
        return self._in_turns(workers)

    def _dataset_of_a_worker(self) -> Any:
        """A stream is copied, since programs narrow each worker's copy to its own share."""
        return copy.copy(self.dataset) if self._is_stream else self.dataset

    def _batches(self, dataset: Any) -> Iterator[Any]:
        if self._is_stream:
            size = self.batch_size
            samples = dataset if size is None else batches(dataset, size, self.drop_last)
            yield from map(self.collate_fn, samples)
        elif self.batch_sampler is None:
            yield from (self.collate_fn(dataset[index]) for index in self.sampler)
        else:
            yield from (self._batch(dataset, list(indices)) for indices in self.batch_sampler)

    def _batch(self, dataset: Any, indices: list[Any]) -> Any:
        is_plain = type(dataset) is TensorDataset and self.collate_fn is default_collate
        if is_plain and {type(index) for index in indices} == {int}:
            return list(dataset[indices])  # one gather, and not a view of each row
        return self.collate_fn([dataset[index] for index in indices])

    def _in_turns(self, workers: list[WorkerInfo]) -> Iterator[Any]:
        shared = self._batches(self.dataset)
        turns = deque(
            (worker, self._batches(worker.dataset) if self._is_stream else shared)
            for worker in workers
        )
        while turns:
            worker, remaining = turns.popleft()
            if (batch := _as_worker(worker, next, remaining, _END)) is not _END:
                turns.append((worker, remaining))
                yield batch
