"""Random ops from the framework's own generator. The judge checks their laws, not their bits."""

import functools
from collections.abc import Callable
from typing import Any

from conformance.backends.pytorch._table import OPS, F, Ints, Namespace, Tensor, summing, torch


def seeded(function: Callable[..., Any]) -> None:
    """Enters an op whose last operand is the key. Every rank gets the same seed, as is usual."""

    @functools.wraps(function)
    def call(*operands: Tensor, **attrs: Any) -> Tensor:
        torch.manual_seed(operands[-1].item())
        return function(*operands[:-1], **attrs)

    OPS[function.__name__] = call


@seeded
def random_uniform(like: Tensor, low: float, high: float) -> Tensor:
    return torch.zeros_like(like).uniform_(low, high)


@seeded
def random_normal(like: Tensor, mean: float, std: float) -> Tensor:
    return torch.zeros_like(like).normal_(mean, std)


@seeded
def random_integers(like: Tensor, low: int, high: int) -> Tensor:
    return torch.randint_like(like, low, high, dtype=like.dtype)


@seeded
def random_permutation(size: int) -> Tensor:
    return torch.randperm(size, dtype=torch.int64)


@seeded
def bernoulli(probability: Tensor) -> Tensor:
    return torch.bernoulli(probability)


@seeded
def multinomial(weights: Tensor, count: int, replacement: bool) -> Tensor:
    rows = weights.flatten(0, -2) if weights.ndim > 2 else weights
    return torch.multinomial(rows, count, replacement).reshape(*weights.shape[:-1], count)


@seeded
def dropout(x: Tensor, rate: float, shared_axes: Ints) -> Tensor:
    if shared_axes and (x.ndim, shared_axes) != (3, [2]):
        raise NotImplementedError("it shares a mask only within a channel")
    return F.dropout1d(x, rate) if shared_axes else F.dropout(x, rate)


@seeded
def dropout_mask(like: Tensor, rate: float) -> Tensor:
    return torch.native_dropout(like.detach(), rate, True)[1]


@seeded
@summing
def truncated_normal(like: Tensor, low: float, high: float, mean: float, std: float) -> Tensor:
    return Namespace("nn", "init").trunc_normal_(torch.zeros_like(like), mean, std, low, high)
