"""A training step of batch normalisation with its moving statistics, as a formula in other ops."""

from refflow.core.value import Value
from refflow.ops.nn.batch_normalization import (
    batch_norm_training,
    moving_statistic,
    sync_batch_norm,
)


def batch_norm_step(
    x: Value,
    affine: tuple[Value | None, Value | None],
    moving: tuple[Value, Value],
    *,
    axis: int,
    epsilon: float,
    decay: float,
    whole_batch: bool,
) -> list[Value]:
    """The result, and the new moving mean and variance, which keep `decay` of the old ones.

    With `whole_batch` the variance that is kept is the biased one of all ranks' rows, and
    otherwise the unbiased one of each rank's own.
    """
    op = sync_batch_norm if whole_batch else batch_norm_training
    y, mean, variance = op(x, *affine, axis=axis, epsilon=epsilon)
    variance = variance * (1 - x.shape[axis] / x.size) if whole_batch else variance
    pairs = zip(moving, (mean, variance), strict=True)
    return [y, *(moving_statistic(*pair, momentum=1 - decay) for pair in pairs)]
