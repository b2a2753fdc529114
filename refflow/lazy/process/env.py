"""`flow.env`. Machines are logical, so their addresses are only counted, and never contacted."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from refflow.dist.layout import Placement
from refflow.lazy.framework.options import without_effect
from refflow.lazy.framework.session import environment, session

WITHOUT_EFFECT = "ctrl_port data_port grpc_use_no_signal log_dir logbuflevel logtostderr".split()


def __getattr__(name: str) -> Callable[..., None]:
    return without_effect(WITHOUT_EFFECT, "env", name)


def init() -> bool:
    """There is nothing to start: `refflow run` has already made any processes."""
    return True


def machine(*val: Any) -> None:
    machines = val[0] if len(val) == 1 and isinstance(val[0], list | tuple) else val
    environment.machine_count = max(len(machines), 1)


def all_device_placement(device_type: str) -> Placement:
    return session().all_devices(device_type)


def current_resource() -> SimpleNamespace:
    gpus = session().gpu_count
    return SimpleNamespace(
        machine_num=session().machines,
        gpu_device_num=int(not session().cpu_count) if gpus is None else gpus,
        cpu_device_num=session().cpu_count or 1,
    )


def current_machine_id() -> int:
    """One client drives all machines, and it is on the first."""
    return 0
