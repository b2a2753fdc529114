"""A job's arguments: their blobs while it is traced, and their arrays at each call."""

import inspect
from typing import Any, get_args, get_origin

import numpy as np

from refflow.core.dtypes import Array
from refflow.core.errors import RefflowError
from refflow.core.sharding import B, split
from refflow.core.trees import leaves
from refflow.core.value import TensorType
from refflow.lazy import scope
from refflow.lazy.framework.blob import Blob, ConsistentBlob, MirroredBlob
from refflow.lazy.framework.devices import along_all_axes, each_device
from refflow.lazy.framework.job import Job
from refflow.lazy.typing import Placeholder


def declared(parameter: inspect.Parameter, job_name: str) -> Any:
    """The parameter's placeholders, nested in tuples and lists."""

    def nested(annotation: Any) -> Any:
        if get_origin(annotation) is tuple:
            return tuple(map(nested, get_args(annotation)))
        if isinstance(annotation, type) and issubclass(annotation, Placeholder):
            return annotation
        raise RefflowError(
            f"the argument {parameter.name} of {job_name} needs an annotation such as "
            "flow.typing.Numpy.Placeholder(shape)"
        )

    if parameter.annotation is not inspect.Parameter.empty or parameter.default is parameter.empty:
        return nested(parameter.annotation)
    for default in leaves(parameter.default):
        nested(default)
    return parameter.default


def input_blob(job: Job, placeholder: type[Placeholder]) -> Blob:
    placement, type = scope.current_placement(), TensorType(placeholder.shape, placeholder.dtype)
    if placeholder.is_list:
        layouts = [device.broadcast() for device in each_device(placement)]
    else:
        axis = placeholder.batch_axis
        layouts = [along_all_axes(placement, B if axis is None else split(axis))]
    values = []
    for layout in layouts:
        job.arguments[name := f"argument/{len(job.arguments)}"] = layout, placeholder.is_list
        values.append(job.trace.input(name, type, layout))
    kind = MirroredBlob if placeholder.is_list else ConsistentBlob
    return kind(job, [values], placeholder.is_list)


def arrays(blobs: Any, given: Any, name: str) -> list[Array]:
    """What a call gives for an argument's blobs, checked against them, in order."""
    if not isinstance(blobs, Blob):
        _check_count(given, len(blobs), name, "arrays")
        return [x for pair in zip(blobs, given, strict=True) for x in arrays(*pair, name)]
    if blobs.is_dynamic:
        _check_count(given, len(blobs.values[0]), name, "arrays, one for each device")
    items, pieces = given if blobs.is_dynamic else [given], blobs.job.pieces
    found = [_as_declared(np.asarray(x), blobs.sample.type, blobs.is_dynamic, name) for x in items]
    for array in found:
        if pieces > 1 and len(array) % pieces:
            raise RefflowError(f"{name} has {len(array)} rows, to be cut in {pieces} equal pieces")
    return found


def _check_count(given: Any, count: int, name: str, what: str) -> None:
    if not isinstance(given, list | tuple) or len(given) != count:
        found = len(given) if isinstance(given, list | tuple) else type(given).__name__
        raise RefflowError(f"{name} must be a list of {count} {what}, not {found}")


def _as_declared(array: Array, type: TensorType, is_bound: bool, name: str) -> Array:
    """Another dtype is converted, as in OneFlow, unless that would change an integer."""
    fits = array.ndim == type.ndim and array.size <= type.size if is_bound else False
    if (fits or array.shape == type.shape) and array.dtype.kind in "biufV":
        with np.errstate(invalid="ignore"):
            converted = array.astype(type.dtype.numpy, copy=False)
        if type.dtype.is_floating_point or converted is array or (converted == array).all():
            return converted
    found = f"{array.dtype}[{','.join(map(str, array.shape))}]"
    raise RefflowError(f"{name} must be {'at most ' * is_bound}{type}, not {found}")
