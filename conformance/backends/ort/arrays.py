"""Shapes, slices, indices and selections."""

import math
from functools import partial
from typing import Any

import numpy as np

from conformance.backends.ort._graph import OPS, code, constant, ints, node, translates
from conformance.backends.tables import (
    Ints,
    Tensor,
    Tensors,
    all_axes,
    as_slices,
    border,
    offered,
    require,
    slice_places,
)

_LOWEST = -(2**63)

OPS.update(
    transpose=lambda x, perm: node("Transpose", x, perm=all_axes(x, perm)) if perm else x,
    concat=partial(node, "Concat"),
    iota=lambda size: OPS["arange"](0, 1, size, "int64"),
    gather=partial(node, "Gather"),
    gather_along=partial(node, "GatherElements"),
    gather_nd=lambda x, index: node("GatherND", x, _wide(index)),
    scatter_nd_update=lambda x, index, updates: node("ScatterND", x, _wide(index), updates),
    scatter_nd_add=OPS.summing(
        lambda x, index, new: node("ScatterND", x, _wide(index), new, reduction="add")
    ),
    argwhere=lambda x: node("Transpose", node("NonZero", x)),
)


def _wide(index: Tensor) -> Tensor:
    return node("Cast", index, to=code("int64"))


@translates
def reshape(x: Tensor, shape: Ints) -> Tensor:
    return node("Reshape", x, ints(shape), allowzero=int(-1 not in shape))


@translates
def flat_nonzero(x: Tensor) -> Tensor:
    return reshape(node("NonZero", reshape(x, [-1])), [-1])


@translates
def broadcast_to(x: Tensor, shape: Ints) -> Tensor:
    """Expand lets the shape broadcast too."""
    require(np.broadcast_shapes(x.shape, tuple(shape)) == tuple(shape), "x does not fit the shape")
    return node("Expand", x, ints(shape))


@translates
def slice_(x: Tensor, starts: Ints, sizes: Ints, steps: Ints) -> Tensor:
    stops = [_LOWEST if at.stop is None else at.stop for at in as_slices(starts, sizes, steps)]
    return node("Slice", x, *map(ints, (starts, stops, range(x.ndim), steps))) if x.ndim else x


@translates
def slice_update(x: Tensor, update: Tensor, starts: Ints, steps: Ints) -> Tensor:
    return (
        node("ScatterND", x, ints(slice_places(update.shape, starts, steps)), update)
        if x.ndim
        else update
    )


@translates
def checked_index(index: Tensor, size: int) -> Tensor:
    """To ONNX a negative index counts from the end."""
    index = node("Where", index < 0, constant(size, index.dtype), index)
    return node("Gather", arange(0, 1, size, index.dtype), index)


@translates
def scatter_along(x: Tensor, index: Tensor, updates: Tensor, axis: int, reduce: str) -> Tensor:
    updates, reduction = OPS.corner(updates, index.shape), reduce.replace("multiply", "mul")
    scatter = partial(node, "ScatterElements", axis=axis, reduction=reduction)
    return (scatter if reduce == "none" else OPS.summing(scatter))(x, index, updates)


@translates
def arange(start: float, step: float, size: int, dtype: str) -> Tensor:
    numbers = node("Range", ints(0), ints(size), ints(1))
    if not isinstance(start + step, int):
        numbers = node("Cast", numbers, to=code("float64"))
    return node("Cast", numbers * step + start, to=code(dtype))


@translates
def linspace(start: float, stop: float, size: int, dtype: str) -> Tensor:
    return arange(float(start), (stop - start) / max(size - 1, 1), size, dtype)


@translates
def eye(rows: int, columns: int, dtype: str) -> Tensor:
    return node("EyeLike", constant(np.zeros((rows, columns)), dtype))


@translates
def one_hot(index: Tensor, depth: int, axis: int, on: float, off: float, dtype: str) -> Tensor:
    index = _wide(checked_index(index, depth))
    return node("OneHot", index, ints(depth), constant([off, on], dtype), axis=axis)


@translates
def tile(x: Tensor, repeats: Ints) -> Tensor:
    require(min(repeats, default=0) >= 0, "a count is negative")
    return node("Tile", reshape(x, [1] * (len(repeats) - x.ndim) + list(x.shape)), ints(repeats))


@translates
def split(x: Tensor, sizes: Ints, axis: int) -> Any:
    return node("Split", x, ints(sizes), axis=axis, results=len(sizes))


@translates
def pixel_shuffle(x: Tensor, factors: Ints) -> Tensor:
    offered(factors[0] == factors[1], "its blocks are square")
    return node("DepthToSpace", x, blocksize=factors[0], mode="CRD")


def _triangle(x: Tensor, diagonal: int, fill: float, upper: bool) -> Tensor:
    if not fill:
        return node("Trilu", x, ints(diagonal), upper=upper)
    is_kept = _triangle(constant(np.ones(x.shape[-2:]), "float32"), diagonal, 0, upper) > 0
    return node("Where", is_kept, x, constant(fill, x.dtype))


OPS.update(tril=partial(_triangle, upper=False), triu=partial(_triangle, upper=True))


@translates
def pad(x: Tensor, pads: list[Ints], mode: str, fill: float) -> Tensor:
    """Pad crops first and refflow last, which matters beside a border."""
    pads = [[0, 0]] * (x.ndim - len(pads)) + pads
    sizes = np.transpose(pads).ravel()
    if mode == "constant":
        return node("Pad", x, ints(sizes), constant(fill, x.dtype))
    y = node("Pad", x, ints(np.maximum(sizes, 0)), mode=border(x.shape, pads, mode))
    return node("Pad", y, ints(np.minimum(sizes, 0))) if min(sizes) < 0 else y


@translates
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    shape = list(np.broadcast_shapes(x.shape, mask.shape))
    return node(
        "Compress", *(reshape(broadcast_to(y, shape), [math.prod(shape)]) for y in (x, mask))
    )


@translates
def unique(x: Tensor, ascending: bool) -> Tensors:
    values, _, places, counts = node("Unique", reshape(x, [-1]), sorted=ascending, results=4)
    return values, reshape(places, list(x.shape)), counts


@translates
def nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    limits = ints([scores.shape[0]]), constant([threshold], "float32")
    found = node(
        "NonMaxSuppression", reshape(boxes, [1, -1, 4]), reshape(scores, [1, 1, -1]), *limits
    )
    return node("Gather", found, ints(2), axis=1)
