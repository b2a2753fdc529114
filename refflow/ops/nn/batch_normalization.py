"""Batch normalisation. Statistics, gamma and beta are vectors along the channel `axis`."""

import math
from typing import Any

from refflow.core.axes import EACH
from refflow.core.cases import Case, Cases, Extent, given, signed, uniform
from refflow.core.dtypes import float32, float64, int64
from refflow.core.op import composite
from refflow.core.sharding import B, P, Shard, Signature, never_chosen, split, splits
from refflow.core.traits import FOLLOWS, Family, Parameter
from refflow.core.value import TensorType, Value
from refflow.ops._axes import (
    PER_CHANNEL,
)
from refflow.ops._shapes import normal_axis
from refflow.ops.elementwise.activations import relu
from refflow.ops.elementwise.arithmetic import maximum
from refflow.ops.elementwise.derived import lerp
from refflow.ops.elementwise.elementary import rsqrt
from refflow.ops.nn.normalization import along, mean_square, scaled_and_shifted
from refflow.ops.nn.per_rank import laid_out_as, own_rows_sum
from refflow.ops.reductions import reduce_mean, reduced_count
from refflow.ops.shape.shaping import as_dtype, full, full_like, reshape, stop_gradient
from refflow.ops.shape.slicing import narrow

_FAMILY = Family("batch_normalization", FOLLOWS)

Trained = tuple[Value, Value, Value]
_BY_CHANNEL = "[...] channels@axis, channels -> ... channels@axis, channels, channels"


@composite(family=_FAMILY, axes=PER_CHANNEL, widens=True)
def batch_norm(
    x: Value,
    mean: Parameter,
    variance: Parameter,
    gamma: Parameter | None = None,
    beta: Parameter | None = None,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
) -> Value:
    """(x - mean) / sqrt(variance + epsilon) * gamma + beta, with statistics that are given."""
    scale = rsqrt(along(variance, x, axis) + epsilon)
    return scaled_and_shifted(x + -along(mean, x, axis), scale, gamma, beta, axis)


@batch_norm.variant
def batch_norm_variant(
    x: Value, mean: Value, variance: Value, *affine: Value, axis: int, epsilon: float
) -> Value:
    """One multiplication and one addition per element."""
    gamma, beta = (*affine, None, None)[:2]
    scale = rsqrt(along(variance, x, axis) + epsilon)
    shift = scaled_and_shifted(-mean, rsqrt(variance + epsilon), gamma, beta, 0)
    return scaled_and_shifted(x, scale, gamma, None, axis) + along(shift, x, axis)


@batch_norm.sharding
def batch_norm_sharding(
    x: TensorType, *vectors: TensorType, axis: int, epsilon: float
) -> list[Signature]:
    dims = range(x.ndim)
    by_batch, *others = splits([dims, *[[dims[axis]]] * len(vectors)], dims)
    return [by_batch, *never_chosen(others)]


@batch_norm.cases
def batch_norm_cases(n: Extent) -> Cases:
    mean, variance = uniform(n(3)), uniform(n(3), low=0.25, high=2)
    yield Case("nchw", uniform(n(2), n(3), 2, 2), mean, variance, mean, mean)
    yield Case("last-axis", uniform(n(5), n(3)), mean, variance, axis=-1, epsilon=0.5)
    yield Case("other-size", uniform(2, 4), uniform(3), uniform(3)).refused()


def _trained(
    x: Value, gamma: Value | None, beta: Value | None, axis: int, epsilon: float, per_rank: bool
) -> Trained:
    """Per rank, each example first gets its own statistics, and then those of its rank's."""
    axis = normal_axis(axis, x.ndim)
    per_rank = per_rank and axis != 0
    axes = tuple(other for other in range(per_rank, x.ndim) if other != axis)
    mean, count = reduce_mean(x, axes=axes, keepdims=True), full((), 1, int64)
    if per_rank:
        count = own_rows_sum(full_like(narrow(mean, axis, 0, min(x.shape[axis], 1)), 1, int64))

    def pooled(statistic: Value) -> Value:
        return own_rows_sum(statistic) / as_dtype(count, x.dtype) if per_rank else statistic

    def reported(statistic: Value) -> Value:
        first = narrow(statistic, 0, 0, 1) if per_rank else statistic
        return stop_gradient(reshape(first, shape=(x.shape[axis],)))

    mean = pooled(mean)
    centred = x + -mean
    variance = pooled(mean_square(centred, axes=axes))
    y = scaled_and_shifted(centred, rsqrt(variance + epsilon), gamma, beta, axis)
    if not x.size:
        unknown = full((x.shape[axis],), math.nan, x.dtype)
        return y, unknown, unknown
    freedom = as_dtype(maximum(count * reduced_count(x.shape, axes) - 1, 1), x.dtype)
    return y, reported(mean), reported(variance + variance / freedom)


