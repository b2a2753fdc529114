"""`flow.device`. Devices are logical: a tensor on "cuda" is computed by the current engine."""

import re
from typing import Any, ClassVar

from refflow.core.errors import RefflowError
from refflow.dist.world import world


class device:
    """Each exists once, so they compare by identity."""

    type: str
    index: int
    _all: ClassVar[dict[tuple[str, int], "device"]] = {}
    current_cuda: ClassVar[int | None] = None

    def __new__(cls, type: "str | device", index: int | None = None) -> "device":
        if isinstance(type, device):
            return type
        if not isinstance(type, str):
            raise TypeError(f"a device is named by a string such as 'cpu', not by {type!r}")
        match = re.fullmatch(r"(cpu|cuda)(?::(\d+))?", type)
        if match is None:
            raise RefflowError(
                f"Expected one of cpu, cuda device type at start of device string: {type}"
            )
        if index is not None and (match[2] or index < 0):
            raise RefflowError(f"a device takes one index that is not negative: {type}, {index}")
        if index is None:
            index = int(match[2] or (current_cuda() if match[1] == "cuda" else world().local_rank))
        key = match[1], index
        if key not in cls._all:
            cls._all[key] = super().__new__(cls)
            cls._all[key].type, cls._all[key].index = key
        return cls._all[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (self.type, self.index)

    def __str__(self) -> str:
        return f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type='{self.type}', index={self.index})"


def current_cuda() -> int:
    return world().local_rank if device.current_cuda is None else device.current_cuda


CPU = device("cpu")
Device = device
DeviceLike = device | str | None


def as_device(given: DeviceLike, default: device = CPU) -> device:
    return default if given is None else device(given)
