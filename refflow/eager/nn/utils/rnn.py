"""Batches of sequences that differ in length: padded, or packed step by step."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from refflow.core.dtypes import Array
from refflow.eager.base.inspection import on_host
from refflow.eager.functions.creation import tensor
from refflow.eager.functions.joining import stack
from refflow.eager.nn import functional as F
from refflow.eager.tensors import Tensor
from refflow.eager.tensors.trees import map_tensors


class _Packed(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_Packed):
    """The first rows of all sequences, longest first, then the second rows, and so on."""

    def __new__(
        cls,
        data: Tensor,
        batch_sizes: Any = None,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> "PackedSequence":
        if unsorted_indices is None and sorted_indices is not None:
            unsorted_indices = sorted_indices.argsort()
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> "PackedSequence":
        data = self.data.to(*args, **kwargs)
        orders = map_tensors(lambda x: x.to(data.device), tuple(self[2:]))
        return PackedSequence(data, self.batch_sizes, *orders)

    def cuda(self) -> "PackedSequence":
        return self.to("cuda")

    def cpu(self) -> "PackedSequence":
        return self.to("cpu")

    @property
    def is_cuda(self) -> bool:
        return bool(self.data.is_cuda)


def _beside(numbers: Array, like: Tensor) -> Tensor:
    return tensor(numbers, device=like.device)


def pack_padded_sequence(
    input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    x = input.transpose(0, 1) if batch_first else input
    counts = np.array([int(length) for length in lengths])
    if len(counts) != x.shape[1] or not ((counts > 0) & (counts <= x.shape[0])).all():
        raise RuntimeError(f"{x.shape[1]} lengths from 1 to {x.shape[0]} are needed, not {counts}")
    order = np.argsort(-counts, kind="stable")
    if enforce_sorted and (counts[order] != counts).any():
        raise RuntimeError("lengths must be sorted in decreasing order, or enforce_sorted be False")
    steps, places = np.nonzero(np.arange(counts.max())[:, None] < counts[order])
    data = x[_beside(steps, x), _beside(order[places], x)]
    batch_sizes = tensor(np.bincount(steps))
    return PackedSequence(data, batch_sizes, None if enforce_sorted else _beside(order, x))


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    data, sizes = sequence.data, on_host(sequence.batch_sizes)
    length = len(sizes) if total_length is None else total_length
    if length < len(sizes):
        raise ValueError(f"total_length is {length}, but a sequence has {len(sizes)} steps")
    steps, places = np.nonzero(np.arange(sizes[0]) < sizes[:, None])
    if sequence.sorted_indices is not None:
        places = on_host(sequence.sorted_indices)[places]
    padded = data.new_full((length, int(sizes[0]), *data.shape[1:]), padding_value)
    padded[_beside(steps, data), _beside(places, data)] = data
    return padded.transpose(0, 1) if batch_first else padded, tensor(np.bincount(places))


def pad_sequence(sequences: Any, batch_first: bool = False, padding_value: float = 0.0) -> Tensor:
    longest = max(x.shape[0] for x in sequences)
    rows = [
        F.pad(x, [0] * (2 * x.ndim - 1) + [longest - x.shape[0]], value=padding_value)
        for x in sequences
    ]
    return stack(rows, 0 if batch_first else 1)


def unpad_sequence(
    padded_sequences: Tensor, lengths: Any, batch_first: bool = False
) -> list[Tensor]:
    rows = padded_sequences.unbind(0 if batch_first else 1)
    return [x[: int(length)] for x, length in zip(rows, lengths, strict=True)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    lengths = [x.shape[0] for x in sequences]
    return pack_padded_sequence(pad_sequence(sequences), lengths, enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
