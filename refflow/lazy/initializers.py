"""The first values of variables. Each rank computes only its own shard."""

from refflow.core.dtypes import DType, Scalar, float32, int64
from refflow.core.value import Value, literal
from refflow.lazy.session import Initializer
from refflow.ops.random import random_normal, random_uniform
from refflow.ops.shaping import full_like
from refflow.runtime.random import derive_key


def constant_initializer(value: Scalar = 0, dtype: DType = float32) -> Initializer:
    return lambda like, key: full_like(like, value)


def zeros_initializer(dtype: DType = float32) -> Initializer:
    return constant_initializer(0)


def ones_initializer(dtype: DType = float32) -> Initializer:
    return constant_initializer(1)


def random_uniform_initializer(
    minval: float = 0, maxval: float = 1, dtype: DType = float32
) -> Initializer:
    return lambda like, key: random_uniform(like, key) * (maxval - minval) + minval


def random_normal_initializer(
    mean: float = 0.0, stddev: float = 1.0, seed: int | None = None, dtype: DType | None = None
) -> Initializer:
    def initialize(like: Value, key: Value) -> Value:
        key = key if seed is None else literal(derive_key(seed), int64)
        return random_normal(like, key) * stddev + mean

    return initialize
