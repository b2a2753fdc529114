"""`flow.random`. Each run draws anew, and a split does not change what is drawn."""

from typing import Any

from refflow.core.dtypes import DType, float32, int8, int32
from refflow.core.value import Value
from refflow.lazy import scope
from refflow.lazy.framework.blob import Blob
from refflow.lazy.framework.job import current_job
from refflow.lazy.framework.tracing import emit, random_key
from refflow.lazy.functions import arrays, creation
from refflow.ops import random as ops
from refflow.ops.shape.shaping import as_dtype


def bernoulli(
    x: Blob, seed: int | None = None, dtype: DType | None = None, name: str = "Bernoulli"
) -> Any:
    def drawn(probability: Value, key: Value) -> Value:
        return as_dtype(ops.bernoulli(probability.with_node(None), key), dtype or probability.dtype)

    return emit("bernoulli", drawn, [x, random_key(seed, x)])


def coin_flip(
    batch_size: int = 1, seed: int | None = None, probability: float = 0.5, name: str = "CoinFlip"
) -> Any:
    return bernoulli(creation.constant(probability, float32, (batch_size,)), seed, int8)


CoinFlip = coin_flip


def generate_random_batch_permutation_indices(
    value: Blob, seed: int | None = None, name: str | None = None
) -> Any:
    def drawn(x: Value, key: Value) -> Value:
        return as_dtype(ops.random_permutation(key, size=x.shape[0]), int32)

    return emit("random_batch_permutation", drawn, [value, random_key(seed, value)])


def shuffle(value: Blob, seed: int | None = None, name: str | None = None) -> Any:
    return arrays.gather(value, generate_random_batch_permutation_indices(value, seed))


def gen_seed(seed: int | None = None) -> tuple[int, bool]:
    """A seed for an op, and whether there is one: mirrored devices choose their own."""
    if seed is None and scope.mirrored_view_enabled():
        return -1, False
    return current_job().seed(seed), True
