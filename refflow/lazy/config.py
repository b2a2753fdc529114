"""`flow.config`: how many logical devices there are. None of them needs to exist."""

from refflow.core.errors import RefflowError
from refflow.lazy.session import session


def _set(field: str, count: int, least: int) -> None:
    if not isinstance(count, int) or count < least:
        raise RefflowError(
            f"a count of devices or machines must be at least {least}, not {count!r}"
        )
    if session().is_running and getattr(session(), field) != count:
        raise RefflowError("the devices cannot change once a job has run; clear the session first")
    setattr(session(), field, count)


def gpu_device_num(val: int) -> None:
    _set("gpu_count", val, least=0)


def cpu_device_num(val: int) -> None:
    _set("cpu_count", val, least=1)


def machine_num(val: int) -> None:
    _set("machine_count", val, least=1)
