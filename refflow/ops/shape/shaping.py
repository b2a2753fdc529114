"""Ops that give the same elements another type, shape or order."""

import math
from typing import Any

import numpy as np

from refflow.core import dtypes
from refflow.core.axes import EACH
from refflow.core.cases import Case, Cases, Extent, given, uniform
from refflow.core.dtypes import ALL, FLOATS, Array, DType, Scalar
from refflow.core.errors import require
from refflow.core.op import Kind, composite, primitive
from refflow.core.sharding import B, P, Shard, Signature, linear, split, splits
from refflow.core.traits import FOLLOWS, Family, Like
from refflow.core.value import Shape, TensorType, Value, literal
from refflow.ops._shapes import (
    broadcast_factors,
    broadcast_shapes,
    normal_axes,
    normal_axis,
    valid_shape,
)
from refflow.ops.elementwise._declare import broadcast_splits, elementwise

_FAMILY = Family("shaping", FOLLOWS)


@primitive(Kind.VIEW, family=_FAMILY, axes=EACH, dtypes=ALL)
def identity(x: Array) -> Any:
    """x itself."""
    return x


identity.shards_by_axes(linear_in=["x"])


@primitive(Kind.VIEW, family=_FAMILY, axes=EACH, dtypes=ALL)
def stop_gradient(x: Array) -> Any:
    """x itself, as a constant: no gradient flows back through it."""
    return x


stop_gradient.shards_by_axes(linear_in=["x"])


@identity.result_type
@stop_gradient.result_type
def identity_and_stop_gradient_type(x: TensorType) -> TensorType:
    return x


@identity.vjp("x")
def identity_gradient(dy: Value) -> Value:
    return dy


@identity.cases
def identity_cases(n: Extent) -> Cases:
    yield Case("matrix", uniform(n(5), n(3)))


@stop_gradient.cases
def stop_gradient_cases(n: Extent) -> Cases:
    yield Case("matrix", uniform(n(5), n(3))).at_kink()


@elementwise(family=_FAMILY, dtypes=ALL, is_unbiased=True)
def cast(x: Array, *, dtype: DType) -> Any:
    """x in another dtype. Floats round to nearest, or toward zero to become integers."""
    return x.astype(dtype.numpy)


@cast.result_type
def cast_type(x: TensorType, *, dtype: DType) -> TensorType:
    return TensorType(x.shape, dtype)


@cast.vjp("x")
def cast_gradient(dy: Value) -> Value:
    return dy


@cast.sharding
def cast_sharding(x: TensorType, *, dtype: DType) -> list[Signature]:
    """Summands that are truncated, wrapped or rounded do not add up to the sum that is."""
    if x.dtype is not dtype and not (x.dtype.is_floating_point and dtype.is_floating_point):
        return broadcast_splits(x)
    narrows = dtypes.promote(x.dtype, dtype) is not dtype
    return [*broadcast_splits(x), Signature((P,), (P,), sums_first=narrows)]


@cast.cases
def cast_cases(n: Extent) -> Cases:
    for dtype in (*FLOATS, dtypes.int32):
        case = Case(f"to-{dtype.name}", uniform(n(5), n(3), low=-9, high=9), dtype=dtype)
        yield case if dtype is dtypes.float64 else case.at_kink()
    yield Case("to-bool", given([0, 1, 2, 0]), dtype=dtypes.bool_)
    fractions = given([0.25, -0.5, -0.0, 256, np.inf, np.nan])
    yield Case("fractions-to-bool", fractions, dtype=dtypes.bool_).only(*FLOATS).values_only()


def as_dtype(x: Value, dtype: DType) -> Value:
    return x if x.dtype is dtype else cast(x, dtype=dtype)


@primitive(Kind.VIEW, family=_FAMILY, axes="[*shape] -> *_", dtypes=ALL)
def reshape(x: Array, *, shape: Shape) -> Any:
    """The elements in row-major order under another shape. One size may be -1, to be inferred."""
    return x.reshape(shape)


