"""`flow.typing`: the annotations of a job's arguments and results."""

from collections.abc import Sequence
from typing import ClassVar, Generic, TypeVar

from refflow.core.dtypes import DType, float32
from refflow.core.value import Shape
from refflow.ops._shapes import valid_shape

Result = TypeVar("Result")


class Placeholder:
    """Each placeholder is a subclass, so that `typing.Tuple` accepts it."""

    shape: ClassVar[Shape]
    dtype: ClassVar[DType]
    is_list: ClassVar[bool]


def _placeholder(shape: Sequence[int], dtype: DType, is_list: bool) -> type:
    fields = {"shape": valid_shape(tuple(map(int, shape))), "dtype": dtype, "is_list": is_list}
    return type("Placeholder", (Placeholder,), fields)


class Numpy:
    """The whole tensor, as a numpy array."""

    @staticmethod
    def Placeholder(
        shape: Sequence[int],
        dtype: DType = float32,
        batch_axis: int | None = 0,
        name: str | None = None,
    ) -> type:
        return _placeholder(shape, dtype, is_list=False)


class ListNumpy:
    """A list with an array for each mirrored device. A placeholder's shape is an upper bound."""

    @staticmethod
    def Placeholder(
        shape: Sequence[int],
        dtype: DType = float32,
        batch_axis: int | None = 0,
        name: str | None = None,
    ) -> type:
        return _placeholder(shape, dtype, is_list=True)


class Callback(Generic[Result]):
    """The job returns a function, which hands the result to a callback."""


class Bundle(Generic[Result]):
    """Blobs in any nesting of tuples, lists and dicts, all delivered in one form."""
