"""Tensors nested in tuples, lists and dicts."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from refflow.core.autodiff import Pullback, record_function
from refflow.core.value import Value
from refflow.eager.tensors import Tensor


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same nesting, with `function` applied to everything that is not a container."""
    if isinstance(tree, dict):
        mapped = copy.copy(tree)
        for key, item in tree.items():
            mapped[key] = map_leaves(function, item)
        return mapped
    if isinstance(tree, tuple | list):
        items = [map_leaves(function, item) for item in tree]
        return getattr(tree, "_make", type(tree))(items)
    return function(tree)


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
