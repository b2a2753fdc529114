"""Checks what a job returns against its annotation, and delivers it in the annotated form."""

import inspect
from collections.abc import Callable
from typing import Any, get_args, get_origin

from refflow.core.errors import RefflowError
from refflow.core.trees import leaves, map_leaves
from refflow.lazy.framework.blob import Blob
from refflow.lazy.framework.results import Future, LocalBlob
from refflow.lazy.typing import Bundle, Callback, ListNumpy, Numpy

Delivery = Callable[[Any], Any]
"""From local blobs, nested as the job's result is, to what the caller gets."""


def delivery(annotation: Any, result: Any, owner: str) -> Delivery:
    if annotation is inspect.Signature.empty:
        return lambda blobs: None if blobs is None else Future(blobs)
    if get_origin(annotation) is Callback:
        inner = delivery(get_args(annotation)[0], result, owner)
        return lambda blobs: lambda callback: callback(inner(blobs))
    forms = _forms(annotation, result, owner)

    def deliver(blobs: Any) -> Any:
        rest = iter(forms)
        return map_leaves(lambda blob: next(rest)(blob), blobs)

    return deliver


def _forms(annotation: Any, result: Any, owner: str) -> list[Callable[[LocalBlob], Any]]:
    """For each blob of the result, the method that gives it its annotated form."""
    kind, parts = get_origin(annotation), get_args(annotation)
    if annotation is None and result is None:
        return []
    if annotation in (Numpy, ListNumpy) and isinstance(result, Blob):
        if annotation is Numpy and result.is_dynamic:
            raise RefflowError(f"{owner}: a blob of dynamic shape needs flow.typing.ListNumpy")
        return [LocalBlob.numpy if annotation is Numpy else LocalBlob.numpy_list]
    if kind is Bundle or (kind in (tuple, list, dict) and parts and isinstance(result, kind)):
        items = leaves(result) if kind is Bundle else result.values() if kind is dict else result
        if kind is not tuple or parts[-1] is ...:
            parts = (parts[1 if kind is dict else 0],) * len(items)
        if len(parts) == len(items):
            return [f for pair in zip(parts, items, strict=True) for f in _forms(*pair, owner)]
    raise RefflowError(f"{owner}: {result!r} does not match the annotation {annotation!r}")
