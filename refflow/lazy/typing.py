"""`flow.typing`: the annotations of a job's arguments and results."""

from collections.abc import Sequence
from typing import ClassVar, Generic, TypeVar

from refflow.core.dtypes import DType, float32
from refflow.core.value import Shape
from refflow.ops._shapes import normal_axis, valid_shape

Result = TypeVar("Result")


class Placeholder:
    """Each placeholder is a subclass, so that `typing.Tuple` accepts it."""

    shape: ClassVar[Shape]
    dtype: ClassVar[DType]
    is_list: ClassVar[bool]
    batch_axis: ClassVar[int | None]


class _Arrays:
    @classmethod
    def Placeholder(
        cls,
        shape: Sequence[int],
        dtype: DType = float32,
        batch_axis: int | None = 0,
        name: str | None = None,
    ) -> type:
        """The devices split an array along `batch_axis`. With None, each gets a copy."""
        sizes = valid_shape(tuple(map(int, shape)))
        axis = normal_axis(batch_axis, len(sizes)) if sizes and batch_axis is not None else None
        fields = {"shape": sizes, "dtype": dtype, "is_list": cls is ListNumpy, "batch_axis": axis}
        return type("Placeholder", (Placeholder,), fields)


class Numpy(_Arrays):
    """The whole tensor, as a numpy array."""


class ListNumpy(_Arrays):
    """A list with an array for each mirrored device. A placeholder's shape is an upper bound."""


class Callback(Generic[Result]):
    """The job returns a function, which hands the result to a callback."""


class Bundle(Generic[Result]):
    """Blobs in any nesting of tuples, lists and dicts, all delivered in one form."""
