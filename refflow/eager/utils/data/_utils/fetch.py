"""One batch from a data set."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from refflow.eager.utils.data._utils.collate import default_collate
from refflow.eager.utils.data.dataset import IterableDataset, TensorDataset


class StreamEnd:
    """Stands for a batch once a stream has run out. A class is still itself after pickling."""


@dataclass
class Fetcher:
    dataset: Any
    collate: Callable[[Any], Any]
    is_batched: bool
    drop_last: bool
    _stream: Iterator[Any] | None = None
    _epoch: int | None = None

    def fetch(self, epoch: int, key: Any) -> Any:
        """`key` is an index or a list of them. For a stream, it is the number of samples."""
        try:
            if isinstance(self.dataset, IterableDataset):
                return self._next_of_stream(epoch, key)
            return self._at(key)
        except StopIteration as error:  # it would end the epoch early, and silently
            raise RuntimeError("the data set or collate_fn raised StopIteration") from error

    def _at(self, key: Any) -> Any:
        if not self.is_batched:
            return self.collate(self.dataset[key])
        is_plain = type(self.dataset) is TensorDataset and self.collate is default_collate
        if is_plain and {type(index) for index in key} == {int}:
            return list(self.dataset[key])  # one gather, and not a view of each row
        return self.collate([self.dataset[index] for index in key])

    def _next_of_stream(self, epoch: int, count: int) -> Any:
        if epoch != self._epoch:
            self._stream, self._epoch = iter(self.dataset), epoch
        if self._stream is None:
            return StreamEnd
        samples = list(itertools.islice(self._stream, count))
        if len(samples) < count:
            self._stream = None
            if not samples or self.drop_last:
                return StreamEnd
        return self.collate(samples if self.is_batched else samples[0])
