"""Options that only tune OneFlow's speed, ports or logs. They are accepted, and change nothing."""

from collections.abc import Callable, Container


def without_effect(names: Container[str], owner: str, name: str) -> Callable[..., None]:
    if name not in names:
        raise AttributeError(f"refflow has not built flow.{owner}.{name}")
    return lambda val=True: None


def inter_job_reuse_mem_strategy(
    strategy_str: str, job_set: object = None, **options: object
) -> None:
    """How OneFlow's jobs share memory."""
