"""Normalisations, and the per-channel bias."""

from typing import Any

from refflow.core.cases import Case, Cases, Extent, uniform
from refflow.core.dtypes import NUMBERS, float32, float64
from refflow.core.errors import require
from refflow.core.op import composite
from refflow.core.sharding import WHOLE, P, Signature, linear, splits
from refflow.core.value import TensorType, Value
from refflow.ops._shapes import normal_axis
from refflow.ops.elementary import rsqrt
from refflow.ops.reductions import reduce_mean, reduce_sum
from refflow.ops.shaping import reshape


@composite(dtypes=NUMBERS)
def bias_add(x: Value, bias: Value, *, axis: int) -> Value:
    """x plus a vector that runs along `axis`."""
    axis = normal_axis(axis, x.ndim)
    require(bias.shape == (x.shape[axis],), f"the bias must have shape ({x.shape[axis]},)")
    return x + reshape(bias, shape=bias.shape + (1,) * (x.ndim - axis - 1))


@bias_add.vjp("x")
def _(dy: Value) -> Value:
    return dy


@bias_add.vjp("bias")
def _(dy: Value, axis: int) -> Value:
    return reduce_sum(dy, axes=tuple(i for i in range(dy.ndim) if i != axis % dy.ndim))


@bias_add.sharding
def _(x: TensorType, bias: TensorType, *, axis: int) -> list[Signature]:
    dims = range(x.ndim)
    return splits([dims, [dims[axis]]], dims) + linear(P, P)


@bias_add.cases
def _(n: Extent) -> Cases:
    yield Case("last-axis", uniform(n(5), n(3)), uniform(n(3)), axis=-1)
    yield Case("channels", uniform(n(2), n(3), n(3), n(2)), uniform(n(3)), axis=1)
    yield Case("other-size", uniform(2, 3), uniform(2), axis=1).refused()


def standardized(x: Value, axes: tuple[int, ...], epsilon: float) -> Value:
    """Centring comes before squaring, so that a large mean does not swamp the variance."""
    centred = x - reduce_mean(x, axes=axes, keepdims=True)
    return centred * rsqrt(reduce_mean(centred * centred, axes=axes, keepdims=True) + epsilon)


@composite(widens=True)
def layer_norm(
    x: Value,
    gamma: Value | None = None,
    beta: Value | None = None,
    *,
    begin_axis: int = -1,
    epsilon: float = 1e-5,
) -> Value:
    """(x - mean) / sqrt(variance + epsilon) * gamma + beta, over the axes from `begin_axis` on.

    The variance is the biased one. gamma and beta have the shape of some last axes of x.
    """
    for parameter in (gamma, beta):
        fits = parameter is None or parameter.shape == x.shape[x.ndim - parameter.ndim :]
        require(fits, "gamma and beta must have the shape of the last axes of x")
    y = standardized(x, tuple(range(normal_axis(begin_axis, x.ndim), x.ndim)), epsilon)
    y = y if gamma is None else y * gamma
    return y if beta is None else y + beta


@layer_norm.sharding
def _(x: TensorType, *parameters: TensorType, begin_axis: int, **_: Any) -> list[Signature]:
    rows = normal_axis(begin_axis, x.ndim)
    dims = [*range(rows), *WHOLE * (x.ndim - rows)]
    return splits([dims, *(dims[x.ndim - p.ndim :] for p in parameters)], dims)


@layer_norm.cases
def _(n: Extent) -> Cases:
    yield Case("affine", uniform(n(5), n(6)), uniform(n(6)), uniform(n(6)))
    yield Case("two-axes", uniform(n(3), n(2), n(4)), begin_axis=1)
    yield Case("large-epsilon", uniform(n(3), n(6)), uniform(n(6)), epsilon=0.5)
    yield Case("large-mean", uniform(n(3), n(8), low=254, high=258)).only(float32, float64)
    yield Case("other-size", uniform(2, 3), uniform(2)).refused()
