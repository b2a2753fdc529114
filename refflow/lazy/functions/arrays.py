"""The functions on shapes, indices and matrices that stand directly under `flow`."""

import builtins
import math
from collections.abc import Sequence
from typing import Any

from refflow.core.dtypes import DType, Scalar, bool_, float32, int32
from refflow.core.errors import RangeError, require
from refflow.core.value import TensorType, Value, literal
from refflow.lazy.framework.blob import Blob
from refflow.lazy.framework.job import current_job, is_tracing
from refflow.lazy.framework.tracing import carrying, checked, dynamic, emit, static, traced
from refflow.ops._shapes import broadcast_shapes, normal_axes, normal_axis, replaced
from refflow.ops.index import indexing, scattering, selection
from refflow.ops.logic import where as select
from refflow.ops.shape import arranging, diagonals, shaping, slicing
from refflow.ops.shape.shaping import as_dtype
from refflow.runtime.host import to_numpy
from refflow.training.precision import half_dtype

__all__ = [
    "amp_white_identity", "argwhere", "broadcast_like", "broadcast_to_compatible_with", "cast",
    "cast_to_static_shape", "concat", "diag", "dim_gather", "dynamic_reshape", "expand",
    "expand_dims", "flatten", "gather", "gather_nd", "identity", "identity_n", "masked_fill",
    "matmul", "nonzero", "reshape", "reshape_like", "reverse", "scatter_nd", "slice",
    "slice_update", "slice_v2", "squeeze", "stack", "sync_dynamic_resize", "tensor_scatter_nd_add",
    "tensor_scatter_nd_update", "transpose", "where",
]  # fmt: skip

Name = str | None
Slices = Sequence[Sequence[int | None]]


@carrying
def identity(x: Value, name: Name = None) -> Value:
    return shaping.identity(x)


@traced
def amp_white_identity(x: Value, name: Name = None) -> Value:
    """Under automatic mixed precision, the data becomes float16 here."""
    half = half_dtype()
    return shaping.identity(as_dtype(x, half) if half and x.dtype is float32 else x)


def identity_n(inputs: Sequence[Blob], name: Name = None) -> list[Any]:
    return [identity(x) for x in inputs]


def cast(x: Blob, dtype: DType, name: Name = None) -> Any:
    return x if checked(x).dtype is dtype else carrying(shaping.cast, is_cast=True)(x, dtype=dtype)


def cast_to_static_shape(x: Blob, name: Name = None) -> Any:
    shape = checked(x).shape

    def checked_shape(value: Value) -> Value:
        require(value.shape == shape, f"it does not have its full shape, {tuple(shape)}")
        return shaping.identity(value)

    return emit("cast_to_static_shape", checked_shape, [x], is_dynamic=False)


def reshape(x: Blob, shape: Sequence[int], name: Name = None) -> Any:
    sizes, size = tuple(map(int, shape)), math.prod(checked(x).shape)
    accumulates = current_job().desc.accumulation_steps > 1

    def reshaped(value: Value) -> Value:
        is_piece_of_batch = accumulates and value.size < size and -1 not in sizes
        return shaping.reshape(value, shape=(-1, *sizes[1:]) if is_piece_of_batch else sizes)

    return emit("reshape", reshaped, [x], carries_integers=True)


dynamic_reshape = reshape


@traced
def reshape_like(x: Value, like: Value, name: Name = None) -> Value:
    return shaping.reshape(x, shape=like.shape)


@carrying
def flatten(input: Value, start_dim: int = 0, end_dim: int = -1, name: Name = None) -> Value:
    first, last = normal_axis(start_dim, input.ndim), normal_axis(end_dim, input.ndim)
    require(first <= last, "start_dim lies after end_dim")
    merged = math.prod(input.shape[first : last + 1])
    return shaping.reshape(input, shape=(*input.shape[:first], merged, *input.shape[last + 1 :]))


def squeeze(input: Blob, axis: Sequence[int] | None = None, name: Name = None) -> Any:
    units = [n for n, size in enumerate(checked(input).shape) if size == 1]

    def squeezed(x: Value) -> Value:
        axes = normal_axes(units if axis is None else axis, x.ndim)
        require(all(x.shape[n] == 1 for n in axes), f"not every axis of {axes} has size one")
        return shaping.reshape(x, shape=tuple(s for n, s in enumerate(x.shape) if n not in axes))

    return emit("squeeze", squeezed, [input], gives_scalars=True, carries_integers=True)


