"""`flow.scope`: the placement and the name prefix that apply to the ops being traced."""

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from refflow.core.errors import DistributionError
from refflow.dist.layout import Placement
from refflow.lazy.session import session

_placements: list["placement"] = []
_names: list[str] = []


class placement:
    """Devices as `"machine:first-last"`. Each machine's devices are consecutive ranks."""

    def __init__(
        self,
        device_tag: str,
        machine_device_ids: str | Sequence[str],
        hierarchy: Sequence[int] | None = None,
    ) -> None:
        self._device, self._hierarchy = device_tag, hierarchy
        names = [machine_device_ids] if isinstance(machine_device_ids, str) else machine_device_ids
        self._devices = [_parse(name) for name in names]

    def resolve(self) -> Placement:
        stride = session().devices_per_machine
        if any(machine for machine, _ in self._devices):
            for machine, devices in self._devices:
                if devices.stop > stride:
                    raise DistributionError(
                        f"machine {machine} has no device {devices.stop - 1}: "
                        f"flow.config gives each machine {stride}"
                    )
        spans = (range(m * stride + ids.start, m * stride + ids.stop) for m, ids in self._devices)
        return Placement.of(self._device, itertools.chain(*spans), self._hierarchy)

    def __enter__(self) -> None:
        self.resolve()
        _placements.append(self)

    def __exit__(self, *_: object) -> None:
        _placements.pop()


def _parse(name: str) -> tuple[int, range]:
    found = re.fullmatch(r"@?([0-9]{1,9}):([0-9]{1,9})(?:-([0-9]{1,9}))?", "".join(name.split()))
    if not found or int(found[3] or found[2]) < int(found[2]):
        raise DistributionError(f"{name!r} names no devices; write them as '0:0' or '0:0-3'")
    return int(found[1]), range(int(found[2]), int(found[3] or found[2]) + 1)


def current_placement() -> Placement:
    return _placements[-1].resolve() if _placements else session().default_placement()


@contextmanager
def namespace(name: str) -> Iterator[None]:
    _names.append(name)
    try:
        yield
    finally:
        _names.pop()


def qualified(name: str) -> str:
    return "-".join([*_names, name])
