"""`flow.autograd.graph`: hooks on the tensors that are saved for a backward pass."""

from collections.abc import Callable
from typing import Any

from refflow.core import autodiff
from refflow.core.autodiff import Node
from refflow.core.context import using
from refflow.core.op import Vjp
from refflow.core.value import Value
from refflow.eager.base import Tensor, wrap


class saved_tensors_hooks(using):
    """What `pack_hook` makes of a tensor is kept in its place, until `unpack_hook` is given it."""

    def __init__(
        self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]
    ) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook
        super().__init__(saving=self)

    def keep(self, rule: Vjp, arguments: list[Any]) -> tuple[Vjp, list[Any]]:
        """A gradient rule that unpacks its arguments, and those arguments without their data."""
        packed = {
            at: Packed(wrap(x), self)
            for at, x in enumerate(arguments)
            if isinstance(x, Value) and not x.is_literal
        }

        def unpacking(dy: Value, *kept: Any) -> Any:
            whole = (
                packed[at].unpack(x.node).value if at in packed else x for at, x in enumerate(kept)
            )
            return rule.function(dy, *whole)

        hollow = [packed[at].hollow if at in packed else x for at, x in enumerate(arguments)]
        return rule._replace(function=unpacking), hollow


class Packed:
    def __init__(self, tensor: Tensor, hooks: saved_tensors_hooks) -> None:
        value = tensor.value
        self.hollow = Value(None, value.type, value.layout, value.node, value.writes)
        """All that autograd needs of the tensor, but for its data."""
        self._unpack_hook = hooks.unpack_hook
        with autodiff.recording(False):
            self._kept = hooks.pack_hook(tensor.wrap(value.with_node(None)))

    def unpack(self, node: Node | None) -> Tensor:
        with autodiff.recording(False):
            tensor = self._unpack_hook(self._kept)
        if not isinstance(tensor, Tensor) or tensor.value.type != self.hollow.type:
            raise TypeError(f"unpack_hook must give back a tensor of {self.hollow.type}")
        return tensor.wrap(tensor.value.with_node(node))
