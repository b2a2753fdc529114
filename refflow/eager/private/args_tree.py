"""`oneflow.nn.graph.util`: a walk over nested arguments, which can name each of them."""

import itertools
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any


def _children(node: Any) -> list[tuple[Any, Any]] | None:
    """Keys and items. A subclass of a container, such as a named tuple, counts as a leaf."""
    if type(node) in (dict, OrderedDict):
        return list(node.items())
    return [(None, item) for item in node] if type(node) in (list, tuple) else None


def _refilled(node: Any, items: list[Any]) -> Any:
    return type(node)(zip(node, items, strict=True) if isinstance(node, dict) else items)


class NamedArg:
    def __init__(self, prefix: str = "", name: str | None = None, global_index: int = 0) -> None:
        self._prefix, self._index = prefix, global_index
        self._name = str(global_index) if name is None else name
        self._value: Any = None

    def prefix(self) -> str:
        return self._prefix

    def name(self) -> str:
        return self._name

    def global_index(self) -> int:
        return self._index

    def value(self) -> Any:
        return self._value

    def set_value(self, value: Any) -> None:
        self._value = value

    def is_leaf(self) -> bool:
        return _children(self._value) is None


def _held(node: Any) -> Any:
    return node.value() if isinstance(node, NamedArg) else node


def _named(node: Any, prefix: str, name: str | None, numbers: Iterator[int]) -> NamedArg:
    named = NamedArg(prefix, name, next(numbers))
    if (children := _children(node)) is not None:
        items = [
            _named(item, f"{prefix}.{i}" if prefix else str(i), key, numbers)
            for i, (key, item) in enumerate(children)
        ]
        node = _refilled(node, items)
    named.set_value(node)
    return named


def _walk(node: Any) -> Iterator[Any]:
    yield node
    for _, child in _children(_held(node)) or ():
        yield from _walk(child)


def _mapped(function: Callable[[Any], Any], node: Any) -> Any:
    if (children := _children(_held(node))) is None:
        return function(node)
    return _refilled(_held(node), [_mapped(function, child) for _, child in children])


class ArgsTree:
    """With `gen_name`, each node is a `NamedArg`."""

    def __init__(
        self,
        io_args: Any,
        gen_name: bool = False,
        root_prefix: str = "",
        root_name: str | None = None,
    ) -> None:
        self._gen_name = gen_name
        self._root = (
            _named(io_args, root_prefix, root_name, itertools.count()) if gen_name else io_args
        )

    def gen_name(self) -> bool:
        return self._gen_name

    def iter_nodes(self) -> Iterator[Any]:
        """Each container, and then what it holds."""
        return _walk(self._root)

    def iter_named_nodes(self) -> Iterator[tuple[str, NamedArg]]:
        if not self._gen_name:
            raise ValueError("the nodes have names only with gen_name=True")
        return ((f"{node.prefix()}_{node.name()}", node) for node in self.iter_nodes())

    def map_leaf(self, map_function: Callable[[Any], Any]) -> Any:
        return _mapped(map_function, self._root)
