"""Nested tuples, lists and dicts, as jobs and functions take and return them."""

from collections.abc import Callable
from typing import Any

from refflow.core import trees


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same nesting in new containers, with the function applied to all but None."""
    return trees.map_leaves(lambda leaf: None if leaf is None else function(leaf), tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found
