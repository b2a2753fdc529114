"""How a trace learns which tensors its function reads and writes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from refflow.core.value import Value
    from refflow.eager.tensors.tensor import Tensor
    from refflow.runtime.storage import Storage


class Watcher(Protocol):
    """Is told what a traced function does with tensors."""

    def read(self, tensor: Tensor, value: Value) -> Value:
        """What the tensor is to give in place of its value."""

    def before_write(self, storage: Storage) -> None: ...
