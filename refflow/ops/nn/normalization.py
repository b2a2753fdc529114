"""Normalisations, and the per-channel bias."""

import math
from typing import Any

from refflow.core.cases import Case, Cases, Extent, uniform
from refflow.core.dtypes import NUMBERS, float16, float32, float64
from refflow.core.errors import require
from refflow.core.op import composite
from refflow.core.sharding import WHOLE, Signature, splits
from refflow.core.traits import FLOAT32, FOLLOWS, Family, Parameter
from refflow.core.value import TensorType, Value
from refflow.ops._axes import (
    PER_CHANNEL,
)
from refflow.ops._shapes import normal_axis
from refflow.ops.elementwise.elementary import rsqrt
from refflow.ops.reductions import reduce_mean, reduce_sum, reduced_count
from refflow.ops.shape.shaping import reshape

_FAMILY = Family("normalization", FOLLOWS)


def along(vector: Value, x: Value, axis: int) -> Value:
    """One value per channel, shaped to broadcast along that axis of x."""
    axis = normal_axis(axis, x.ndim)
    require(vector.shape == (x.shape[axis],), f"a per-channel operand needs {x.shape[axis]} values")
    return reshape(vector, shape=vector.shape + (1,) * (x.ndim - axis - 1))


@composite(family=_FAMILY, axes=PER_CHANNEL, dtypes=NUMBERS)
def bias_add(x: Value, bias: Parameter, *, axis: int) -> Value:
    """x plus a vector that runs along `axis`."""
    return x + along(bias, x, axis)


bias_add.shards_by_axes(linear_in=["x bias"])


@bias_add.vjp("x")
def bias_add_x_gradient(dy: Value) -> Value:
    return dy


@bias_add.vjp("bias")
def bias_add_bias_gradient(dy: Value, axis: int) -> Value:
    return reduce_sum(dy, axes=tuple(i for i in range(dy.ndim) if i != axis % dy.ndim))


@bias_add.cases
def bias_add_cases(n: Extent) -> Cases:
    yield Case("last-axis", uniform(n(5), n(3)), uniform(n(3)), axis=-1)
    yield Case("channels", uniform(n(2), n(3), n(3), n(2)), uniform(n(3)), axis=1)
    yield Case("other-size", uniform(2, 3), uniform(2), axis=1).refused()


@composite(family=_FAMILY, axes="... [*n]@axes -> ... *n'@axes", precision=FLOAT32, widens=True)
def mean_square(x: Value, *, axes: tuple[int, ...]) -> Value:
    """The mean of x * x over `axes`, which are kept with size one."""
    return reduce_mean(x * x, axes=axes, keepdims=True)


@mean_square.vjp("x")
def mean_square_gradient(dy: Value, x: Value, axes: tuple[int, ...]) -> Value:
    return x * (dy * (2 / max(reduced_count(x.shape, axes), 1)))


@mean_square.cases
def mean_square_cases(n: Extent) -> Cases:
    yield Case("outer-axes", uniform(n(2), n(3), n(4)), axes=(0, -1))


def _at_unit_scale(x: Value, axes: tuple[int, ...], epsilon: float) -> Value:
    return x * rsqrt(mean_square(x, axes=axes) + epsilon)


def standardized(x: Value, axes: tuple[int, ...], epsilon: float) -> Value:
    """Centring comes before squaring, so that a large mean does not swamp the variance.

    Adding the negated mean spares the backward pass a negation of the whole tensor.
    """
    return _at_unit_scale(x + -reduce_mean(x, axes=axes, keepdims=True), axes, epsilon)


def scaled_and_shifted(
    x: Value, scale: Value | None, gamma: Value | None, beta: Value | None, axis: int
) -> Value:
    """x * scale * gamma + beta, with gamma and beta along `axis`. Small factors meet first."""
    if gamma is not None:
        scale = along(gamma, x, axis) if scale is None else scale * along(gamma, x, axis)
    y = x if scale is None else x * scale
    return y if beta is None else y + along(beta, x, axis)


def _last_axes(x: Value, begin_axis: int, *parameters: Value | None) -> tuple[int, ...]:
    for parameter in parameters:
        fits = parameter is None or parameter.shape == x.shape[x.ndim - parameter.ndim :]
        require(fits, "gamma and beta must have the shape of the last axes of x")
    return tuple(range(normal_axis(begin_axis, x.ndim), x.ndim))


