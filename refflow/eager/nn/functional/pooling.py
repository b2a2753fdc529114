"""Pooling."""

from collections.abc import Sequence
from typing import Any

from refflow.eager.nn.functional._arguments import (
    Ints,
    both_sides,
    for_1d_2d_3d,
    is_channels_last,
    per_axis,
    require_spatial,
)
from refflow.eager.tensors import Tensor, call
from refflow.ops.nn import adaptive_pooling, layer_formulas, pooling


def _window(count: int, kernel_size: Ints, stride: Ints, padding: Ints) -> dict[str, Any]:
    return {
        "kernel": per_axis(kernel_size, count),
        "strides": per_axis(stride or kernel_size, count),
        "pads": both_sides(padding, count),
    }


def _max_pool(
    count: int,
    input: Tensor,
    kernel_size: Ints,
    stride: Ints = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    return_indices: bool = False,
    ceil_mode: bool = False,
    data_format: str = "channels_first",
) -> Any:
    require_spatial("max_pool", input, count)
    attrs = _window(count, kernel_size, stride, padding) | {
        "dilations": per_axis(dilation, count),
        "ceil_mode": bool(ceil_mode),
        "channels_last": is_channels_last(data_format),
    }
    y = call(pooling.max_pool, input, **attrs)
    return (y, call(pooling.max_pool_indices, input, **attrs)) if return_indices else y


def _avg_pool(
    count: int,
    input: Tensor,
    kernel_size: Ints,
    stride: Ints = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = 0,
    data_format: str = "channels_first",
) -> Tensor:
    require_spatial("avg_pool", input, count)
    return call(
        pooling.avg_pool,
        input,
        **_window(count, kernel_size, stride, padding),
        ceil_mode=bool(ceil_mode),
        count_include_pad=bool(count_include_pad),
        divisor=int(divisor_override or 0) or None,
        channels_last=is_channels_last(data_format),
    )


def _max_unpool(
    count: int,
    input: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints = None,
    padding: Ints = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    require_spatial("max_unpool", input, count)
    if output_size is None:
        axes = zip(
            input.shape[2:], *_window(count, kernel_size, stride, padding).values(), strict=True
        )
        output_size = [(size - 1) * step + kernel - sum(pads) for size, kernel, step, pads in axes]
    extents = per_axis(output_size[-count:], count)
    return call(layer_formulas.unpooled, input, indices, extents=extents)


def _extents(count: int, input: Tensor, output_size: Any) -> tuple[int, ...]:
    """A size of None stays as it is."""
    require_spatial("adaptive pooling in ", input, count)
    if isinstance(output_size, Sequence) and len(output_size) == count:
        pairs = zip(output_size, input.shape[2:], strict=True)
        output_size = [own if size is None else size for size, own in pairs]
    return per_axis(output_size, count)


def _adaptive_avg_pool(count: int, input: Tensor, output_size: Any) -> Tensor:
    return call(
        adaptive_pooling.adaptive_avg_pool, input, extents=_extents(count, input, output_size)
    )


def _adaptive_max_pool(
    count: int, input: Tensor, output_size: Any, return_indices: bool = False
) -> Any:
    extents = _extents(count, input, output_size)
    y = call(adaptive_pooling.adaptive_max_pool, input, extents=extents)
    if return_indices:
        return y, call(adaptive_pooling.adaptive_max_pool_indices, input, extents=extents)
    return y


max_pool1d, max_pool2d, max_pool3d = for_1d_2d_3d(_max_pool)
avg_pool1d, avg_pool2d, avg_pool3d = for_1d_2d_3d(_avg_pool)
max_unpool1d, max_unpool2d, max_unpool3d = for_1d_2d_3d(_max_unpool)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = for_1d_2d_3d(_adaptive_avg_pool)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = for_1d_2d_3d(_adaptive_max_pool)