@carrying
def expand_dims(input: Value, axis: int, name: Name = None) -> Value:
    return shaping.with_unit_axes(input, axis)


@carrying
def expand(x: Value, expand_size: Sequence[int], name: Name = None) -> Value:
    """A size of -1 is that of x."""
    require(len(expand_size) >= x.ndim, "expand_size has fewer axes than x")
    own = (-1,) * (len(expand_size) - x.ndim) + x.shape
    shape = tuple(old if new == -1 else int(new) for old, new in zip(own, expand_size, strict=True))
    return shaping.broadcast_to(x, shape=shape)


@traced
def broadcast_like(
    x: Value, like: Value, broadcast_axes: Sequence[int] | None = None, name: Name = None
) -> Value:
    axes = normal_axes(broadcast_axes, like.ndim)
    if x.ndim < like.ndim and x.size > 1:
        x = shaping.reshape(x, shape=tuple(1 if n in axes else s for n, s in enumerate(like.shape)))
    return shaping.broadcast_like(x, like)


@traced
def broadcast_to_compatible_with(x: Value, compatible: Sequence[Value], name: Name = None) -> Value:
    return shaping.broadcast_to(x, shape=broadcast_shapes(x.shape, *(y.shape for y in compatible)))


@carrying
def transpose(
    a: Value,
    perm: Sequence[int] | None = None,
    conjugate: bool = False,
    batch_axis_non_change: bool = False,
    name: Name = None,
) -> Value:
    return shaping.transpose(a, perm=tuple(reversed(range(a.ndim)) if perm is None else perm))


def spans(shape: Sequence[int], slices: Slices) -> dict[str, tuple[int, ...]]:
    """Triples of (start, stop, step) for the first axes, as the slice op's attributes."""
    require(len(slices) <= len(shape), "there are more slices than axes")
    require(all(len(s) == 3 and s[2] != 0 for s in slices), "a slice is (start, stop, step != 0)")
    triples = [*slices, *[(None,)] * (len(shape) - len(slices))]
    taken = [range(size)[builtins.slice(*s)] for size, s in zip(shape, triples, strict=True)]
    return {
        "starts": tuple(span.start if span else 0 for span in taken),
        "sizes": tuple(map(len, taken)),
        "steps": tuple(span.step for span in taken),
    }


def _check_limits(x: Blob, slices: Slices) -> None:
    for size, (start, stop, *_) in zip(checked(x).shape, slices, strict=False):
        if not (-size <= (start or 0) < max(size, 1) and -size - 1 <= (stop or 0) <= size):
            raise RangeError(f"slice: {start}:{stop} leaves an axis of size {size} in {x.sample!r}")


def slice_v2(x: Blob, slice_tup_list: Slices, name: Name = None) -> Any:
    _check_limits(x, slices := list(slice_tup_list))
    return emit(
        "slice",
        lambda value: slicing.slice_(value, **spans(value.shape, slices)),
        [x],
        carries_integers=True,
    )


def slice(
    x: Blob, begin: Sequence[int | None], size: Sequence[int | None], name: Name = None
) -> Any:
    """A size of None or -1 reaches the end, and so does one that would pass it."""
    shape = checked(x).shape
    slices: list[Sequence[int | None]] = []
    require(len(begin) == len(size) == len(shape), f"slice needs {len(shape)} begins and sizes")
    for extent, start, count in zip(shape, begin, size, strict=True):
        if count is None or count == -1:
            slices.append((start, None, 1))
        else:
            require(0 < count <= extent, f"slice: {count} is no size on an axis of {extent}")
            first = (start or 0) + (extent if (start or 0) < 0 else 0)
            slices.append((start, min(first + count, extent), 1))
    return slice_v2(x, slices)


def slice_update(x: Blob, update: Blob, slice_tup_list: Slices, name: Name = None) -> Any:
    _check_limits(x, slices := list(slice_tup_list))

    def updated(whole: Value, part: Value) -> Value:
        attrs = spans(whole.shape, slices)
        require(attrs.pop("sizes") == part.shape, "the update must have the shape of the slice")
        return slicing.slice_update(whole, part, **attrs)

    return emit("slice_update", updated, [x, update])


@carrying
def reverse(input: Value, axis: int | Sequence[int], name: Name = None) -> Value:
    return arranging.flip(input, axes=(axis,) if isinstance(axis, int) else tuple(axis))


