"""Shapes, slices, indices and selections."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax, nn

from conformance.backends.jax._table import OPS, translates
from conformance.backends.tables import Ints, Tensor, Tensors, all_axes, as_slices, border, require

OPS.update(
    identity=jnp.copy,
    reshape=lambda x, shape: x.reshape(shape),
    transpose=lambda x, perm: x.transpose(perm),
    broadcast_to=jnp.broadcast_to,
    slice=lambda x, starts, sizes, steps: x[as_slices(starts, sizes, steps)],
    slice_update=lambda x, new, starts, steps: x.at[as_slices(starts, new.shape, steps)].set(new),
    concat=lambda *parts, axis: jnp.concatenate(parts, axis),
    stack=lambda *parts, axis: jnp.stack(parts, axis),
    flip=lambda x, axes: jnp.flip(x, axes),
    roll=lambda x, shifts, axes: jnp.roll(x, shifts, axes),
    repeat_interleave=jnp.repeat,
    iota=lambda size: jnp.arange(size),
    arange=lambda start, step, size, dtype: (jnp.arange(size) * step + start).astype(dtype),
    linspace=lambda start, stop, size, dtype: jnp.linspace(start, stop, size).astype(dtype),
    eye=lambda rows, columns, dtype: jnp.eye(rows, columns, dtype=dtype),
    diagonal=lambda x, offset, axes: jnp.diagonal(x, offset, *axes),
    diag=lambda x, offset: jnp.diag(x, offset),
    checked_index=lambda index, size: index,  # jitted code refuses no value
    gather=jnp.take,
    gather_along=jnp.take_along_axis,
    gather_nd=lambda x, index: x[_coordinates(index)] if index.shape[-1] else _each(x, index),
    scatter_nd_update=lambda x, index, updates: x.at[_coordinates(index)].set(updates),
    scatter_nd_add=lambda x, index, updates: x.at[_coordinates(index)].add(updates),
    index_update=lambda x, index, updates, axis: x.at[_along(x, index, axis)].set(updates),
    index_add=lambda x, index, updates, axis: x.at[_along(x, index, axis)].add(updates),
    bincount=lambda index, weights=None, *, size: jnp.bincount(index, weights, length=size),
    flat_nonzero=jnp.flatnonzero,
    argwhere=jnp.argwhere,
    masked_select=lambda x, mask: jnp.extract(*jnp.broadcast_arrays(mask, x)),
)


def _coordinates(index: Tensor) -> Tensors:
    return tuple(jnp.moveaxis(index, -1, 0))


def _each(x: Tensor, index: Tensor) -> Tensor:
    return jnp.broadcast_to(x, index.shape[:-1] + x.shape)


def _along(x: Tensor, index: Tensor, axis: int) -> tuple[Any, ...]:
    return (*[slice(None)] * all_axes(x, [axis])[0], index)


@translates
def tile(x: Tensor, repeats: Ints) -> Tensor:
    require(min(repeats, default=0) >= 0, "a count is negative")
    return jnp.tile(x, repeats)


@translates
def split(x: Tensor, sizes: Ints, axis: int) -> Any:
    return lax.split(x, sizes, all_axes(x, [axis])[0])


@translates
def one_hot(index: Tensor, depth: int, axis: int, on: float, off: float, dtype: str) -> Tensor:
    return jnp.where(nn.one_hot(index, depth, dtype=bool, axis=axis), on, off).astype(dtype)


@translates
def tril(x: Tensor, diagonal: int, fill: float) -> Tensor:
    is_kept = jnp.tril(jnp.ones(x.shape, bool), diagonal)
    return jnp.where(is_kept, x, OPS.constant(fill, x.dtype)) if fill else jnp.tril(x, diagonal)


@translates
def triu(x: Tensor, diagonal: int, fill: float) -> Tensor:
    is_kept = jnp.triu(jnp.ones(x.shape, bool), diagonal)
    return jnp.where(is_kept, x, OPS.constant(fill, x.dtype)) if fill else jnp.triu(x, diagonal)


@translates
def pad(x: Tensor, pads: list[Ints], mode: str, fill: float) -> Tensor:
    pads = [[0, 0]] * (x.ndim - len(pads)) + pads
    if mode == "constant":
        return lax.pad(x, OPS.constant(fill, x.dtype), [(*both, 0) for both in pads])
    y = jnp.pad(x, np.maximum(pads, 0), border(x.shape, pads, mode))
    return lax.pad(y, jnp.zeros((), x.dtype), [(*both, 0) for both in np.minimum(pads, 0)])


@translates
def scatter_along(x: Tensor, index: Tensor, updates: Tensor, axis: int, reduce: str) -> Tensor:
    places = list(jnp.indices(index.shape, sparse=True))
    places[axis] = index
    scatter = getattr(x.at[tuple(places)], "set" if reduce == "none" else reduce)
    return scatter(OPS.corner(updates, index.shape))


@translates
def unique(x: Tensor, ascending: bool) -> Tensors:
    _, firsts, places, counts = jnp.unique(lax.stop_gradient(x), True, True, True, equal_nan=False)
    order = jnp.arange(len(firsts)) if ascending else jnp.argsort(firsts)
    places = jnp.argsort(order)[places].reshape(x.shape)
    return x.ravel()[firsts[order]], places.astype("int64"), counts[order].astype("int64")
