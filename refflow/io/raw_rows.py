"""Files that hold rows of one shape and dtype, back to back, with no header."""

import itertools
import math
import os
from collections.abc import Iterator, Sequence
from os import PathLike

import numpy as np

from refflow.core.dtypes import Array
from refflow.core.errors import FormatError, require
from refflow.core.value import TensorType


class Reader:
    """Batches, epoch after epoch. An epoch's last batch is filled from the first rows.

    With a seed, blocks of `block_size` neighbouring rows are shuffled, or else whole batches.
    """

    def __init__(
        self,
        paths: Sequence[str | PathLike[str]],
        row: TensorType,
        batch_size: int,
        block_size: int = 0,
        seed: int | None = None,
    ) -> None:
        row_bytes = math.prod(row.shape) * row.dtype.numpy.itemsize
        require(row_bytes > 0 and batch_size > 0, "a row and a batch cannot be empty")
        self._block = block_size if block_size > 0 and seed is not None else batch_size
        require(batch_size % self._block == 0, "shuffle_block_size must divide batch_size")
        self._files = []
        for path in paths:
            rows, spare = divmod(os.path.getsize(path), row_bytes)
            if spare:
                raise FormatError(f"{path} ends {spare} bytes into a row of {row}")
            if rows:
                self._files.append(np.memmap(path, row.dtype.numpy, "r", shape=(rows, *row.shape)))
        if not self._files:
            raise FormatError(f"there are no rows in {[str(path) for path in paths]}")
        self._starts = np.cumsum([0, *map(len, self._files)])
        self._row, self._batch_size = row, batch_size
        self._blocks = self._block_order(seed)

    def next_batch(self) -> Array:
        blocks = np.fromiter(itertools.islice(self._blocks, self._batch_size // self._block), int)
        rows = (blocks[:, None] * self._block + np.arange(self._block)).ravel() % self._starts[-1]
        owners = np.searchsorted(self._starts, rows, side="right") - 1
        batch = np.empty((len(rows), *self._row.shape), self._row.dtype.numpy)
        for owner in np.unique(owners):
            batch[owners == owner] = self._files[owner][rows[owners == owner] - self._starts[owner]]
        return batch

    def _block_order(self, seed: int | None) -> Iterator[int]:
        count = -(-self._starts[-1] // self._batch_size) * (self._batch_size // self._block)
        source = None if seed is None else np.random.default_rng(seed % 2**64)
        while True:
            yield from source.permutation(count) if source else range(count)
