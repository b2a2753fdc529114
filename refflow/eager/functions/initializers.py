"""Initializers. Each function fills a tensor in place, unseen by autograd."""

import math

from refflow.core import autodiff
from refflow.core.errors import require
from refflow.eager.base import Tensor
from refflow.eager.base.inspection import on_host
from refflow.eager.base.sizes import is_channels_last_by_default
from refflow.eager.functions.random import redraw
from refflow.ops.nn.weights import orthogonal
from refflow.ops.random import truncated_normal
from refflow.ops.shape.diagonals import eye
from refflow.training import weight_scales
from refflow.training.weight_scales import gain as calculate_gain

_unseen = autodiff.recording(False)


@_unseen
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    return tensor.uniform_(a, b)


@_unseen
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    return tensor.normal_(mean, std)


@_unseen
def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> Tensor:
    """Draws from the normal distribution given that the value lies in [a, b]."""
    law = {"low": a, "high": b, "mean": mean, "std": std}
    return redraw(tensor, lambda like, key: truncated_normal(like, key, **law), None)


@_unseen
def constant_(tensor: Tensor, val: float) -> Tensor:
    return tensor.fill_(val)


def ones_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 1)


def zeros_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 0)


@_unseen
def eye_(tensor: Tensor) -> Tensor:
    require(tensor.ndim == 2, f"eye_ takes a matrix, not shape {tuple(tensor.shape)}")
    return tensor.assign(eye(rows=tensor.shape[0], columns=tensor.shape[1], dtype=tensor.dtype))


@_unseen
def orthogonal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """The rows, or the columns if they are fewer, become orthonormal, uniformly at random."""
    require(tensor.ndim >= 2, "orthogonal_ takes two or more dimensions")
    drawn = on_host(normal_(tensor.new_empty(tensor.shape)).flatten(1))
    return tensor.copy_(orthogonal(drawn, gain).reshape(tensor.shape))


def _fan(tensor: Tensor, mode: str, data_format: str = "NCHW") -> float:
    if tensor.ndim < 2:
        raise ValueError("fan in and fan out need a tensor of two or more dimensions")
    is_last = data_format.endswith("C") or is_channels_last_by_default(tensor.ndim - 2)
    return weight_scales.fan(tuple(tensor.shape), mode, is_last)


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    return int(_fan(tensor, "fan_in")), int(_fan(tensor, "fan_out"))


def _spread(tensor: Tensor, gain: float, mode: str, data_format: str) -> float:
    return gain / math.sqrt(_fan(tensor, mode, data_format) or 1)


def _uniform_with_spread(tensor: Tensor, std: float) -> Tensor:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, *, data_format: str = "NCHW") -> Tensor:
    return _uniform_with_spread(tensor, _spread(tensor, gain, "fan_avg", data_format))


def xavier_normal_(tensor: Tensor, gain: float = 1.0, *, data_format: str = "NCHW") -> Tensor:
    return normal_(tensor, 0.0, _spread(tensor, gain, "fan_avg", data_format))


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    *,
    data_format: str = "NCHW",
) -> Tensor:
    gain = calculate_gain(nonlinearity, a)
    return _uniform_with_spread(tensor, _spread(tensor, gain, mode, data_format))


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    *,
    data_format: str = "NCHW",
) -> Tensor:
    return normal_(tensor, 0.0, _spread(tensor, calculate_gain(nonlinearity, a), mode, data_format))


class InitializerMethods:
    trunc_normal_ = trunc_normal_
    orthogonal_ = orthogonal_
    xavier_uniform_ = xavier_uniform_
    xavier_normal_ = xavier_normal_
    kaiming_uniform_ = kaiming_uniform_
    kaiming_normal_ = kaiming_normal_
