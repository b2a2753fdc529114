"""Convolutions, and the other functions of sliding windows."""

from typing import Any

from refflow.core.errors import require
from refflow.eager.nn.functional._arguments import (
    Ints,
    both_sides,
    for_1d_2d_3d,
    is_channels_last,
    per_axis,
    require_spatial,
)
from refflow.eager.tensors import Tensor, call
from refflow.ops.nn import convolution, grid_sampling, layer_formulas, windows
from refflow.ops.shape import arranging


def _window(count: int, stride: Ints, padding: Ints, dilation: Ints) -> dict[str, Any]:
    return {
        "strides": per_axis(stride, count),
        "pads": both_sides(padding, count),
        "dilations": per_axis(dilation, count),
    }


def _conv(
    count: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
    channel_pos: str = "channels_first",
) -> Tensor:
    require_spatial("conv", input, count)
    is_last = is_channels_last(channel_pos)
    attrs = _window(count, stride, 0 if isinstance(padding, str) else padding, dilation)
    if isinstance(padding, str) and padding != "valid":
        require(padding == "same", f"padding is 'same', 'valid' or sizes, not {padding!r}")
        require(set(attrs["strides"]) == {1}, "padding='same' needs strides of one")
        extents, kernel = (x.shape[1:-1] if is_last else x.shape[2:] for x in (input, weight))
        attrs["pads"] = convolution.same_pads(
            extents, kernel, attrs["strides"], attrs["dilations"], extra_before=False
        )
    attrs |= {"groups": groups, "channels_last": is_last}
    return call(convolution.convolve, input, weight, bias, **attrs)


def _conv_transpose(
    count: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    data_format: str = "channels_first",
) -> Tensor:
    require_spatial("conv_transpose", input, count)
    is_last = is_channels_last(data_format)
    attrs = _window(count, stride, padding, dilation) | {"groups": groups, "channels_last": is_last}
    attrs["output_padding"] = per_axis(output_padding, count)
    y = call(convolution.conv_transpose, input, weight, **attrs)
    return call(layer_formulas.biased, y, bias, channels_last=is_last)


conv1d, conv2d, conv3d = for_1d_2d_3d(_conv)
conv_transpose1d, conv_transpose2d, conv_transpose3d = for_1d_2d_3d(_conv_transpose)


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    mask: Tensor | None = None,
) -> Tensor:
    for tensor in (input, offset, weight):
        require_spatial("deform_conv", tensor, 2)
    groups = input.shape[1] // max(weight.shape[1], 1)
    attrs = _window(2, stride, padding, dilation)
    y = call(grid_sampling.deform_conv2d, input, weight, offset, mask, groups=groups, **attrs)
    return call(layer_formulas.biased, y, bias)


def unfold(
    input: Tensor, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
) -> Tensor:
    require_spatial("unfold", input, 2)
    attrs = _window(2, stride, padding, dilation)
    return call(windows.unfold, input, kernel=per_axis(kernel_size, 2), **attrs)


def fold(
    input: Tensor,
    output_size: Ints,
    kernel_size: Ints,
    dilation: Ints = 1,
    padding: Ints = 0,
    stride: Ints = 1,
) -> Tensor:
    if input.ndim == 2:
        return fold(input[None], output_size, kernel_size, dilation, padding, stride)[0]
    attrs = _window(2, stride, padding, dilation) | {"kernel": per_axis(kernel_size, 2)}
    return call(windows.fold, input, extents=per_axis(output_size, 2), **attrs)


def pixel_shuffle(
    input: Tensor, h_upscale_factor: int, w_upscale_factor: int | None = None
) -> Tensor:
    factors = h_upscale_factor, w_upscale_factor or h_upscale_factor
    return call(arranging.pixel_shuffle, input, factors=factors)
