"""Tensors that `build` reaches outside the graph's modules, as through a closure.

A trace would keep them as constants. OneFlow shares their memory instead, so each run must see
their latest data, and its writes must reach them.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from refflow.core.value import Value
from refflow.eager.tensors import Tensor, attribute, method
from refflow.runtime.graphs import Trace, current_trace
from refflow.runtime.storage import Storage


class FreeTensors:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._outputs: dict[Storage, int] = {}

    def _is_free(self, value: Value, storage: Storage | None) -> bool:
        if current_trace() is not self._trace or self._trace.holds(value) or value.is_literal:
            return False
        is_foreign = storage is not None and storage.foreign is not None
        return is_foreign or not self._trace.has_made(value)

    def _input(self, holder: object, value: Value, latest: Callable[[], Value]) -> Value:
        """A local tensor that has not been written can still be looked at, as by `item`."""
        present = value.data if isinstance(holder, Tensor) and value.layout is None else None
        symbol = self._trace.source(id(holder), latest, value.type, value.layout, present)
        return Value(symbol.data, value.type, value.layout, value.node, value.writes)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Tensor's own read and write are wrapped meanwhile, so eager programs pay nothing."""
        read, write = vars(Tensor)["value"].fget, Tensor.assign
        gradients: dict[Tensor, Tensor | None] = {}
        contents: dict[Storage, Value] = {}

        def reading(tensor: Tensor) -> Any:
            if not self._is_free(value := read(tensor), tensor._storage):
                return value
            if tensor not in gradients:
                gradients[tensor], tensor._grad = tensor._grad, None
            return self._input(tensor, value, partial(read, tensor))

        def writing(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            storage = tensor._shared()
            if self._is_free(storage.value, storage):
                contents[storage] = storage.value
                storage.write((), self._input(storage, storage.value, partial(storage.read, ())))
            return write(tensor, *args, **kwargs)

        attribute("value", reading)
        method("assign")(writing)
        try:
            yield
            self._outputs = {storage: self._trace.output(storage.value) for storage in contents}
        finally:
            attribute("value", read)
            method("assign")(write)
            for storage, value in contents.items():
                storage.write((), value)
            for tensor, gradient in gradients.items():
                tensor._grad = gradient

    def store(self, outputs: Sequence[Value]) -> None:
        for storage, position in self._outputs.items():
            storage.write((), outputs[position])
