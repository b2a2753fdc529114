"""What OneFlow's C++ layer refuses, though the functions under `flow` accept it."""

from collections.abc import Sequence

from refflow.core.dtypes import DTypeError
from refflow.core.errors import require
from refflow.eager.tensors import Tensor


def require_one_dtype(**tensors: Tensor) -> None:
    if len({x.dtype for x in tensors.values()}) > 1:
        found = ", ".join(f"{name} is {x.dtype}" for name, x in tensors.items())
        raise DTypeError(f"the dtypes differ: {found}")


def slice_bounds(
    start: Sequence[int], stop: Sequence[int], step: Sequence[int]
) -> list[tuple[int, int, int]]:
    require(len(start) == len(stop) == len(step), "start, stop and step differ in length")
    bounds = list(zip(start, stop, step, strict=True))
    for axis, (first, end, stride) in enumerate(bounds):
        require(
            0 <= first <= end and stride > 0,
            f"a slice needs 0 <= start <= stop and step > 0, but axis {axis} has {bounds[axis]}",
        )
    return bounds
