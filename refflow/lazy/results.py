"""What a job or a watch hands to the program."""

from collections.abc import Callable
from typing import Any

from refflow.core.dtypes import Array, DType
from refflow.core.value import Shape, Value
from refflow.runtime.host import to_numpy


class LocalBlob:
    def __init__(self, value: Value) -> None:
        self._array = to_numpy(value).copy()
        self.shape: Shape = value.shape
        self.dtype: DType = value.dtype

    def numpy(self) -> Array:
        return self._array


class Future:
    """The result of a job without a return annotation. The job has already run."""

    def __init__(self, result: Any) -> None:
        self._result = result

    def get(self) -> Any:
        return self._result

    def async_get(self, callback: Callable[[Any], None]) -> None:
        callback(self._result)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Applies a function throughout nested tuples, lists and dicts."""
    if isinstance(tree, dict):
        return {key: map_leaves(function, item) for key, item in tree.items()}
    if isinstance(tree, tuple | list):
        return type(tree)(map_leaves(function, item) for item in tree)
    return None if tree is None else function(tree)
