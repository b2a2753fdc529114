"""Shapes, slices and indices."""

import math

from conformance.backends.pytorch._table import OPS, Ints, Tensor, summing, torch, translates

OPS.update(
    identity=lambda x: x.clone(),
    stop_gradient=lambda x: x.detach(),
    reshape=lambda x, shape: x.reshape(shape),
    transpose=lambda x, perm: x.permute(perm),
    broadcast_to=lambda x, shape: x.expand(shape),
    broadcast_like=lambda x, like: x.expand(like.shape),
    concat=lambda *parts, axis: torch.cat(parts, axis),
    iota=lambda size: torch.arange(size),
    flat_positions=lambda like: torch.arange(like.numel()).reshape(like.shape),
    gather_along=summing(lambda x, index, axis: torch.gather(x, axis, index.long())),
)


def _forward_slices(starts: Ints, sizes: Ints, steps: Ints) -> tuple[tuple[slice, ...], Ints]:
    """PyTorch has no negative step, so such an axis is sliced forward and then flipped."""
    slices = []
    for start, size, step in zip(starts, sizes, steps, strict=True):
        first = min(start, start + (size - 1) * step) if size else 0
        slices.append(slice(first, first + size * abs(step), abs(step)))
    return tuple(slices), [axis for axis, step in enumerate(steps) if step < 0]


@translates
def slice_(x: Tensor, starts: Ints, sizes: Ints, steps: Ints) -> Tensor:
    slices, flipped = _forward_slices(starts, sizes, steps)
    return torch.flip(x[slices], flipped) if flipped else x[slices]


@translates
def slice_update(x: Tensor, update: Tensor, starts: Ints, steps: Ints) -> Tensor:
    slices, flipped = _forward_slices(starts, list(update.shape), steps)
    result = x.clone()
    result[slices] = torch.flip(update, flipped) if flipped else update
    return result


@translates
def embed(x: Tensor, shape: Ints, starts: Ints, steps: Ints, fill: float) -> Tensor:
    return slice_update(x.new_full(shape, fill), x, starts, steps)


@translates
@summing
def gather(x: Tensor, index: Tensor, axis: int) -> Tensor:
    axis %= x.ndim
    shape = [*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]]
    return torch.index_select(x, axis, index.reshape(-1)).reshape(shape)


@translates
def checked_index(index: Tensor, size: int) -> Tensor:
    return gather(torch.arange(size).to(index.dtype), index, axis=0)


@translates
@summing
def segment_sum(x: Tensor, index: Tensor, size: int, axis: int) -> Tensor:
    before, after = x.shape[:axis], x.shape[axis + index.ndim :]
    zeros = torch.zeros([*before, size, *after], dtype=x.dtype)
    slices = x.reshape([*before, index.numel(), *after])
    return torch.index_add(zeros, axis, index.reshape(-1), slices)


@translates
def segment_sum_like(x: Tensor, index: Tensor, like: Tensor, axis: int) -> Tensor:
    return segment_sum(x, index, size=like.shape[axis], axis=axis)


@translates
@summing
def scatter_sum_along(x: Tensor, index: Tensor, axis: int, size: int) -> Tensor:
    shape = list(x.shape)
    shape[axis] = size
    return torch.scatter_add(torch.zeros(shape, dtype=x.dtype), axis, index.long(), x)


@translates
@summing
def windows(x: Tensor, kernel: Ints, strides: Ints, dilations: Ints) -> Tensor:
    lead, rank = x.ndim - len(kernel), len(kernel)
    spans = zip(kernel, strides, dilations, strict=True)
    for axis, (size, stride, dilation) in enumerate(spans, lead):
        x = x.unfold(axis, (size - 1) * dilation + 1, stride)[..., ::dilation]
    return x.permute([*range(lead), *range(lead + rank, x.ndim), *range(lead, lead + rank)])


@translates
def overlap_add(x: Tensor, extents: Ints, strides: Ints, dilations: Ints) -> Tensor:
    lead, size = x.ndim - 2 * len(extents), math.prod(extents)
    kernel = list(x.shape[lead : -len(extents)])
    places = windows(
        torch.arange(size).reshape(extents), kernel=kernel, strides=strides, dilations=dilations
    )
    return segment_sum(x, places, size=size, axis=lead).reshape([*x.shape[:lead], *extents])
