"""Steps that run on the host, on numpy arrays and on the objects in records and tensor buffers."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from refflow.core.dtypes import Array, DType
from refflow.core.errors import OpError
from refflow.core.value import TensorType, Value
from refflow.lazy.framework.blob import Blob
from refflow.lazy.framework.buffers import HostType, host_value, tensor_buffer
from refflow.lazy.framework.job import current_job
from refflow.lazy.framework.tracing import checked, emit
from refflow.runtime.client import on_client
from refflow.runtime.host import from_numpy, to_numpy


def on_host(
    name: str,
    function: Callable[..., Sequence[Any]],
    blobs: Sequence[Blob],
    types: Sequence[TensorType],
    is_dynamic: bool = False,
) -> Any:
    """`function` gives an array for each of `types`, or a list of objects for a host type."""

    @on_client
    def computed(*arrays: Array) -> list[Array]:
        return [
            host_value(result, dtype, (-1, *shape[1:])).array
            if isinstance(dtype, HostType)
            else np.asarray(result, dtype.numpy)
            for result, (shape, dtype) in zip(function(*arrays), types, strict=True)
        ]

    def on_values(*values: Value) -> list[Value]:
        arrays = [x.array if isinstance(x.dtype, HostType) else to_numpy(x) for x in values]
        return [
            Value(y, TensorType(y.shape, dtype)) if isinstance(dtype, HostType) else from_numpy(y)
            for y, (_, dtype) in zip(computed(*arrays), types, strict=True)
        ]

    options = {"types": types, "is_dynamic": is_dynamic, "is_pure": False, "moves_inputs": False}
    return emit(name, on_values, blobs, **options)


def each_item(name: str, function: Callable[..., Any], *blobs: Blob) -> Any:
    """A tensor buffer of the function's result for each row of the blobs."""

    def mapped(*batches: Any) -> list[Any]:
        return [[function(*items) for items in zip(*batches, strict=True)]]

    return on_host(name, mapped, blobs, [TensorType(tuple(blobs[0].shape), tensor_buffer)])[0]


def of_dtype(blob: Blob, dtype: DType, user: str) -> Blob:
    if checked(blob).dtype is not dtype:
        raise OpError(f"{user} takes a blob of {dtype.name}, not {blob.sample.type}")
    return blob


def host_random(seed: int | None) -> random.Random:
    """A generator that lasts between runs."""
    job = current_job()
    seed = job.seed(seed)
    return job.state(lambda: random.Random(seed))
