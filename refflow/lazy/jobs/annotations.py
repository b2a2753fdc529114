"""Checks what a job returns against its annotation, and delivers it in the annotated form."""

import inspect
from collections.abc import Callable
from typing import Any, get_args, get_origin

from refflow.core.errors import RefflowError
from refflow.core.trees import map_leaves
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
    return lambda blobs: _applied(forms, blobs)


def _forms(annotation: Any, result: Any, owner: str) -> Any:
    """The method that gives each blob its annotated form, nested as the result is."""
    kind, parts = get_origin(annotation), get_args(annotation)
    if annotation is None and result is None:
        return None
    if annotation is Numpy and isinstance(result, Blob):
        if result.is_dynamic:
            raise RefflowError(f"{owner}: a blob of dynamic shape needs flow.typing.ListNumpy")
        return LocalBlob.numpy
    if annotation is ListNumpy and isinstance(result, Blob):
        return LocalBlob.numpy_list
    if kind is Bundle:
        return map_leaves(lambda blob: _forms(parts[0], blob, owner), result)
    if kind is tuple and isinstance(result, tuple):
        parts = parts[:1] * len(result) if parts[1:] == (...,) else parts
        if len(parts) == len(result):
            return tuple(_forms(*pair, owner) for pair in zip(parts, result, strict=True))
    if kind is list and parts and isinstance(result, list):
        return [_forms(parts[0], item, owner) for item in result]
    if kind is dict and parts and isinstance(result, dict):
        return {key: _forms(parts[1], item, owner) for key, item in result.items()}
    raise RefflowError(f"{owner}: {result!r} does not match the annotation {annotation!r}")


def _applied(forms: Any, blobs: Any) -> Any:
    if isinstance(forms, dict):
        return {key: _applied(form, blobs[key]) for key, form in forms.items()}
    if isinstance(forms, tuple | list):
        return type(forms)(map(_applied, forms, blobs))
    return None if forms is None else forms(blobs)
