"""Megatron's corpora: the tokens of all documents in `PREFIX.bin`, and their index in `PREFIX.idx`.

The documents of a split are laid end to end, epoch after epoch, and samples are cut from that run.
"""

import os
import struct
from collections.abc import Sequence

import numpy as np

from refflow.core.dtypes import Array
from refflow.core.errors import FormatError, RefflowError
from refflow.io.writing import PathLike

_MAGIC = b"MMIDIDX\0\0"
_HEADER = struct.Struct("<9sQBQQ")
"""The magic, the version, the tokens' dtype, and the counts of sequences and of boundaries."""
_TOKEN_TYPES = dict(enumerate("u1 i1 <i2 <i4 <i8 <f4 <f8 <u2".split(), start=1))


class Corpus:
    """The documents, mapped from disk. As in OneFlow, each sequence counts as a document."""

    def __init__(self, prefix: PathLike) -> None:
        index, data = f"{prefix}.idx", f"{prefix}.bin"
        for path in (index, data):
            if not os.path.isfile(path):
                raise RefflowError(
                    f"there is no file {path}: a corpus is PREFIX.idx and PREFIX.bin"
                )
        with open(index, "rb") as file:
            header = file.read(_HEADER.size)
        if len(header) < _HEADER.size or not header.startswith(_MAGIC):
            raise FormatError(f"{index} is not the index of a Megatron corpus in the mmap format")
        _, version, code, count, boundaries = _HEADER.unpack(header)
        if version != 1 or code not in _TOKEN_TYPES:
            raise FormatError(f"{index} has the unknown version {version} or dtype code {code}")
        size, expected = os.path.getsize(index), _HEADER.size + 12 * count + 8 * boundaries
        if size != expected:
            raise FormatError(f"{index} has {size} bytes, but its header promises {expected}")
        self._dtype = np.dtype(_TOKEN_TYPES[code])
        self.lengths = np.fromfile(index, "<i4", count, offset=_HEADER.size).astype(np.int64)
        self._starts = np.fromfile(index, "<i8", count, offset=_HEADER.size + 4 * count)
        if not self.lengths.any() or min(self.lengths.min(), self._starts.min()) < 0:
            raise FormatError(f"{index} lists no tokens, or a negative length or position")
        if (self._starts > os.path.getsize(data) - self.lengths * self._dtype.itemsize).any():
            raise FormatError(f"{data} is cut short: {index} lists tokens past its end")
        self._bytes = np.asarray(np.memmap(data, np.uint8, "r"))

    def document(self, number: int) -> Array:
        return np.frombuffer(self._bytes, self._dtype, self.lengths[number], self._starts[number])


def _split(documents: int, sizes: Sequence[float], index: int) -> Array:
    """The documents of one split. Shares are rounded in float32, so that they are OneFlow's."""
    if not 0 <= index < len(sizes) or min(sizes) < 0 or not sum(sizes):
        raise RefflowError(f"split_index {index} names no part of the split_sizes {list(sizes)}")
    shares = np.array(sizes, np.float32) / np.float32(sum(sizes))
    counts = np.rint(shares * np.float32(documents)).astype(np.int64)
    first = counts[:index].sum()
    return np.arange(first, min(first + counts[index], documents))


class Samples:
    """Rows of `seq_length + 1` tokens. Before shuffling, each begins where the last one ends."""

    def __init__(
        self,
        prefix: PathLike,
        seq_length: int,
        num_samples: int,
        *,
        shuffle: bool,
        seed: int,
        split_sizes: Sequence[float] | None = None,
        split_index: int | None = None,
    ) -> None:
        """There are at least `num_samples`: as many as the epochs that those need can give."""
        if seq_length < 1 or num_samples < 1:
            raise RefflowError(f"cannot cut {num_samples} samples of {seq_length} tokens")
        self._corpus, self._seq_length = Corpus(prefix), seq_length
        lengths = self._corpus.lengths
        epoch = _split(len(lengths), split_sizes or (1,), split_index or 0)
        if not (tokens := int(lengths[epoch].sum())):
            raise RefflowError(
                f"split {split_index} of {split_sizes} gets no tokens from the "
                f"{len(lengths)} documents of {prefix}"
            )

        def samples_in(epochs: int) -> int:
            return (epochs * tokens - 1) // seq_length

        epochs = -(-(num_samples * seq_length + 1) // tokens)
        self._documents, self._order = np.tile(epoch, epochs), np.arange(samples_in(epochs))
        if shuffle:
            # A last epoch of which little is used is shuffled apart, so the others are seen whole.
            used = num_samples - samples_in(epochs - 1)
            mixed = epochs - (epochs > 1 and used < int(0.8 * samples_in(1)))
            generator = np.random.default_rng(seed % 2**64)
            for part in np.split(self._documents, [mixed * len(epoch)]):
                generator.shuffle(part)
            for part in np.split(self._order, [samples_in(mixed)]):
                generator.shuffle(part)
        self._ends = np.cumsum(lengths[self._documents])

    def rows(self, first: int, count: int) -> Array:
        """The samples from number `first` on, as int64."""
        if not 0 <= first <= len(self._order) - count:
            raise RefflowError(
                f"samples {first} to {first + count - 1} are asked for, but the reader has "
                f"{len(self._order)}: raise its num_samples"
            )
        rows = np.empty((count, self._seq_length + 1), np.int64)
        for row, sample in zip(rows, self._order[first : first + count], strict=True):
            start, filled = sample * self._seq_length, 0
            while filled < len(row):
                place = np.searchsorted(self._ends, start + filled, side="right")
                document = self._corpus.document(self._documents[place])
                tokens = document[start + filled - self._ends[place] :][: len(row) - filled]
                row[filled : filled + len(tokens)] = tokens
                filled += len(tokens)
        return rows
