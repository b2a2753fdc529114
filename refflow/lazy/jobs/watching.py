"""Callbacks that see a blob, or its gradient, each time that the job runs."""

import inspect
from collections.abc import Callable
from typing import Any

from refflow.core.dtypes import Array
from refflow.core.errors import RefflowError
from refflow.lazy.framework.blob import Blob
from refflow.lazy.framework.job import Watch, current_job
from refflow.lazy.framework.results import LocalBlob
from refflow.lazy.framework.session import environment
from refflow.lazy.framework.tracing import checked
from refflow.lazy.jobs.annotations import delivery
from refflow.runtime.client import after_the_call

Watcher = Callable[[Any], Any] | str | None


def _watches(blob: Blob, watcher: Watcher) -> list[Watch]:
    def show(data: LocalBlob) -> None:
        print(*([] if watcher is None else [watcher]), data, sep="\n")

    callback = watcher if callable(watcher) else show
    first, *_ = inspect.signature(callback, eval_str=True).parameters.values()
    deliver = None
    if callback is not show and first.annotation is not first.empty:
        deliver = delivery(first.annotation, blob, "a watch")
    elif callback is not show and environment.checks_typing:
        raise RefflowError("the parameter of a watch's callback has no annotation")

    is_dynamic = checked(blob).is_dynamic

    @after_the_call
    def handle(arrays: list[Array]) -> None:
        data = LocalBlob(arrays, is_dynamic)
        callback(deliver(data) if deliver else data)

    return [([blob.job.keep(x) for x in devices], handle) for devices in blob.values]


def watch(blob_watched: Blob, handler_or_prompt: Watcher = None) -> None:
    current_job().watches += _watches(blob_watched, handler_or_prompt)


def watch_diff(blob_watched: Blob, handler_or_prompt: Watcher = None) -> None:
    """The handler is called if the gradient of a trainable variable passes through the blob."""
    current_job().gradient_watches += _watches(blob_watched, handler_or_prompt)
