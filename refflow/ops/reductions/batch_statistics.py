"""The five kernels from which a framework builds batch normalisation across ranks.

Each rank finds its statistics, merges those of all ranks, and normalises. Going backward, it finds
its two sums, adds those of all ranks, and forms the gradient. Every vector runs along the channel
`axis`, and `invstd` is 1 / sqrt(variance + epsilon).
"""

from typing import Any

from refflow.core.cases import Case, Cases, Draw, Extent, given, indices, uniform
from refflow.core.dtypes import float32, float64, int32
from refflow.core.errors import require
from refflow.core.op import composite
from refflow.core.traits import FLOAT32, FOLLOWS, Family, Parameter
from refflow.core.value import TensorType, Value
from refflow.ops._axes import PER_CHANNEL
from refflow.ops._shapes import normal_axis
from refflow.ops.elementwise.arithmetic import square
from refflow.ops.elementwise.elementary import rsqrt
from refflow.ops.logic import where
from refflow.ops.nn.batch_normalization import moving_statistic
from refflow.ops.nn.normalization import along, scaled_and_shifted
from refflow.ops.reductions import reduce_mean, reduce_sum
from refflow.ops.shape.shaping import as_dtype, identity, with_unit_axes

_FAMILY = Family("batch_statistics", FOLLOWS)


def _others(x: Value, axis: int) -> tuple[int, ...]:
    return tuple(other for other in range(x.ndim) if other != normal_axis(axis, x.ndim))


def _invstd(*shape: int) -> Draw:
    return uniform(*shape, low=0.5, high=1.25)


def _counts(ranks: int) -> Draw:
    return indices(ranks, low=2, below=40).of(int32)


@composite(family=_FAMILY, axes="[...] channels@axis -> channels, channels", widens=True)
def batch_norm_stats(x: Value, *, axis: int = 1, epsilon: float = 1e-5) -> tuple[Value, Value]:
    """Each channel's mean, and the invstd of its biased variance."""
    mean = reduce_mean(x, axes=_others(x, axis))
    variance = reduce_mean(square(x - along(mean, x, axis)), axes=_others(x, axis))
    return mean, rsqrt(variance + epsilon)


@batch_norm_stats.cases
def batch_norm_stats_cases(n: Extent) -> Cases:
    yield Case("nchw", uniform(n(4), n(3), n(2), n(5)))
    yield Case("last-axis", uniform(n(6), n(3)), axis=-1, epsilon=0.5)
    yield Case("large-mean", uniform(n(8), n(2), low=254, high=258)).only(float32, float64)
    yield Case("axis-out-of-range", uniform(2, 3), axis=2).refused()


@composite(
    family=_FAMILY,
    axes="[ranks] channels, ranks channels, ranks, channels -> channels, channels",
    precision=FLOAT32,
    dtypes=[float32, float64],
)
def batch_norm_gather_stats(
    means: Value,
    invstds: Value,
    counts: Value,
    moving_mean: Value | None = None,
    moving_variance: Value | None = None,
    *,
    momentum: float = 0.1,
    epsilon: float = 1e-5,
) -> tuple[Value, ...]:
    """The mean and invstd of all the ranks' elements, from a row of each and a count for each rank.

    Moving statistics follow, once they take in that mean and the unbiased variance. A rank with a
    count of zero has no effect.
    """
    fits = means.ndim == 2 and invstds.shape == means.shape and counts.shape == means.shape[:1]
    require(fits, "it needs a row of means, a row of invstds and a count for each rank")
    counts = with_unit_axes(as_dtype(counts, means.dtype), 1)
    means, invstds = where(counts > 0, means, 0), where(counts > 0, invstds, 1)
    total = reduce_sum(counts)
    mean = reduce_sum(means * counts, axes=(0,)) / total
    spreads = square(1 / invstds) - epsilon + square(means - mean)
    squares = reduce_sum(spreads * counts, axes=(0,))
    found = mean, rsqrt(squares / total + epsilon)
    if moving_mean is None or moving_variance is None:
        require(moving_mean is moving_variance, "give both moving statistics, or neither")
        return found
    require(moving_mean.shape == moving_variance.shape == mean.shape, "the channels differ")
    latest = (moving_mean, mean), (moving_variance, squares / (total - 1))
    return *found, *(moving_statistic(*pair, momentum=momentum) for pair in latest)


@batch_norm_gather_stats.judged
def has_a_rank(means: TensorType, *others: TensorType, **_: Any) -> bool:
    return means.shape[0] > 0


