"""Counts the bytes that each rank holds, by watching tensors come and go."""

import weakref
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from refflow.core.dtypes import Array
from refflow.core.value import TensorType, Value
from refflow.dist.layout import Layout, region_size, regions
from refflow.explain.facts import Entry


@dataclass(eq=False)
class Holding:
    """What is remembered of a tensor's data for as long as the program keeps it."""

    size: Array | int
    """Bytes by rank. A local tensor has one number, and counts on every rank."""
    base: Any
    """The data of which this is a view, and which it keeps alive."""
    left: tuple[Layout, Entry] | None = None
    """A layout that it was boxed out of, and in which all that followed could have run."""
    boxed_to: dict[Layout, Entry] = field(default_factory=dict)


class Memory:
    """Ranks are charged as if each had its own memory, though simulated ones share copies."""

    def __init__(self) -> None:
        self._holdings: dict[int, Holding] = {}
        self._sizes: dict[tuple[TensorType, Layout], Array] = {}
        self._freed: list[Holding] = []
        self._local = self._local_peak = 0
        self._global = np.zeros(0, np.int64)
        self._peaks = np.zeros(0, np.int64)

    def holding(self, value: Value, base: Value | None = None) -> Holding:
        """Starts to count a value, unless it is counted already. A view of `base` is free."""
        data = value.data
        if id(data) in self._holdings:
            return self._holdings[id(data)]
        holding = Holding(self._size(value), None) if base is None else Holding(0, base.data)
        if type(data).__weakrefoffset__:  # a literal is no tensor, and cannot be watched
            self._holdings[id(data)] = holding
            weakref.finalize(data, self._forget, id(data)).atexit = False
            self._charge(holding.size, 1)
        return holding

    def note_peak(self) -> None:
        while self._freed:
            self._charge(self._freed.pop().size, -1)
        self._local_peak = max(self._local_peak, self._local)
        np.maximum(self._peaks, self._global + self._local, out=self._peaks)

    def peak(self, rank: int) -> int:
        return int(self._peaks[rank]) if rank < len(self._peaks) else self._local_peak

    def _forget(self, key: int) -> None:
        """Any thread may drop a tensor at any time, so the sums are changed later."""
        holding = self._holdings.pop(key)
        self._freed.append(holding)
        holding.base = None

    def _size(self, value: Value) -> Array | int:
        if value.layout is None:
            return value.type.bytes
        key = value.type, value.layout
        if key not in self._sizes:
            sizes = self._sizes[key] = np.zeros(value.layout.placement.ranks[-1] + 1, np.int64)
            for rank, region in regions(value.shape, value.layout).items():
                sizes[rank] = region_size(region) * value.dtype.bytes
        return self._sizes[key]

    def _charge(self, size: Array | int, sign: int) -> None:
        if isinstance(size, int):
            self._local += sign * size
            return
        if (more := len(size) - len(self._global)) > 0:
            self._global = np.pad(self._global, (0, more))
            self._peaks = np.pad(self._peaks, (0, more), constant_values=self._local_peak)
        self._global[: len(size)] += sign * size
