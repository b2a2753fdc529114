"""Tensors that `build` reaches outside the graph's modules, as through a closure.

A trace would keep them as constants. OneFlow shares their memory instead, so each run sees their
latest data. As there, what a run writes into one lasts for that run, unless `copy_` wrote it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from refflow.core.context import context, using
from refflow.core.value import Value
from refflow.eager.tensors import Tensor
from refflow.runtime.graph.tracer import Trace
from refflow.runtime.storage import Storage


class FreeTensors:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._outputs: dict[Storage, int] = {}
        self._copied_into: list[Storage] = []
        self._contents: dict[Storage, Value] = {}
        self._gradients: dict[Tensor, Tensor | None] = {}

    def _is_free(self, value: Value, storage: Storage | None) -> bool:
        if context.trace is not self._trace or self._trace.holds(value) or value.is_literal:
            return False
        is_foreign = storage is not None and storage.foreign is not None
        return is_foreign or not self._trace.has_made(value)

    def _input(self, holder: object, value: Value, latest: Callable[[], Value]) -> Value:
        """A local tensor that has not been written can still be looked at, as by `item`."""
        present = value.data if isinstance(holder, Tensor) and value.layout is None else None
        symbol = self._trace.source(id(holder), latest, Value(present, value.type, value.layout))
        return Value(symbol.data, value.type, value.layout, value.node, value.writes)

    def read(self, tensor: Tensor, value: Value) -> Value:
        if not self._is_free(value, tensor._storage):
            return value
        if tensor not in self._gradients:
            self._gradients[tensor], tensor._grad = tensor._grad, None
        return self._input(tensor, value, lambda: tensor.value)

    def before_write(self, storage: Storage, is_copy: bool = False) -> None:
        if self._is_free(storage.value, storage):
            self._contents[storage] = storage.value
            storage.write((), self._input(storage, storage.value, partial(storage.read, ())))
        if is_copy and storage in self._contents:
            self._copied_into.append(storage)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Afterwards the tensors are as they were."""
        try:
            with using(watcher=self):
                yield
            self._outputs = {x: self._trace.output(x.value) for x in self._copied_into}
        finally:
            while self._contents:
                storage, value = self._contents.popitem()
                storage.write((), value)
            while self._gradients:
                tensor, gradient = self._gradients.popitem()
                tensor._grad = gradient

    def store(self, outputs: Sequence[Value]) -> None:
        for storage, position in self._outputs.items():
            storage.write((), outputs[position])