@composite(
    family=_FAMILY, axes="... [*features]@begin_axis, *features -> ... *features", widens=True
)
def layer_norm(
    x: Value,
    gamma: Parameter | None = None,
    beta: Parameter | None = None,
    *,
    begin_axis: int = -1,
    epsilon: float = 1e-5,
) -> Value:
    """(x - mean) / sqrt(variance + epsilon) * gamma + beta, over the axes from `begin_axis` on.

    The variance is the biased one. gamma and beta have the shape of some last axes of x.
    """
    y = standardized(x, _last_axes(x, begin_axis, gamma, beta), epsilon)
    y = y if gamma is None else y * gamma
    return y if beta is None else y + beta


@composite(
    family=_FAMILY, axes="... [*features]@begin_axis, *features -> ... *features", widens=True
)
def rms_norm(
    x: Value, gamma: Parameter | None = None, *, begin_axis: int = -1, epsilon: float = 1e-5
) -> Value:
    """x / sqrt(mean(x * x) + epsilon) * gamma, over the axes from `begin_axis` on."""
    y = _at_unit_scale(x, _last_axes(x, begin_axis, gamma), epsilon)
    return y if gamma is None else y * gamma


@rms_norm.cases
def rms_norm_cases(n: Extent) -> Cases:
    yield Case("scaled", uniform(n(5), n(6)), uniform(n(6)))
    yield Case("large-epsilon", uniform(n(3), n(2), n(4)), begin_axis=1, epsilon=0.5)


@layer_norm.sharding
@rms_norm.sharding
def layer_norm_and_rms_norm_sharding(
    x: TensorType, *parameters: TensorType, begin_axis: int, **_: Any
) -> list[Signature]:
    rows = normal_axis(begin_axis, x.ndim)
    dims = [*range(rows), *WHOLE * (x.ndim - rows)]
    return splits([dims, *(dims[x.ndim - p.ndim :] for p in parameters)], dims)


@layer_norm.cases
def layer_norm_cases(n: Extent) -> Cases:
    yield Case("affine", uniform(n(5), n(6)), uniform(n(6)), uniform(n(6)))
    yield Case("two-axes", uniform(n(3), n(2), n(4)), begin_axis=1)
    yield Case("large-epsilon", uniform(n(3), n(6)), uniform(n(6)), epsilon=0.5)
    yield Case("large-mean", uniform(n(3), n(8), low=254, high=258)).only(float32, float64)
    yield Case("other-size", uniform(2, 3), uniform(2)).refused()


@layer_norm.cases
@rms_norm.cases
def layer_norm_and_rms_norm_cases(n: Extent) -> Cases:
    large = uniform(2, 6, low=-900, high=900)
    yield Case("squares-past-float16", large).only(float16).values_only()


@composite(
    family=_FAMILY, axes="batch [channels *space], channels -> batch channels *space", widens=True
)
def group_norm(
    x: Value,
    gamma: Parameter | None = None,
    beta: Parameter | None = None,
    *,
    groups: int,
    epsilon: float = 1e-5,
) -> Value:
    """Standardises each group of channels of each example in x[N, C, ...].

    Then each channel is multiplied by its gamma, and its beta is added.
    """
    require(x.ndim >= 2, "it needs a batch axis and a channel axis")
    require(groups > 0 and x.shape[1] % groups == 0, "the groups must divide the channels")
    grouped = reshape(x, shape=(x.shape[0], groups, math.prod(x.shape[1:]) // groups))
    y = reshape(standardized(grouped, (2,), epsilon), shape=x.shape)
    return scaled_and_shifted(y, None, gamma, beta, 1)


group_norm.shards_by_axes()


@composite(
    family=_FAMILY,
    axes="batch channels [*space], channels -> batch channels *space",
    widens=True,
    least_size=2,
)
def instance_norm(
    x: Value,
    gamma: Parameter | None = None,
    beta: Parameter | None = None,
    *,
    epsilon: float = 1e-5,
) -> Value:
    """`group_norm` with one channel to a group."""
    require(x.ndim >= 3, "it needs a batch axis, a channel axis and a spatial axis")
    y = standardized(x, tuple(range(2, x.ndim)), epsilon)
    return scaled_and_shifted(y, None, gamma, beta, 1)


instance_norm.shards_by_axes(offered="batch")


def _channel_cases(n: Extent, **attrs: Any) -> Cases:
    yield Case("affine", uniform(n(3), 4, 2, n(3)), uniform(4), uniform(4), **attrs)
    yield Case("large-epsilon", uniform(n(2), 6, n(5)), epsilon=0.5, **attrs)
    offset = uniform(n(2), 2, n(8), low=254, high=258)
    yield Case("large-mean", offset, **attrs).only(float32, float64)


@group_norm.cases
def group_norm_cases(n: Extent) -> Cases:
    yield from _channel_cases(n, groups=2)
    yield Case("other-groups", uniform(2, 4, 3), groups=3).refused()


instance_norm.cases(_channel_cases)