def concat(
    inputs: Sequence[Blob] | None = None,
    axis: int = 0,
    max_dim_size: int | None = None,
    name: Name = None,
    values: Sequence[Blob] | None = None,
) -> Any:
    require(inputs is None or values is None, "concat takes inputs or values, not both")
    parts = list(inputs or values or ())
    if len(parts) == 1:
        return parts[0]

    def joined(*pieces: Value) -> Value:
        whole = slicing.concat(*pieces, axis=axis)
        if max_dim_size is None or not any(part.is_dynamic for part in parts):
            return whole
        if is_tracing():  # the static shape is the declared bound
            bound = TensorType(replaced(whole.shape, axis, max_dim_size), whole.dtype)
            return Value({}, bound, whole.layout)
        require(whole.shape[axis] <= max_dim_size, f"it exceeds max_dim_size, {max_dim_size}")
        return whole

    return emit("concat", joined, parts, carries_integers=True)


@carrying
def stack(inputs: Sequence[Value], axis: int = 0, name: Name = None) -> Value:
    return arranging.stack(*inputs, axis=axis)


@traced
def diag(input: Value, diagonal: int = 0, name: Name = None) -> Value:
    return diagonals.diag(input, offset=int(diagonal))


@traced
def gather(
    params: Value,
    indices: Value,
    validate_indices: Any = None,
    axis: int | None = None,
    batch_dims: int = 0,
    name: Name = None,
) -> Value:
    axis = normal_axis(batch_dims if axis is None else axis, params.ndim)
    if not batch_dims:
        return indexing.gather(params, indices, axis=axis)
    require(axis == batch_dims, "with batch_dims, the axis must be the one after the batch")
    return scattering.batch_gather(params, indices)


@traced
def dim_gather(input: Value, dim: int, index: Value, name: Name = None) -> Value:
    return indexing.gather_along(input, index, axis=dim)


@traced
def gather_nd(params: Value, indices: Value, name: Name = None) -> Value:
    return scattering.gather_nd(params, indices)


@static
def scatter_nd(indices: Value, updates: Value, shape: Sequence[int], name: Name = None) -> Value:
    return scattering.scatter_nd(updates, indices, shape=tuple(shape))


def tensor_scatter_nd_update(params: Blob, indices: Blob, updates: Blob, name: Name = None) -> Any:
    return traced(scattering.scatter_nd_update, is_dynamic=params.is_dynamic)(
        params, indices, updates
    )


def tensor_scatter_nd_add(params: Blob, indices: Blob, updates: Blob, name: Name = None) -> Any:
    return traced(scattering.scatter_nd_add, is_dynamic=params.is_dynamic)(params, indices, updates)


@dynamic
def argwhere(condition: Value, dtype: DType | None = None, name: Name = None) -> Value:
    return as_dtype(selection.argwhere(condition), dtype or int32)


def nonzero(a: Blob, name: Name = None) -> Any:
    return transpose(argwhere(a), (1, 0))


def where(condition: Blob, x: Blob | None = None, y: Blob | None = None, name: Name = None) -> Any:
    if x is None and y is None:
        return argwhere(condition)
    return emit(
        "where",
        lambda c, a, b: select(as_dtype(c, bool_), a, b),
        [condition, x, y],
        carries_integers=True,
    )


@carrying
def masked_fill(x: Value, mask: Value, value: Scalar, name: Name = None) -> Value:
    return select(as_dtype(mask, bool_), literal(value, x.dtype), x)


def sync_dynamic_resize(inputs: Blob, size: Blob, name: Name = None) -> Any:
    """The first rows, as many as `size` says when the job runs."""

    def first_rows(x: Value, count: Value) -> list[Value]:
        return [slicing.narrow(x, 0, 0, int(to_numpy(count).item()))]

    options = {"types": [checked(inputs).sample.type], "is_dynamic": True}
    return emit("sync_dynamic_resize", first_rows, [inputs, size], **options)[0]


@traced
def matmul(
    a: Value,
    b: Value,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1.0,
    name: Name = None,
) -> Value:
    require(min(a.ndim, b.ndim) >= 2, "each operand needs at least two axes")
    left = shaping.swap_axes(a, -1, -2) if transpose_a else a
    right = shaping.swap_axes(b, -1, -2) if transpose_b else b
    return left @ right if alpha == 1 else left @ right * alpha
