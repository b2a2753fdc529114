"""`flow.typing`: the annotations of a job's arguments and results."""

from collections.abc import Sequence
from dataclasses import dataclass

from refflow.core.dtypes import DType, float32
from refflow.core.value import TensorType


@dataclass(frozen=True)
class Placeholder:
    type: TensorType


class Numpy:
    """As a result's annotation: the whole tensor, as a numpy array."""

    @staticmethod
    def Placeholder(shape: Sequence[int], dtype: DType = float32) -> Placeholder:
        return Placeholder(TensorType(tuple(map(int, shape)), dtype))