@composite(family=_FAMILY, axes=_BY_CHANNEL, widens=True, least_size=2)
def sync_batch_norm(
    x: Value,
    gamma: Parameter | None = None,
    beta: Parameter | None = None,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
) -> Trained:
    """`batch_norm` by the mean and the biased variance over all other axes, however x is split.

    It also gives that mean and the unbiased variance, as constants, for moving statistics.
    """
    return _trained(x, gamma, beta, axis, epsilon, per_rank=False)


@composite(family=_FAMILY, axes=_BY_CHANNEL, widens=True, is_rank_dependent=True, least_size=2)
def batch_norm_training(
    x: Value,
    gamma: Parameter | None = None,
    beta: Parameter | None = None,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
) -> Trained:
    """`sync_batch_norm`, but each rank of a split batch uses the statistics of its own examples.

    The statistics that it gives are those of the first rank, which are the ones OneFlow saves.
    """
    spread = [p.with_node(None) for p in (gamma, beta) if p is not None and p.layout is not None]
    if spread and x.layout is None:  # the backward pass must cut it as the signature did
        x = laid_out_as(x, batch_norm_training(x.with_node(None), *spread, axis=axis)[0])
    # On one device the two are the same, and this one is quicker.
    return _trained(x, gamma, beta, axis, epsilon, per_rank=x.layout is not None)


@batch_norm_training.sharding
def batch_norm_training_sharding(
    x: TensorType, *affine: TensorType, axis: int, epsilon: float
) -> list[Signature]:
    by_batch = Signature((split(0), *[B] * len(affine)), (split(0), P, P))
    return [by_batch] if axis % x.ndim else []


@batch_norm_training.on_shard
def batch_norm_training_on_shard(shard: Shard, x: Value, *affine: Value, **attrs: Any) -> Trained:
    y, mean, variance = batch_norm_training(x, *affine, **attrs)
    if shard.inputs[0].start[0]:
        return y, full_like(mean, 0), full_like(variance, 0)
    return y, mean, variance


@sync_batch_norm.judged
@batch_norm_training.judged
def has_several_values_for_a_channel(
    x: TensorType, *others: TensorType, axis: int, **_: Any
) -> bool:
    return x.size > x.shape[axis]


@sync_batch_norm.cases
@batch_norm_training.cases
def batch_norm_training_cases(n: Extent) -> Cases:
    affine = uniform(n(3)), uniform(n(3))
    yield Case("nchw", uniform(n(4), n(3), 2, 2), *affine).at_kink()
    yield Case("last-axis", uniform(n(6), n(3)), axis=-1, epsilon=0.5).at_kink()
    yield Case("large-mean", uniform(n(8), 2, low=254, high=258)).only(float32, float64).at_kink()
    yield Case("other-size", uniform(2, 4), uniform(3), uniform(3)).refused()


@composite(
    family=_FAMILY, axes="[...] c@axis, ... c@axis, c -> ... c@axis, c, c", is_rank_dependent=True
)
def normalization_add_relu(
    x: Value,
    addend: Value,
    gamma: Parameter | None = None,
    beta: Parameter | None = None,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
) -> Trained:
    """`batch_norm_training`, with relu(y + addend) in place of its first result."""
    y, mean, variance = batch_norm_training(x, gamma, beta, axis=axis, epsilon=epsilon)
    return relu(y + addend), mean, variance


normalization_add_relu.judged(has_several_values_for_a_channel)


@normalization_add_relu.cases
def normalization_add_relu_cases(n: Extent) -> Cases:
    x, affine = uniform(n(4), n(3), 2, 2), [uniform(n(3), low=-1, high=1)] * 2
    yield Case("nchw", x, signed(n(4), n(3), 2, 2, low=8, high=9), *affine).at_kink()
    far_from_zero = given([[8, -8], [-8, 8], [8, 8], [-8, -8]])
    yield Case("matrix", uniform(4, 2), far_from_zero, uniform(2), uniform(2)).at_kink()


@composite(family=_FAMILY, axes=EACH, widens=True)
def moving_statistic(old: Value, new: Parameter, *, momentum: float) -> Value:
    """(1 - momentum) * old + momentum * new, in the dtype of `old`."""
    return old * (1 - momentum) + as_dtype(new, old.dtype) * momentum


@moving_statistic.variant
def moving_statistic_variant(old: Value, new: Value, *, momentum: float) -> Value:
    return lerp(old, as_dtype(new, old.dtype), momentum)


@moving_statistic.cases
def moving_statistic_cases(n: Extent) -> Cases:
    yield Case("vector", uniform(n(5)), uniform(n(5)), momentum=0.1)
