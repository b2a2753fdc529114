"""Turns calls on blobs into steps of the job being traced. A step is one call of its graph."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from refflow.core.context import context, using
from refflow.core.dtypes import float16, int64
from refflow.core.errors import OpError, RefflowError
from refflow.core.graph import Formula, Function
from refflow.core.op import Op
from refflow.core.sharding import B, split
from refflow.core.trees import leaves, map_leaves
from refflow.core.value import TensorType, Value, literal
from refflow.dist.layout import Placement
from refflow.engines.shapes import SHAPES
from refflow.lazy.framework.blob import Blob, ConsistentBlob, MirroredBlob
from refflow.lazy.framework.buffers import HostType
from refflow.lazy.framework.devices import along_all_axes, brought, each_device, joined, pieces_of
from refflow.lazy.framework.integer_gradients import linked
from refflow.lazy.framework.job import current_job
from refflow.lazy.framework.session import current_placement
from refflow.ops.shape.shaping import as_dtype, reshape
from refflow.runtime.graph.tracer import opaque
from refflow.runtime.random import derive_key
from refflow.runtime.relayout import to_layout
from refflow.training.precision import casting_to


class Options(NamedTuple):
    is_dynamic: bool | None = None
    """Whether the shapes of the results can vary. By default they can if those of an input can."""
    types: Sequence[TensorType] | None = None
    """The types of the results, for a function that needs data. It returns local values."""
    is_exact: bool = False
    """Whether `types` hold on every run. A job is compiled only if they do."""
    is_pure: bool = True
    """False if it reads or changes state. It then needs `types`."""
    moves_inputs: bool = True
    is_consistent: bool = False
    """Whether it sees whole tensors even in the mirrored view."""
    gives_scalars: bool = False
    """Whether it can take a blob's last axis away. Other functions leave one of size one."""
    carries_integers: bool = False
    """Whether a gradient passes through its result when that holds integers."""
    is_cast: bool = False
    """That gradient then passes as it is, since the function cannot be run in floats."""


def _add_step(name: str, function: Formula, inputs: Sequence[Value], **options: Any) -> Any:
    settings = Options(**options)

    def step(*values: Value) -> Sequence[Value]:
        try:
            if settings.carries_integers:
                return linked(function, values, settings.is_cast)
            return function(*values)
        except OpError as error:
            error.op = error.op or name
            error.operands = error.operands or ", ".join(map(repr, values))
            raise

    def mixed(*values: Value) -> Sequence[Value]:
        """Under mixed precision, a blob keeps its declared float32 while its data may be half."""
        with casting_to(float16 if may_be_half else None):
            return step(*(values if may_be_half else map(as_dtype, values, declared)))

    if (job := current_job()).is_eager:
        return step(*inputs)
    with using(engine=SHAPES, listeners=()):
        like = step(*inputs)
    may_be_half = settings.types is None and current_placement().device != "cpu"
    declared, region = [x.dtype for x in inputs], context.scope_options.get("checkpointing", 0)
    formula = mixed if job.desc.enable_auto_mixed_precision else step
    recorded = Function(formula, settings.is_pure, region)
    return job.trace.record_function(name, recorded, inputs, like)


_add_move = functools.partial(_add_step, "identity", carries_integers=True)


def checked(blob: object) -> Blob:
    if not isinstance(blob, Blob):
        raise OpError(f"a blob is needed here, not {type(blob).__name__}")
    if blob.job is not current_job():
        raise RefflowError(f"a blob of the job {blob.job.name} is used in {current_job().name}")
    return blob


def _each_time(blobs: Sequence[Blob]) -> list[list[Sequence[Value]]]:
    """The values of the blobs at each time. One that is computed once serves at every time."""
    counts = {len(blob.values) for blob in blobs} - {1}
    if len(counts) > 1:
        raise OpError(f"the inputs are repeated or unpacked {sorted(counts)} times")
    return [[b.values[t % len(b.values)] for b in blobs] for t in range(max(counts, default=1))]


def as_consistent(blob: Blob) -> Blob:
    """Mirrored tensors join along their first axis."""
    if len(blob.values[0]) == 1:
        return blob
    ranks = [x.layout.placement.ranks[0] for x in blob.values[0]]
    placement = Placement.of(blob.sample.layout.placement.device, ranks)
    values = [
        _add_move(lambda *pieces: [joined(pieces, placement, split(0))], devices)
        for devices in blob.values
    ]
    return ConsistentBlob(blob.job, values, blob.is_dynamic)


def _as_mirrored(blob: Blob, placement: Placement) -> Blob:
    """Each device takes its rows of a tensor that is split by rows, and a copy of any other."""
    if len(blob.values[0]) == len(placement.ranks) and (
        isinstance(blob, MirroredBlob) or len(placement.ranks) == 1
    ):
        return blob
    blob = as_consistent(blob)
    if blob.sample.layout is None:
        raise OpError(f"a blob of {blob.dtype.name} cannot be divided among mirrored devices")
    sbp = blob.distribute or (split(0) if blob.split_axis == 0 else B)
    values = [_add_move(lambda x: pieces_of(x, placement, sbp), v) for v in blob.values]
    return MirroredBlob(blob.job, values, blob.is_dynamic)


