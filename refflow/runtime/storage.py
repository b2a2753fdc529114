"""The data that a mutable tensor shares with its views. It is copied on write."""

import sys
import weakref
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from refflow.core import autodiff
from refflow.core.context import context
from refflow.core.dtypes import Array
from refflow.core.errors import RefflowError
from refflow.core.value import Value
from refflow.engines.host import NumpyEngine
from refflow.runtime import views
from refflow.runtime.host import to_numpy
from refflow.runtime.relayout import to_layout
from refflow.runtime.views import Step


class Reader(Protocol):
    def _forget(self) -> None:
        """Drops the data that was read, which is about to change."""


class Storage:
    """`foreign` is a user's array, which holds the data and may change at any time."""

    __slots__ = ("_crowd", "_readers", "foreign", "value")

    def __init__(self, value: Value, foreign: Array | None = None) -> None:
        self.value = value.with_node(None)
        self.foreign = foreign
        self._readers: list[weakref.ref[Reader]] = []
        self._crowd = 16

    def add_reader(self, reader: Reader) -> None:
        self._readers.append(weakref.ref(reader))
        if len(self._readers) > self._crowd:
            self._readers = [ref for ref in self._readers if ref() is not None]
            self._crowd = 16 + 2 * len(self._readers)

    def read(self, steps: Sequence[Step]) -> Value:
        """A fresh value that no later write can change."""
        if self.foreign is None or self.value.data is not self.foreign:
            return views.read(self.value.with_node(None), steps)
        array = views.on_array(self.foreign, steps)
        return Value(context.engine.put(array.copy()), self.value.type._replace(shape=array.shape))

    def write(self, steps: Sequence[Step], new: Value) -> None:
        """Puts `new`, of the view's own type, in place of the elements that the steps lead to."""
        if self.foreign is not None and not self.foreign.flags.writeable:
            raise RefflowError("the tensor shares the memory of a numpy array that is read-only")
        self._tell_readers()
        if steps and self._is_plain():
            if getattr(new.data, "base", None) is self.value.data:
                new.data = new.data.copy()  # or it would count as a holder of the buffer
            steps[-1].store(views.on_array(self._own_buffer(), steps[:-1]), new.data)
            return
        with autodiff.recording(False):
            whole = views.written(self.read(()), steps, new)
            if self.value.layout is not None:
                whole = to_layout(whole, self.value.layout)
        if self.foreign is not None and context.engine.holds_data:
            self.foreign[...] = to_numpy(whole)
            whole = Value(self.foreign, whole.type)
        self.value = whole.with_node(None)

    def export(self, steps: Sequence[Step]) -> Array:
        """A view of the data that others may keep and write. The storage is foreign from now on."""
        if not self._is_plain():
            raise RefflowError("only a local tensor of the numpy engine can share its memory")
        self._tell_readers()
        self.foreign = self._own_buffer()
        return views.on_array(self.foreign, steps)

    def _tell_readers(self) -> None:
        for ref in self._readers:
            if (reader := ref()) is not None:
                reader._forget()
        self._readers.clear()

    def _is_plain(self) -> bool:
        """Whether the data is a local array that numpy can write, now."""
        is_array = self.value.data.__class__ is np.ndarray
        return is_array and context.engine.__class__ is NumpyEngine and context.tracer is None

    def _own_buffer(self) -> Array:
        """The data in row-major order, copied first if any other value can see it."""
        buffer: Array = self.value.data
        if buffer is self.foreign:
            return buffer
        is_alone = sys.getrefcount(buffer) <= _ALONE
        if not (is_alone and buffer.flags.owndata and buffer.flags.carray):
            self.value = Value(buffer := buffer.copy(), self.value.type)
        return buffer


def _count_when_alone() -> int:
    """Whether an argument counts as a reference depends on the version of Python."""
    holder = [np.empty(0)]
    buffer = holder[0]
    return sys.getrefcount(buffer)


_ALONE = _count_when_alone()
