"""Functions that copy elements into a new arrangement."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

from refflow.core import dtypes
from refflow.core.errors import require
from refflow.core.value import Value
from refflow.eager.base import Tensor, call, in_place, leader
from refflow.eager.base.inspection import on_host
from refflow.eager.base.sizes import as_axis, as_ints, as_shape
from refflow.eager.functions.viewing import atleast_1d, atleast_2d, atleast_3d
from refflow.ops.shape import arranging, diagonals, shaping, slicing
from refflow.ops.shape.repeating import repeat_slices

__all__ = [
    "cat", "column_stack", "concat", "diag", "dstack", "flip", "hstack", "repeat",
    "repeat_interleave", "roll", "row_stack", "stack", "tile", "tril", "triu", "vstack",
]  # fmt: skip


def _parts(tensors: Sequence[Tensor]) -> list[Value]:
    if isinstance(tensors, Tensor) or not all(isinstance(x, Tensor) for x in tensors):
        raise TypeError("expected a sequence of tensors")
    require(tensors, "expected at least one tensor")
    dtype = reduce(dtypes.promote, [x.dtype for x in tensors])
    return [shaping.as_dtype(x.value, dtype) for x in tensors]


def cat(inputs: Sequence[Tensor], dim: int = 0) -> Tensor:
    """An empty vector, such as `Tensor()`, joins tensors of any shape."""
    parts = _parts(inputs)
    parts = [x for x in parts if x.shape != (0,)] or parts
    require(parts[0].ndim, "zero-dimensional tensors cannot be concatenated")
    return leader(*inputs).wrap(slicing.concat(*parts, axis=as_axis(dim, parts[0].ndim)))


def stack(inputs: Sequence[Tensor], dim: int = 0) -> Tensor:
    parts = _parts(inputs)
    return leader(*inputs).wrap(arranging.stack(*parts, axis=as_axis(dim, parts[0].ndim + 1)))


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat([atleast_1d(x) for x in tensors], int(any(x.ndim > 1 for x in tensors)))


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat([atleast_2d(x) for x in tensors], 0)


def dstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat([atleast_3d(x) for x in tensors], 2)


def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    return cat([x if x.ndim > 1 else x.reshape(x.numel(), 1) for x in tensors], 1)


def tile(input: Tensor, *counts: Any, dims: Any = None) -> Tensor:
    repeats = as_shape(counts) if dims is None else as_ints(dims)
    return repeat(input, (1,) * (input.ndim - len(repeats)) + repeats)


def repeat(input: Tensor, *counts: Any, repeat_shape: Any = None) -> Tensor:
    repeats = as_shape(counts) if repeat_shape is None else as_ints(repeat_shape)
    require(len(repeats) >= input.ndim, "repeat needs a count for each dimension of the tensor")
    return call(arranging.tile, input, repeats=repeats)


def repeat_interleave(
    input: Tensor, repeats: Any, dim: int | None = None, output_size: int | None = None
) -> Tensor:
    if isinstance(repeats, Tensor):
        require(repeats.dtype.kind == "int", f"repeats must be integers, not {repeats.dtype}")
    axis = 0 if dim is None else as_axis(dim, input.ndim)
    value = shaping.flattened(input.value) if dim is None or not input.ndim else input.value
    if not isinstance(repeats, Tensor) or repeats.numel() == 1:
        value = arranging.repeat_interleave(value, repeats=operator.index(repeats), axis=axis)
    else:
        # A graph knows the values of its constants, but of nothing that is computed from them.
        size = (
            int(on_host(repeats).sum()) if output_size is None or repeats.is_eager else output_size
        )
        value = repeat_slices(value, repeats.value, axis, size)
    require(output_size in (None, value.shape[axis]), "output_size is not the size of the result")
    return leader(input, repeats).wrap(value)


def flip(input: Tensor, *axes: Any, dims: Any = None) -> Tensor:
    given = as_shape(axes) if dims is None else as_ints(dims)
    normal = tuple(as_axis(dim, input.ndim) for dim in given)
    return call(arranging.flip, input, axes=normal if input.ndim else ())


def roll(input: Tensor, shifts: Any, dims: Any = None) -> Tensor:
    axes = () if dims is None else tuple(as_axis(dim, input.ndim) for dim in as_ints(dims))
    if axes and input.ndim:
        return call(arranging.roll, input, shifts=as_ints(shifts), axes=axes)
    flat = arranging.roll(shaping.flattened(input.value), shifts=as_ints(shifts), axes=(0,))
    return input.wrap(shaping.reshape(flat, shape=input._held.shape))


def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    return input.wrap(diagonals.tril(input.value, diagonal=diagonal))


def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    return input.wrap(diagonals.triu(input.value, diagonal=diagonal))


def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    return input.wrap(diagonals.diag(input.value, offset=diagonal))


concat = cat
row_stack = vstack


class JoiningMethods:
    tile = tile
    repeat = repeat
    repeat_interleave = repeat_interleave
    flip = flip
    roll = roll
    tril = tril
    triu = triu
    diag = diag
    tril_ = in_place(tril)
    triu_ = in_place(triu)