@reshape.result_type
def _reshaped(x: TensorType, *, shape: Shape) -> TensorType:
    require(shape.count(-1) <= 1, "only one size can be inferred")
    if -1 in shape:
        known = math.prod(valid_shape(tuple(size for size in shape if size != -1)))
        require(known, "a size cannot be inferred beside a zero")
        shape = tuple(x.size // known if size == -1 else size for size in shape)
    require(math.prod(valid_shape(shape)) == x.size, "the number of elements differs")
    return TensorType(shape, x.dtype)


@reshape.vjp("x")
def reshape_gradient(dy: Value, x_shape: Shape) -> Value:
    return reshape(dy, shape=x_shape)


@reshape.sharding
def reshape_sharding(x: TensorType, *, shape: Shape) -> list[Signature]:
    """Two axes correspond if as many elements precede each, and their pieces line up."""

    def axes_by_offset(sizes: Shape) -> dict[int, int]:
        return {math.prod(sizes[:axis]): axis for axis, size in enumerate(sizes) if size > 1}

    shape = _reshaped(x, shape=shape).shape
    targets = axes_by_offset(shape) if x.size else {}
    signatures = []
    for offset, axis in axes_by_offset(x.shape).items():
        if offset in targets:
            old, new = x.shape[axis], shape[targets[offset]]
            divisible = 0 if old == new else math.gcd(old, new)
            signatures.append(Signature((split(axis),), (split(targets[offset]),), True, divisible))
    return signatures + linear(P)


@reshape.on_shard
def reshape_on_shard(shard: Shard, x: Value, *, shape: Shape) -> Value:
    return reshape(x, shape=shard.outputs[0].shape)


@reshape.cases
def reshape_cases(n: Extent) -> Cases:
    yield Case("merge", uniform(n(6), n(2), n(5)), shape=(-1, n(5)))
    yield Case("divide", uniform(n(5), 12), shape=(n(5), 6, 2))
    yield Case("to-0d", uniform(1, 1), shape=())
    yield Case("empty", uniform(0, 3), shape=(3, 0, 2))
    yield Case("other-size", uniform(2, 3), shape=(4, 2)).refused()
    yield Case("two-inferred", uniform(2, 3), shape=(-1, -1)).refused()


def flattened(x: Value) -> Value:
    return reshape(x, shape=(x.size,))


def with_unit_axes(x: Value, *axes: int) -> Value:
    """x with a dimension of size one at each of the result's `axes`."""
    ndim, sizes = x.ndim + len(axes), iter(x.shape)
    units = normal_axes(axes, ndim)
    return reshape(x, shape=tuple(1 if axis in units else next(sizes) for axis in range(ndim)))


def _transposed_axes(x: TensorType, *, perm: tuple[int, ...]) -> str:
    names = [f"axis{axis}" for axis in range(x.ndim)]
    return f"{' '.join(names)} -> {' '.join(names[axis] for axis in perm)}"


@primitive(Kind.VIEW, family=_FAMILY, axes=_transposed_axes, dtypes=ALL)
def transpose(x: Array, *, perm: tuple[int, ...]) -> Any:
    """x with its axes reordered: axis i of the result is axis perm[i] of x."""
    return x.transpose(perm)


transpose.shards_by_axes(linear_in=["x"])


@transpose.result_type
def transpose_type(x: TensorType, *, perm: tuple[int, ...]) -> TensorType:
    require(len(perm) == x.ndim, "perm must name every axis once")
    return TensorType(tuple(x.shape[axis] for axis in normal_axes(perm, x.ndim)), x.dtype)


@transpose.vjp("x")
def transpose_gradient(dy: Value, perm: tuple[int, ...]) -> Value:
    return transpose(dy, perm=tuple(sorted(range(dy.ndim), key=lambda i: perm[i] % dy.ndim)))


@transpose.cases
def transpose_cases(n: Extent) -> Cases:
    yield Case("matrix", uniform(n(5), n(3)), perm=(1, 0))
    yield Case("cycle", uniform(n(3), n(3), n(3)), perm=(-1, 0, 1))
    yield Case("six-axes", uniform(2, 2, 1, 3, 2, 2), perm=(4, 0, 3, 5, 2, 1))
    yield Case("repeated-axis", uniform(2, 2), perm=(0, 0)).refused()


def swap_axes(x: Value, first: int, second: int) -> Value:
    perm = list(range(x.ndim))
    first, second = normal_axis(first, x.ndim), normal_axis(second, x.ndim)
    perm[first], perm[second] = second, first
    return transpose(x, perm=tuple(perm))


def move_axis(x: Value, source: int, destination: int) -> Value:
    perm = list(range(x.ndim))
    source, destination = normal_axis(source, x.ndim), normal_axis(destination, x.ndim)
    perm.insert(destination, perm.pop(source))
    return x if source == destination else transpose(x, perm=tuple(perm))


@primitive(Kind.VIEW, family=_FAMILY, axes="[*shape] -> *_", dtypes=ALL)
def broadcast_to(x: Array, *, shape: Shape) -> Any:
    """x repeated along new leading axes and along its axes of size one."""
    return np.broadcast_to(x, shape)


@broadcast_to.result_type
def broadcast_to_type(x: TensorType, *, shape: Shape) -> TensorType:
    require(broadcast_shapes(x.shape, valid_shape(shape)) == shape, "it cannot shrink a tensor")
    return TensorType(shape, x.dtype)


@broadcast_to.sharding
def broadcast_to_sharding(x: TensorType, *, shape: Shape) -> list[Signature]:
    return splits([broadcast_factors(x.shape, shape)], range(len(shape))) + linear(P)


@broadcast_to.on_shard
def broadcast_to_on_shard(shard: Shard, x: Value, *, shape: Shape) -> Value:
    return broadcast_to(x, shape=shard.outputs[0].shape)


@broadcast_to.cases
def broadcast_to_cases(n: Extent) -> Cases:
    yield Case("new-and-unit-axes", uniform(n(5), 1), shape=(n(2), n(5), n(3)))
    yield Case("from-0d", uniform(), shape=(n(3),))
    yield Case("other-size", uniform(3), shape=(2, 4)).refused()
    yield Case("negative-size", uniform(1), shape=(2, -3)).refused()


@composite(family=_FAMILY, axes=EACH, dtypes=ALL)
def broadcast_like(x: Value, like: Like) -> Value:
    """x broadcast to the shape of `like`, and split as that is. The values of `like` are unused."""
    return broadcast_to(x, shape=like.shape)


@broadcast_to.vjp("x")
@broadcast_like.vjp("x")
def broadcast_to_and_broadcast_like_gradient(dy: Value) -> Value:
    return dy


@broadcast_like.sharding
def broadcast_like_sharding(x: TensorType, like: TensorType) -> list[Signature]:
    partial_like = [Signature((B, P), (B,)), Signature((P, P), (P,))]
    return broadcast_splits(x, like) + linear(P, B) + partial_like


@broadcast_like.cases
def broadcast_like_cases(n: Extent) -> Cases:
    yield Case("column", uniform(n(5), 1), uniform(n(5), n(3)))


def full(shape: Shape, fill: Scalar, dtype: DType) -> Value:
    return broadcast_to(literal(fill, dtype), shape=shape)


def full_like(like: Value, fill: Scalar, dtype: DType | None = None) -> Value:
    return broadcast_like(literal(fill, dtype or like.dtype), like)
