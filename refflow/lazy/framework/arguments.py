"""A job's arguments: their blobs while it is traced, and their values at each call."""

import inspect
from typing import Any, get_args, get_origin

import numpy as np

from refflow.core.dtypes import Array
from refflow.core.errors import RefflowError
from refflow.core.sharding import B, split
from refflow.core.value import TensorType, Value
from refflow.dist.layout import Layout
from refflow.dist.world import world
from refflow.lazy import scope
from refflow.lazy.framework.blob import Blob, ConsistentBlob, MirroredBlob
from refflow.lazy.framework.devices import along_all_axes, each_device
from refflow.lazy.framework.job import Job
from refflow.lazy.framework.program import Values
from refflow.lazy.framework.trees import leaves
from refflow.lazy.typing import Placeholder
from refflow.runtime.host import from_first_rank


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
    slots = [job.program.add_slot(Value({}, type, layout)) for layout in layouts]
    return MirroredBlob(job, [slots], True) if placeholder.is_list else ConsistentBlob(job, [slots])


def fed(blobs: Any, given: Any, name: str, pieces: int = 1) -> list[Values]:
    """The values of an argument's slots, for each of the pieces that its rows are cut into."""
    if not isinstance(blobs, Blob):
        _check_count(given, len(blobs), name, "arrays")
        parts = [fed(*pair, name, pieces) for pair in zip(blobs, given, strict=True)]
        return [{s: x for part in parts for s, x in part[n].items()} for n in range(pieces)]
    (slots,) = blobs.slots
    if blobs.is_dynamic:
        _check_count(given, len(slots), name, "arrays, one for each device")
    feeds: list[Values] = [{} for _ in range(pieces)]
    for slot, item in zip(slots, given if blobs.is_dynamic else [given], strict=True):
        sample = blobs.job.program.samples[slot]
        array = _as_declared(np.asarray(item), sample.type, blobs.is_dynamic, name)
        if pieces > 1 and len(array) % pieces:
            raise RefflowError(f"{name} has {len(array)} rows, to be cut in {pieces} equal pieces")
        parts_of_array = np.split(array, pieces) if pieces > 1 else [array]
        for feed, piece in zip(feeds, parts_of_array, strict=True):
            feed[slot] = _from_first_rank(piece, sample.layout, blobs.is_dynamic)
    return feeds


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


def _from_first_rank(array: Array, layout: Layout, shapes_vary: bool) -> Value:
    transport = world()
    if shapes_vary and transport.size > 1:
        shape = transport.share(tuple(range(transport.size)), "a dynamic shape", array.shape)[0]
        array = np.zeros(shape, array.dtype) if transport.rank else array
    return from_first_rank(array, layout)