@batch_norm_gather_stats.cases
def batch_norm_gather_stats_cases(n: Extent) -> Cases:
    by_rank = uniform(n(4), n(3)), _invstd(n(4), n(3)), _counts(n(4))
    yield Case("ranks", *by_rank).values_only()
    moving = uniform(n(3)), _invstd(n(3))
    yield Case("moving", *by_rank, *moving, momentum=0.25, epsilon=0.5).values_only()
    idle = given([[0], [1], [3]]), given([[0], [2], [0.5]]), given([0, 5, 2], int32)
    yield Case("idle-rank", *idle).values_only()
    yield Case("other-ranks", uniform(2, 3), _invstd(2, 3), _counts(3)).refused()


@composite(family=_FAMILY, axes=PER_CHANNEL, widens=True)
def batch_norm_elemt(
    x: Value,
    mean: Parameter,
    invstd: Parameter,
    gamma: Parameter,
    beta: Parameter,
    *,
    axis: int = 1,
) -> Value:
    """(x - mean) * invstd * gamma + beta."""
    return scaled_and_shifted(x - along(mean, x, axis), along(invstd, x, axis), gamma, beta, axis)


@batch_norm_elemt.variant
def batch_norm_elemt_variant(
    x: Value, mean: Value, invstd: Value, gamma: Value, beta: Value, *, axis: int
) -> Value:
    """One multiplication and one addition per element."""
    return scaled_and_shifted(x, None, invstd * gamma, beta - mean * invstd * gamma, axis)


batch_norm_elemt.shards_by_axes()


@batch_norm_elemt.cases
def batch_norm_elemt_cases(n: Extent) -> Cases:
    vectors = uniform(n(3)), _invstd(n(3)), uniform(n(3)), uniform(n(3))
    yield Case("nchw", uniform(n(4), n(3), n(2), n(5)), *vectors).values_only()
    yield Case("last-axis", uniform(n(6), n(3)), *vectors, axis=-1).values_only()
    yield Case("other-size", uniform(2, 4), *[uniform(3)] * 4).refused()


@composite(
    family=_FAMILY,
    axes="*rest c@axis, *rest c@axis, c -> c, c, c, c",
    widens=True,
)
def batch_norm_backward_reduce(
    dy: Value, x: Value, mean: Parameter, invstd: Parameter, *, axis: int = 1
) -> tuple[Value, Value, Value, Value]:
    """Each channel's sum of dy and sum of dy * (x - mean), then the gradients of gamma and beta."""
    require(dy.shape == x.shape and invstd.shape == mean.shape, "the shapes differ")
    sum_dy = reduce_sum(dy, axes=_others(x, axis))
    sum_dy_xmu = reduce_sum(dy * (x - along(mean, x, axis)), axes=_others(x, axis))
    return sum_dy, sum_dy_xmu, sum_dy_xmu * invstd, identity(sum_dy)


@batch_norm_backward_reduce.cases
def batch_norm_backward_reduce_cases(n: Extent) -> Cases:
    images, rows = uniform(n(4), n(3), n(2), n(5)), uniform(n(6), n(3))
    yield Case("nchw", images, images, uniform(n(3)), _invstd(n(3))).values_only()
    yield Case("last-axis", rows, rows, uniform(n(3)), _invstd(n(3)), axis=-1).values_only()
    yield Case("other-size", uniform(2, 3), uniform(4, 3), uniform(3), _invstd(3)).refused()


@composite(
    family=_FAMILY,
    axes="*rest c@axis, *rest c@axis, c, c, c, c, c, [ranks] -> *rest c@axis",
    widens=True,
)
def batch_norm_backward_elemt(
    dy: Value,
    x: Value,
    mean: Parameter,
    invstd: Parameter,
    gamma: Parameter,
    sum_dy: Parameter,
    sum_dy_xmu: Parameter,
    counts: Value,
    *,
    axis: int = 1,
) -> Value:
    """(dy - sum_dy / n - (x - mean) * invstd^2 * sum_dy_xmu / n) * invstd * gamma.

    That is the gradient of x, if the two sums are those of all ranks. n is the sum of `counts`.
    """
    require(dy.shape == x.shape, "the shapes differ")
    total = as_dtype(reduce_sum(counts), sum_dy.dtype)
    invstd = along(invstd, x, axis)
    slope = square(invstd) * along(sum_dy_xmu / total, x, axis)
    centred = dy - along(sum_dy / total, x, axis) - (x - along(mean, x, axis)) * slope
    return centred * invstd * along(gamma, x, axis)


batch_norm_backward_elemt.shards_by_axes()


@batch_norm_backward_elemt.cases
def batch_norm_backward_elemt_cases(n: Extent) -> Cases:
    images, rows = uniform(n(4), n(3), n(2), n(5)), uniform(n(6), n(3))
    sums = uniform(n(3), low=-40, high=40)
    others = uniform(n(3)), _invstd(n(3)), uniform(n(3)), sums, sums, _counts(2)
    yield Case("nchw", images, images, *others).values_only()
    yield Case("last-axis", rows, rows, *others, axis=-1).values_only()
