"""`flow.scope`: the placement, view, name prefix and options of the ops being traced."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, Self

from refflow.core.context import context, using
from refflow.core.errors import DistributionError, RefflowError
from refflow.dist.layout import Placement
from refflow.lazy.framework.session import current_placement, qualified, session

__all__ = ["current_placement", "qualified"]

_regions = itertools.count(1)

_NUMBER = r"\s*+([0-9]{1,9})\s*"
_OPTIONS = ("checkpointing", "ssp_num_stages", "ssp_stage_id")
OPTIONS_WITHOUT_EFFECT = ("pipeline_stage_id_hint", "quantization_aware_training")


class placement(using):
    """Devices as `"machine:first-last"`. Each machine's devices are consecutive ranks."""

    def __init__(
        self,
        device_tag: str,
        machine_device_ids: str | Sequence[str],
        hierarchy: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        self._device, self._hierarchy = device_tag, hierarchy
        names = machine_device_ids
        is_list = isinstance(names, Iterable) and not isinstance(names, str)
        self._devices = [_parse(name) for name in (names if is_list else [names])]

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
        self._settings = {"placement": self.resolve()}
        super().__enter__()

    def _recreate_cm(self) -> Self:
        return self


def _parse(name: object) -> tuple[int, range]:
    found = re.fullmatch(rf"\s*+@?{_NUMBER}:{_NUMBER}(?:-{_NUMBER})?", str(name))
    if not found or int(found[3] or found[2]) < int(found[2]):
        raise DistributionError(f"{name!r} names no devices; write them as '0:0' or '0:0-3'")
    return int(found[1]), range(int(found[2]), int(found[3] or found[2]) + 1)


@contextmanager
def namespace(name: str) -> Iterator[None]:
    with using(name_prefix=qualified(f"{name}-")):
        yield


def consistent_view() -> using:
    """An op sees one logical tensor."""
    return using(is_mirrored=False)


def mirrored_view() -> using:
    """An op runs on each device's own tensor."""
    return using(is_mirrored=True)


def mirrored_view_enabled() -> bool:
    return context.is_mirrored


def consistent_view_enabled() -> bool:
    return not context.is_mirrored


@contextmanager
def config(**options: Any) -> Iterator[None]:
    """With `checkpointing=True`, what is computed inside is computed again going backward."""
    if unknown := options.keys() - {*_OPTIONS, *OPTIONS_WITHOUT_EFFECT}:
        raise RefflowError(f"refflow has not built the scope option {min(unknown)}")
    if "checkpointing" in options:
        options["checkpointing"] = next(_regions) if options["checkpointing"] else 0
    with using(scope_options={**context.scope_options, **options}):
        yield


def current_scope() -> SimpleNamespace:
    where, stride = current_placement(), session().devices_per_machine
    devices: dict[int, list[int]] = {}
    for rank in where.ranks:
        machine, device = divmod(rank, stride) if session().machines > 1 else (0, rank)
        devices.setdefault(machine, []).append(device)
    description = SimpleNamespace(
        device_tag="cpu" if where.device == "cpu" else "gpu",
        parallel_num=len(where.ranks),
        hierarchy=where.mesh,
        machine_id2device_id_list=devices,
    )
    return SimpleNamespace(device_parallel_desc_symbol=description)
