"""Tensors nested in tuples, lists and dicts."""

from collections.abc import Callable, Sequence
from typing import Any

from refflow.core.autodiff import Pullback, record_function
from refflow.core.trees import map_leaves
from refflow.core.value import Value
from refflow.eager.tensors.tensor import Tensor


def map_tensors(function: Callable[[Tensor], Any], tree: Any) -> Any:
    return map_leaves(lambda leaf: function(leaf) if isinstance(leaf, Tensor) else leaf, tree)


def through_function(name: str, tree: Any, inputs: Sequence[Value], pullback: Pullback) -> Any:
    """The tree, whose tensors that need gradients now get them to the inputs by `pullback`."""
    fresh = {x: x.value.with_node(None) for x in tracked_in(tree)}
    if fresh:
        record_function(name, inputs, list(fresh.values()), pullback)
    return map_tensors(lambda x: x.wrap(fresh[x]) if x in fresh else x, tree)


def tracked_in(tree: Any) -> list[Tensor]:
    """The tensors that need gradients, each once."""
    return list(dict.fromkeys(x for x in tensors_in(tree) if x.requires_grad))


def tensors_in(tree: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_tensors(found.append, tree)
    return found
