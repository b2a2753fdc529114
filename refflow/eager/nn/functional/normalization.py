"""Normalisation."""

from collections.abc import Callable, Sequence
from typing import Any

from refflow.core import autodiff
from refflow.core.errors import require
from refflow.core.value import Value
from refflow.eager.base.sizes import as_ints
from refflow.eager.nn.functional._arguments import default_format, is_channels_last
from refflow.eager.tensors import Tensor, call, leader
from refflow.ops.nn import batch_normalization
from refflow.ops.nn import normalization as ops
from refflow.ops.shape.shaping import as_dtype, full_like


def _beside(input: Tensor, parameter: Tensor) -> Value:
    """In the input's dtype. Beside half precision float32 stays, since it might not fit."""
    stays = parameter.dtype is input.dtype.accumulator
    return parameter.value if stays else as_dtype(parameter.value, input.dtype)


def _affine(input: Tensor, weight: Tensor | None, bias: Tensor | None) -> list[Value | None]:
    """A bias alone needs a weight to stand after."""
    leader(input, weight, bias)
    gamma, beta = (x if x is None else _beside(input, x) for x in (weight, bias))
    return [full_like(beta, 1) if gamma is None and beta is not None else gamma, beta]


def _first_axis(input: Tensor, normalized_shape: Any) -> int:
    shape = as_ints(normalized_shape)
    require(
        shape and input.shape[-len(shape) :] == shape,
        f"Given normalized_shape={shape}, expected input with shape [*, "
        f"{', '.join(map(str, shape))}], but got input of size {tuple(input.shape)}",
    )
    return input.ndim - len(shape)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    axis = _first_axis(input, normalized_shape)
    return call(ops.layer_norm, input, *_affine(input, weight, bias), begin_axis=axis, epsilon=eps)


def rms_norm(
    x: Tensor, weight: Tensor | None = None, normalized_shape: Any = (), epsilon: float = 1e-6
) -> Tensor:
    axis, (gamma, _) = _first_axis(x, normalized_shape), _affine(x, weight, None)
    return call(ops.rms_norm, x, gamma, begin_axis=axis, epsilon=epsilon)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    return call(
        ops.group_norm, input, *_affine(input, weight, bias), groups=num_groups, epsilon=eps
    )


def normalization(
    x: Tensor,
    moving_mean: Tensor | None = None,
    moving_variance: Tensor | None = None,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    axis: int = 1,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    is_training: bool = False,
    *,
    by_batch: Callable[..., Sequence[Value]] = batch_normalization.batch_norm_training,
) -> Tensor:
    """Batch normalisation along any axis. `momentum` is the weight of the batch's statistics."""
    moving = [tensor for tensor in (moving_mean, moving_variance) if tensor is not None]
    require(len(moving) != 1, "give both running_mean and running_var, or neither")
    require(moving or is_training, "outside training, running_mean and running_var are needed")
    require(x.ndim >= 2, f"batch normalisation takes two or more dimensions, not {x.ndim}")
    leader(x, *moving)
    affine, attrs = _affine(x, gamma, beta), {"axis": axis, "epsilon": epsilon}
    if not is_training:
        given = (_beside(x, tensor) for tensor in moving)
        return call(batch_normalization.batch_norm, x, *given, *affine, **attrs)
    y, *statistics = call(by_batch, x, *affine, **attrs)
    take_in(moving, [statistic.value for statistic in statistics], momentum)
    return y


@autodiff.recording(False)
def take_in(moving: Sequence[Tensor], latest: Sequence[Value], momentum: float) -> None:
    for tensor, value in zip(moving, latest, strict=False):
        average = batch_normalization.moving_statistic(tensor.value, value, momentum=momentum)
        tensor.rebind(tensor._laid_out(average))


def channel_axis(count: int) -> int:
    return -1 if is_channels_last(default_format(count)) else 1


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    axis = channel_axis(input.ndim - 2)
    return normalization(
        input, running_mean, running_var, weight, bias, axis, eps, momentum, training
    )
