"""Rearrangements, pads, diagonals, scatters and selections."""

from conformance.backends.pytorch._table import (
    OPS,
    F,
    Ints,
    Tensor,
    as_dtype,
    moved,
    summing,
    torch,
    translates,
)
from conformance.backends.tables import offered

OPS.update(
    flip=lambda x, axes: torch.flip(x, axes),
    roll=lambda x, shifts, axes: torch.roll(x, shifts, axes),
    tile=summing(lambda x, repeats: x.repeat(*repeats)),
    repeat_interleave=summing(lambda x, repeats, axis: torch.repeat_interleave(x, repeats, axis)),
    stack=lambda *parts, axis: torch.stack(parts, axis),
    split=lambda x, sizes, axis: torch.split(x, sizes, axis),
    unfold_axis=summing(lambda x, axis, size, step: x.unfold(axis, size, step)),
    eye=lambda rows, columns, dtype: torch.eye(rows, columns, dtype=as_dtype(dtype)),
    diagonal=lambda x, offset, axes: torch.diagonal(x, offset, *axes),
    diag=lambda x, offset: torch.diag(x, offset),
    flat_nonzero=lambda x: torch.nonzero(x.reshape(-1)).reshape(-1),
    argwhere=lambda x: torch.nonzero(x),
    masked_select=lambda x, mask: torch.masked_select(x, mask),
    masked_fill=lambda x, mask, fill: x.masked_fill(mask, fill),
    index_update=lambda x, index, updates, axis: x.index_copy(axis, index.long(), updates),
    index_add=summing(lambda x, index, updates, axis: torch.index_add(x, axis, index, updates)),
    gather_nd=summing(lambda x, index: x[_coordinates(index)]),
    scatter_nd_update=lambda x, index, updates: torch.index_put(x, _coordinates(index), updates),
    scatter_nd_add=summing(
        lambda x, index, terms: torch.index_put(x, _coordinates(index), terms, True)
    ),
)


def _coordinates(index: Tensor) -> tuple[Tensor, ...]:
    return tuple(torch.unbind(index.long(), -1))


@translates
@summing
def as_strided(x: Tensor, shape: Ints, strides: Ints, offset: int) -> Tensor:
    """Its offset counts from the start of the storage, so x gets one of its own."""
    return torch.as_strided(x.contiguous().clone(), shape, strides, offset)


@translates
def arange(start: float, step: float, size: int, dtype: str) -> Tensor:
    stop = start + step * (size if isinstance(start + step, int) else size - 0.5)
    return torch.arange(start, stop, step, dtype=as_dtype(dtype))


@translates
def linspace(start: float, stop: float, size: int, dtype: str) -> Tensor:
    return torch.linspace(start, stop, size, dtype=as_dtype(dtype))


@translates
def one_hot(index: Tensor, depth: int, axis: int, on: float, off: float, dtype: str) -> Tensor:
    ones = moved(F.one_hot(index.long(), depth), -1, axis)
    return (ones * on + (1 - ones) * off).to(as_dtype(dtype))


@translates
def tril(x: Tensor, diagonal: int, fill: float) -> Tensor:
    y = torch.tril(x, diagonal)
    return y.masked_fill(torch.triu(torch.ones(x.shape), diagonal + 1) > 0, fill) if fill else y


@translates
def triu(x: Tensor, diagonal: int, fill: float) -> Tensor:
    y = torch.triu(x, diagonal)
    return y.masked_fill(torch.tril(torch.ones(x.shape), diagonal - 1) > 0, fill) if fill else y


@translates
def pixel_shuffle(x: Tensor, factors: Ints) -> Tensor:
    if factors[0] != factors[1]:
        raise NotImplementedError("its blocks are square")
    return torch.nn.PixelShuffle(factors[0])(x)


@translates
@summing
def pad(x: Tensor, pads: list[Ints], mode: str, fill: float) -> Tensor:
    if mode != "constant" and x.dtype == torch.bool:
        raise NotImplementedError("it pads Booleans only with a constant")
    sizes = [size for both in reversed(pads) for size in both]
    return F.pad(x, sizes, mode, fill if mode == "constant" else 0)


@translates
def last_writer(index: Tensor, axis: int, size: int) -> Tensor:
    shape = list(index.shape)
    shape[axis] = size
    writers = torch.cumsum(torch.ones(index.shape, dtype=torch.int64), axis) - 1
    return torch.scatter_reduce(torch.full(shape, -1), axis, index.long(), writers, "amax")


@translates
@summing
def scatter_along(x: Tensor, index: Tensor, updates: Tensor, axis: int, reduce: str) -> Tensor:
    # PyTorch differentiates only as many updates as there are indices.
    updates = (
        updates[tuple(map(slice, index.shape))] if updates.ndim else updates.expand(index.shape)
    )
    if reduce == "multiply":
        return torch.scatter_reduce(x, axis, index, updates, "prod")
    return (torch.scatter_add if reduce == "add" else torch.scatter)(x, axis, index, updates)


@translates
@summing
def batch_segment_sum(x: Tensor, index: Tensor, size: int) -> Tensor:
    spread = index[(..., *[None] * (x.ndim - index.ndim))].expand(x.shape)
    return OPS["scatter_sum_along"](x, spread, axis=index.ndim - 1, size=size)


@translates
def bincount(index: Tensor, weights: Tensor = None, *, size: int) -> Tensor:
    offered(weights is None or not weights.requires_grad, "it does not differentiate the weights")
    counts = torch.bincount(index, weights, size)
    return counts if weights is None else counts.to(weights.dtype)


@translates
def unique(x: Tensor, ascending: bool) -> tuple[Tensor, ...]:
    values, places, counts = torch.unique(x, True, True, True)
    places, counts = places.long(), counts.long()
    if ascending:
        return values, places, counts
    grouped = torch.argsort(places.reshape(-1), stable=True)
    order = torch.argsort(grouped[counts.cumsum(0) - counts])
    return values[order], torch.argsort(order)[places], counts[order]


@translates
def categorical_ordinal_encode(keys: Tensor, table: Tensor, size: Tensor) -> tuple[Tensor, ...]:
    pairs = table.reshape(-1, 2).clone()
    seen = unique(keys, ascending=False)[0]
    new = seen[~torch.isin(seen, pairs[:, 0]) & (seen != 0)]
    numbers = torch.arange(len(new), dtype=keys.dtype) + size + 1
    pairs[torch.nonzero(pairs[:, 0] == 0)[: len(new), 0]] = torch.stack([new, numbers], 1)
    codes = ((keys.unsqueeze(-1) == pairs[:, 0]) * pairs[:, 1]).sum(-1).to(keys.dtype)
    return codes, pairs.reshape(-1), size + len(new)
