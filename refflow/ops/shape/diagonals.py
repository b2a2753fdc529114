"""Diagonals and triangles of matrices. Diagonal k holds the elements [i, i + k]."""

from functools import partial
from typing import Any

from refflow.core.cases import Case, Cases, Extent, given, uniform
from refflow.core.dtypes import ALL, FLOATS, DType, Scalar
from refflow.core.errors import require
from refflow.core.op import Composite, composite
from refflow.core.sharding import P, Shard, Signature, linear
from refflow.core.traits import FOLLOWS, Family
from refflow.core.value import TensorType, Value, literal
from refflow.ops._shapes import holds_its_fill, normal_axes, valid_shape
from refflow.ops.elementwise._declare import broadcast_splits
from refflow.ops.logic import where
from refflow.ops.shape.positions import positions_along
from refflow.ops.shape.shaping import full, reshape, transpose
from refflow.ops.shape.slicing import embed, narrow

_FAMILY = Family("diagonals", FOLLOWS)


def _diagonal_numbers(*shape: int) -> Value:
    require(len(shape) >= 2, "it needs at least two dimensions")
    return positions_along(1, shape[-1], 2) - positions_along(0, shape[-2], 2)


@composite(family=_FAMILY, axes="-> rows columns", dtypes=ALL)
def eye(*, rows: int, columns: int, dtype: DType) -> Value:
    """Ones on the main diagonal, and zeros elsewhere."""
    ones = full(valid_shape((min(rows, columns),)), 1, dtype)
    flat = embed(ones, shape=(rows * columns,), starts=(0,), steps=(columns + 1,))
    return reshape(flat, shape=(rows, columns))


@eye.cases
def eye_cases(n: Extent) -> Cases:
    for dtype in ALL:
        yield Case("wide", rows=n(3), columns=n(5), dtype=dtype).only(dtype)


@composite(family=_FAMILY, axes="... rows columns -> ... rows columns", dtypes=ALL)
def tril(x: Value, *, diagonal: int = 0, fill: Scalar = 0) -> Value:
    """Each matrix over the last two axes, with `fill` above that diagonal."""
    return where(_diagonal_numbers(*x.shape) <= diagonal, x, literal(fill, x.dtype))


@tril.vjp("x")
def tril_gradient(dy: Value, diagonal: int) -> Value:
    return tril(dy, diagonal=diagonal)


@composite(family=_FAMILY, axes="... rows columns -> ... rows columns", dtypes=ALL)
def triu(x: Value, *, diagonal: int = 0, fill: Scalar = 0) -> Value:
    """Each matrix over the last two axes, with `fill` below that diagonal."""
    return where(_diagonal_numbers(*x.shape) >= diagonal, x, literal(fill, x.dtype))


@triu.vjp("x")
def triu_gradient(dy: Value, diagonal: int) -> Value:
    return triu(dy, diagonal=diagonal)


@tril.sharding
@triu.sharding
def tril_and_triu_sharding(x: TensorType, *, diagonal: int, fill: Scalar) -> list[Signature]:
    """OneFlow splits only the batch, but a shard that knows its place can be any block."""
    signatures = broadcast_splits(x)
    blocks = [signature._replace(automatic=False) for signature in signatures[-2:]]
    return signatures[:-2] + blocks + ([] if fill else linear(P))


def _block(op: Composite[Value], shard: Shard, x: Value, *, diagonal: int, **attrs: Any) -> Value:
    row, column = shard.inputs[0].start[-2:]
    return op(x, diagonal=diagonal + row - column, **attrs)


tril.on_shard(partial(_block, tril))
triu.on_shard(partial(_block, triu))


tril.judged(holds_its_fill)
triu.judged(holds_its_fill)


@tril.cases
@triu.cases
def tril_and_triu_cases(n: Extent) -> Cases:
    yield Case("batch", uniform(n(2), n(4), n(5)))
    yield Case("shifted-filled", uniform(n(5), n(4)), diagonal=-1, fill=1)
    nan = float("nan")
    yield Case("nan", given([[1, nan], [nan, 2]])).only(*FLOATS).values_only()
    yield Case("vector", uniform(3)).refused()


@composite(family=_FAMILY, axes="... [*square]@axes -> ... n", dtypes=ALL)
def diagonal(x: Value, *, offset: int = 0, axes: tuple[int, int] = (0, 1)) -> Value:
    """That diagonal of the matrices whose rows and columns lie along `axes`, as a last axis."""
    require(len(axes) == 2, "it takes two axes")
    pair = normal_axes(axes, x.ndim)
    x = transpose(x, perm=(*(axis for axis in range(x.ndim) if axis not in pair), *pair))
    *batch, rows, columns = x.shape
    row, column = max(-offset, 0), max(offset, 0)
    size = max(min(rows - row, columns - column), 0)
    flat = reshape(x, shape=(*batch, rows * columns))
    return narrow(flat, -1, row * columns + column, size, columns + 1)


@diagonal.cases
def diagonal_cases(n: Extent) -> Cases:
    yield Case("above", uniform(n(4), n(5), n(2)), offset=1)
    yield Case("below-swapped", uniform(n(2), n(3), n(5)), offset=-1, axes=(-1, 1))
    yield Case("one-axis-twice", uniform(2, 2), axes=(0, 0)).refused()


@composite(family=_FAMILY, axes="*_ -> *_", dtypes=ALL)
def diag(x: Value, *, offset: int = 0) -> Value:
    """That diagonal of a matrix; or, from a vector, the smallest square matrix that has it."""
    require(x.ndim in (1, 2), "it takes a vector or a matrix")
    if x.ndim == 2:
        return diagonal(x, offset=offset)
    side = x.size + abs(offset)
    start = offset if offset >= 0 else -offset * side
    flat = embed(x, shape=(side * side,), starts=(start,), steps=(side + 1,))
    return reshape(flat, shape=(side, side))


@diag.cases
def diag_cases(n: Extent) -> Cases:
    yield Case("from-vector", uniform(n(3)), offset=-2)
    yield Case("of-matrix", uniform(n(3), n(5)), offset=1)
    yield Case("cube", uniform(2, 2, 2)).refused()
