"""How a trace learns which tensors its function reads and writes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from refflow.core.value import Value
    from refflow.runtime.storage import Storage


class Watcher(Protocol):
    """Is told what a traced function does with tensors."""

    def read(self, tensor: Any, value: Value) -> Value:
        """What the tensor is to give in place of its value."""

    def before_write(self, storage: Storage, is_copy: bool = False) -> None:
        """`is_copy` tells `copy_` from the other writes."""
