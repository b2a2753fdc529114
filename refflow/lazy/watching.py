"""Callbacks that see a blob, or its gradient, each time that the job runs."""

import inspect
from collections.abc import Callable
from typing import Any

from refflow.core.value import Value
from refflow.lazy.blob import Blob
from refflow.lazy.job import Handler, current_job
from refflow.lazy.results import LocalBlob

Watcher = Callable[[Any], Any] | str | None


def _handler(watcher: Watcher) -> Handler:
    if not callable(watcher):
        return lambda value: print(*filter(None, [watcher]), LocalBlob(value).numpy(), sep="\n")
    first, *_ = inspect.signature(watcher).parameters.values()
    takes_array = first.annotation is not inspect.Parameter.empty

    def handle(value: Value) -> None:
        blob = LocalBlob(value)
        watcher(blob.numpy() if takes_array else blob)

    return handle


def watch(blob_watched: Blob, handler_or_prompt: Watcher = None) -> None:
    job = current_job()
    job.watchers.append((job.trace.output(blob_watched.value), _handler(handler_or_prompt)))


def watch_diff(blob_watched: Blob, handler_or_prompt: Watcher = None) -> None:
    job = current_job()
    position = job.trace.output(blob_watched.value)
    job.gradient_watchers.append((position, _handler(handler_or_prompt)))
