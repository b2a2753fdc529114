"""Blobs that are computed several times in one run: the means of gradient accumulation."""

from collections.abc import Callable
from functools import partial
from typing import Any

from refflow.core.errors import require
from refflow.core.value import Value
from refflow.lazy.framework.blob import Blob
from refflow.lazy.framework.tracing import checked, emit
from refflow.ops.elementwise.arithmetic import add_n
from refflow.ops.shape.slicing import concat, narrow
from refflow.runtime.relayout import to_layout


def repeat(input: Blob, repeat_num: int, name: str | None = None) -> Blob:
    """The same value at `repeat_num` times. Backward, their gradients add up."""
    require(repeat_num >= 1, f"repeat needs a positive count, not {repeat_num}")
    return input.at_times([values for values in checked(input).values for _ in range(repeat_num)])


def unpack(input: Blob, unpack_num: int, name: str | None = None) -> Blob:
    """Equal parts of the first axis, one at each time."""

    def part(number: int, x: Value) -> Value:
        require(x.shape[0] % unpack_num == 0, f"the rows do not divide into {unpack_num} parts")
        rows = x.shape[0] // unpack_num
        return to_layout(narrow(x, 0, number * rows, rows), x.layout)

    require(unpack_num >= 1, f"unpack needs a positive count, not {unpack_num}")
    parts = [emit("unpack", partial(part, number), [input]) for number in range(unpack_num)]
    values = [part.values[time] for time in range(len(input.values)) for part in parts]
    return checked(parts[0].at_times(values))


def _merged(name: str, merge: Callable[..., Value], blob: Blob, count: int) -> Any:
    times = len(checked(blob).values)
    require(
        count >= 1 and times % count == 0, f"{name} takes {count} values, and the blob has {times}"
    )
    return emit(name, merge, [blob.at_times(blob.values[first::count]) for first in range(count)])


def pack(input: Blob, pack_num: int, name: str | None = None) -> Any:
    """The values of `pack_num` times, joined along the first axis."""
    return _merged("pack", partial(concat, axis=0), input, pack_num)


def acc(one: Blob, max_acc_num: int, name: str | None = None) -> Any:
    """The sum of the values of `max_acc_num` times."""
    return _merged("acc", add_n, one, max_acc_num)
