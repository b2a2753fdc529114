"""Normalisations."""

from collections.abc import Callable, Sequence
from typing import Any

from refflow.core.errors import require
from refflow.core.value import Value
from refflow.lazy.framework.blob import Blob
from refflow.lazy.framework.tracing import checked, emit, traced
from refflow.lazy.framework.variables import get_variable
from refflow.lazy.functions.initializers import constant_initializer
from refflow.lazy.functions.naming import unused_name
from refflow.ops.nn import given_statistics
from refflow.ops.nn import normalization as ops
from refflow.ops.nn.batch_normalization import batch_norm
from refflow.ops.reductions import statistics
from refflow.ops.shape.shaping import full_like, reshape

__all__ = [
    "GroupNorm", "InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d", "batch_normalization",
    "layer_norm", "moments",
]  # fmt: skip

Name = str | None


@traced
def moments(
    x: Value, axes: Sequence[int], keepdims: bool = False, name: Name = None
) -> tuple[Value, Value]:
    return statistics.moments(x, axes=tuple(axes), keepdims=keepdims)


def scale_and_offset(gamma: Value | None, beta: Value | None) -> tuple[Value | None, Value | None]:
    """The ops take an offset only after a scale."""
    if gamma is None and beta is not None:
        return full_like(beta.with_node(None), 1), beta
    return gamma, beta


@traced
def batch_normalization(
    x: Value,
    mean: Value,
    variance: Value,
    offset: Value | None = None,
    scale: Value | None = None,
    variance_epsilon: float = 1e-5,
    axis: int = 1,
    name: Name = None,
) -> Value:
    """The statistics are vectors along `axis`, or have as many axes as x and broadcast."""
    if mean.ndim == 1:
        affine = scale_and_offset(scale, offset)
        return batch_norm(x, mean, variance, *affine, axis=axis, epsilon=variance_epsilon)
    require(mean.ndim == x.ndim, "the statistics need one axis, or as many as x")
    return given_statistics.normalized(x, mean, variance, scale, offset, variance_epsilon)


@traced
def layer_norm(
    inputs: Value,
    gamma: Value | None = None,
    beta: Value | None = None,
    begin_norm_axis: int = 1,
    begin_params_axis: int = -1,
    epsilon: float = 1e-5,
    name: Name = None,
) -> Value:
    affine = scale_and_offset(gamma, beta)
    return ops.layer_norm(inputs, *affine, begin_axis=begin_norm_axis, epsilon=epsilon)


def GroupNorm(
    x: Blob, num_groups: int = 32, eps: float = 1e-5, affine: bool = True, name: Name = None
) -> Any:
    require(len(checked(x).shape) >= 3, f"GroupNorm needs three axes or more, not {x.sample!r}")
    name = name or unused_name("GroupNorm")
    parameters = [
        get_variable(f"{name}_{part}", (1, x.shape[1], 1), x.dtype, constant_initializer(first))
        for part, first in (("gamma", 1), ("beta", 0))
        if affine
    ]

    def normalized(value: Value, *affine: Value) -> Value:
        vectors = (reshape(part, shape=(-1,)) for part in affine)
        return ops.group_norm(value, *vectors, groups=num_groups, epsilon=eps)

    return emit("GroupNorm", normalized, [x, *parameters])


def _instance_norm(count: int) -> Callable[..., Any]:
    def normalized(x: Blob, eps: float = 1e-5, affine: bool = True, name: Name = None) -> Any:
        require(len(checked(x).shape) == count + 2, f"InstanceNorm{count}d of {x.sample!r}")
        return GroupNorm(x, x.shape[1], eps, affine, name)

    return normalized


InstanceNorm1d, InstanceNorm2d, InstanceNorm3d = map(_instance_norm, (1, 2, 3))
