"""`flow.profiler`. Its marks are for NVIDIA's profiler, and have no effect."""

from typing import Any

from refflow.lazy.framework.blob import Blob
from refflow.lazy.functions.arrays import identity


def nvtx_start(x: Blob, mark_prefix: str, name: str | None = None) -> Any:
    return identity(x)


def range_push(range_name: str) -> None:
    pass


def range_pop() -> None:
    pass


nvtx_end = nvtx_start
