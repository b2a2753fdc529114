"""Which worker of a loader this process is."""

import random
from typing import Any, NamedTuple

import numpy as np

from refflow.runtime.random import default_generator


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any


_worker_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    return _worker_info


def become(info: WorkerInfo) -> None:
    """Seeds as OneFlow does. numpy gets another seed, or it would repeat Python's numbers."""
    global _worker_info
    _worker_info = info
    random.seed(info.seed)
    default_generator.reseed(info.seed)
    np.random.seed(np.random.SeedSequence([info.id, info.seed - info.id]).generate_state(4))
