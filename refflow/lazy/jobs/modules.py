"""Objects that a job creates once and finds again by name."""

from collections.abc import Callable
from typing import Any

from refflow.core.errors import RefflowError
from refflow.lazy import scope
from refflow.lazy.framework.job import current_job


class Module:
    def __init__(self, name: str | None = None) -> None:
        self.module_name, self.call_seq_no = name, 0

    def forward(self, *args: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    def __call__(self, *args: Any) -> Any:
        result = self.forward(*args)
        self.call_seq_no += 1
        return result


def find_or_create_module(module_name: str, create: Callable[[], Any], reuse: bool = False) -> Any:
    job, name = current_job(), scope.qualified(module_name)
    if name in job.modules and not reuse:
        raise RefflowError(f"the module {name} exists in {job.name}, and reuse is False")
    job.modules[name] = job.modules[name] if name in job.modules else job.state(create)
    return job.modules[name]