def emit(name: str, function: Callable[..., Any], blobs: Sequence[Any], **options: Any) -> Any:
    """Applies a function of values to blobs, at each time and on each mirrored device.

    The blobs that come back are nested as the function nests its values.
    """
    job, settings, placement = current_job(), Options(**options), current_placement()
    is_mirrored = context.is_mirrored and not settings.is_consistent
    blobs = [checked(blob) for blob in blobs]
    blobs = [_as_mirrored(b, placement) if is_mirrored else as_consistent(b) for b in blobs]
    wishes = [None if is_mirrored else blob.distribute for blob in blobs]
    nesting: Any = [0] * len(settings.types or ())

    def run(where: Placement, *inputs: Value) -> list[Value]:
        nonlocal nesting
        if settings.moves_inputs:
            inputs = tuple(map(brought, inputs, itertools.repeat(where), wishes))
        if settings.types is not None:
            if context.tracer is not None and not settings.is_exact:
                raise RefflowError(f"the types that {name} gives depend on data")
            like = [Value(None, type) for type in settings.types]
            return [_placed(y, where, True) for y in opaque(name, function, like)(*inputs)]
        nesting = map_leaves(lambda _: 0, result := function(*inputs))
        results = leaves(result)
        if not settings.gives_scalars and not any(x.layout and not x.shape for x in inputs):
            results = [y if y.shape or y.is_literal else reshape(y, shape=(1,)) for y in results]
        return [_placed(y, where, False) for y in results]

    places = each_device(placement) if is_mirrored else [placement]
    outputs = [
        [
            _add_step(name, functools.partial(run, where), [x[device] for x in inputs], **options)
            for device, where in enumerate(places)
        ]
        for inputs in _each_time(blobs)
    ]
    if (varies := settings.is_dynamic) is None:
        varies = any(blob.is_dynamic for blob in blobs)
    kind, positions = MirroredBlob if is_mirrored else ConsistentBlob, itertools.count()
    made = (kind(job, [[ys[at] for ys in time] for time in outputs], varies) for at in positions)
    return map_leaves(lambda _: next(made), nesting)


def _placed(result: Value, placement: Placement, is_batch: bool) -> Value:
    if result.layout or isinstance(result.dtype, HostType) or (is_batch and not result.shape):
        return result  # the last is a random key
    return to_layout(result, along_all_axes(placement, split(0) if is_batch else B))


def traced(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Makes an op, or a function of values, a function of blobs."""
    name = function.name if isinstance(function, Op) else function.__name__
    code = None if isinstance(function, Op) else function.__code__
    parameters = code.co_varnames[: code.co_argcount] if code else ()
    tensors = [p for p in parameters if function.__annotations__.get(p) is Value]

    def on_blobs(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(parameters, args, strict=False)) | kwargs
        for parameter in tensors:
            if parameter in given and not isinstance(given[parameter], Blob):
                found = type(given[parameter]).__name__
                raise OpError(f"{name}: {parameter} must be a blob, not {found}")
        template = map_leaves(lambda leaf: leaf, (args, kwargs))
        blobs = [leaf for leaf in leaves(template) if isinstance(leaf, Blob)]
        for blob in blobs:
            if isinstance(blob.dtype, HostType):
                raise OpError(f"{name} takes numbers, not a blob of {blob.dtype.name}")

        def on_values(*values: Value) -> Any:
            rest = iter(values)
            args, kwargs = map_leaves(lambda x: next(rest) if isinstance(x, Blob) else x, template)
            return function(*args, **kwargs)

        return emit(name, on_values, blobs, **options)

    return on_blobs if isinstance(function, Op) else functools.wraps(function)(on_blobs)


dynamic = functools.partial(traced, is_dynamic=True)
"""For a function whose results have shapes that depend on the data."""
carrying = functools.partial(traced, carries_integers=True)
"""For a function through which a gradient passes even on integers."""
static = functools.partial(traced, is_dynamic=False)
"""For a function whose results have fixed shapes even if its inputs do not."""


def random_key(seed: int | None, *beside: Blob) -> Blob:
    """A key that is new at each run, and at each time of the blobs `beside` it."""
    job = current_job()
    seed, calls = job.seed(seed), job.state(itertools.count)

    def draw(*_: Value) -> list[Value]:
        return [literal(derive_key(seed, next(calls)), int64)]

    options = {"is_exact": True, "is_pure": False, "is_dynamic": False, "moves_inputs": False}
    return checked(emit("random_key", draw, beside, types=[TensorType((), int64)], **options)[0])
