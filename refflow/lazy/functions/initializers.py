"""The first values of variables. Each rank computes only its own shard."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from refflow.core.dtypes import DType, Scalar, float32, int64
from refflow.core.errors import RefflowError
from refflow.core.value import Value, literal
from refflow.lazy.framework.session import Initializer, session
from refflow.ops import random
from refflow.ops.shape.shaping import full_like
from refflow.runtime.random import derive_key
from refflow.training import weight_scales

__all__ = [
    "constant_initializer", "empty_initializer", "glorot_normal_initializer",
    "glorot_uniform_initializer", "kaiming_initializer", "ones_initializer",
    "random_normal_initializer", "random_uniform_initializer", "truncated_normal",
    "truncated_normal_initializer", "variance_scaling_initializer", "xavier_normal_initializer",
    "xavier_uniform_initializer", "zeros_initializer",
]  # fmt: skip

_TRUNCATED_STD = 0.8796256610342398
"""The standard deviation of a standard normal that is cut off at 2."""


def constant_initializer(value: Scalar = 0, dtype: DType = float32) -> Initializer:
    number = value if dtype.is_floating_point else int(value)
    return lambda like, key: full_like(like, number)


def zeros_initializer(dtype: DType = float32) -> Initializer:
    return constant_initializer(0)


def ones_initializer(dtype: DType = float32) -> Initializer:
    return constant_initializer(1)


empty_initializer = zeros_initializer


def _floating(like: Value) -> Value:
    return like if like.dtype.is_floating_point else full_like(like, 0, float32)


@dataclass(frozen=True)
class UniformIntegers:
    """OneFlow draws the upper end where its C++ does the drawing, and not where its Python does."""

    low: int
    high: int
    includes_high: bool

    def __call__(self, like: Value, key: Value) -> Value:
        return random.random_integers(like, key, low=self.low, high=self.high + self.includes_high)


def random_uniform_initializer(
    minval: float = 0, maxval: float = 1, dtype: DType = float32
) -> Initializer:
    if minval > maxval:
        raise RefflowError(f"random_uniform_initializer: {minval} lies above {maxval}")
    if not dtype.is_floating_point:
        return UniformIntegers(int(minval), int(maxval), session().uses_legacy_model_io)
    return lambda like, key: random.random_uniform(_floating(like), key, low=minval, high=maxval)


def random_normal_initializer(
    mean: float = 0.0, stddev: float = 1.0, seed: int | None = None, dtype: DType | None = None
) -> Initializer:
    def initialize(like: Value, key: Value) -> Value:
        key = key if seed is None else literal(derive_key(seed), int64)
        return random.random_normal(_floating(like), key, mean=mean, std=stddev)

    return initialize


def truncated_normal_initializer(mean: float = 0.0, stddev: float = 1.0) -> Initializer:
    """Within two standard deviations of the mean."""
    law = {"low": mean - 2 * stddev, "high": mean + 2 * stddev, "mean": mean, "std": stddev}
    return lambda like, key: random.truncated_normal(_floating(like), key, **law)


def truncated_normal(stddev: float = 1.0) -> Initializer:
    return truncated_normal_initializer(0.0, stddev)


def _with_variance(variance: float, distribution: str) -> Initializer:
    std = math.sqrt(variance)
    choices = {
        "truncated_normal": truncated_normal_initializer(0, std / _TRUNCATED_STD),
        "random_normal": random_normal_initializer(0, std),
        "random_uniform": random_uniform_initializer(-math.sqrt(3) * std, math.sqrt(3) * std),
    }
    if distribution.lower() not in choices:
        raise RefflowError(f"the distribution is one of {', '.join(choices)}, not {distribution!r}")
    return choices[distribution.lower()]


def _fan(shape: Sequence[int], mode: str, data_format: str) -> float:
    return max(weight_scales.fan(tuple(shape), mode, not data_format.upper().startswith("NC")), 1)


def variance_scaling_initializer(
    scale: float = 1.0,
    mode: str = "fan_in",
    distribution: str = "truncated_normal",
    data_format: str = "",
) -> Initializer:
    def for_shape(shape: Sequence[int]) -> Initializer:
        return _with_variance(scale / _fan(shape, mode, data_format), distribution)

    for_shape(())  # refuses a wrong mode or distribution here, where it was written
    return lambda like, key: for_shape(like.shape)(like, key)


def glorot_uniform_initializer(data_format: str = "") -> Initializer:
    return variance_scaling_initializer(1.0, "fan_avg", "random_uniform", data_format)


def glorot_normal_initializer(data_format: str = "") -> Initializer:
    return variance_scaling_initializer(1.0, "fan_avg", "random_normal", data_format)


xavier_normal_initializer = glorot_normal_initializer
xavier_uniform_initializer = glorot_uniform_initializer


def kaiming_initializer(
    shape: Sequence[int],
    distribution: str = "random_normal",
    mode: str = "fan_in",
    nonlinearity: str | None = "leaky_relu",
    negative_slope: float = 0.0,
    data_format: str = "NCHW",
) -> Initializer:
    gain = weight_scales.gain(nonlinearity or "linear", negative_slope)
    return _with_variance(gain**2 / _fan(shape, mode, data_format), distribution)
