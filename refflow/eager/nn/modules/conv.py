"""Convolution layers."""

from dataclasses import KW_ONLY, InitVar
from typing import Any

from refflow.eager.nn import functional as F
from refflow.eager.nn.functional._arguments import Ints, default_format, is_channels_last, per_axis
from refflow.eager.nn.modules.layer import Layer, draw_by_fan_in, layer
from refflow.eager.tensors import Tensor


@layer
class _Filters(Layer):
    _printed = "in_channels out_channels | kernel_size stride | padding dilation groups bias"
    in_channels: int
    out_channels: int
    kernel_size: Ints
    stride: Ints = 1
    padding: Ints = 0

    def _settle(self, *more_sizes: str) -> None:
        for name in ("kernel_size", "stride", "padding", "dilation", *more_sizes):
            if not isinstance(size := getattr(self, name), str):
                setattr(self, name, per_axis(size, self._axes))
        channels = self.in_channels, self.out_channels
        if self.groups < 1 or any(count % self.groups for count in channels):
            raise ValueError(f"{self.groups} groups do not divide the channels {channels}")

    def _add_filters(self, *shape: int, **where: Any) -> None:
        self._add_parameter("weight", *shape, **where)
        self._add_parameter("bias", self.out_channels, exists=self.bias, **where)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        draw_by_fan_in(self.weight, self.bias)


@layer
class _ConvNd(_Filters):
    dilation: Ints = 1
    groups: int = 1
    bias: Any = True
    padding_mode: str = "zeros"
    _: KW_ONLY
    device: InitVar[Any] = None
    dtype: InitVar[Any] = None

    def __post_init__(self, device: Any, dtype: Any) -> None:
        self._settle()
        if self.padding_mode != "zeros":
            raise ValueError("a convolution pads with zeros; put a padding layer before it")
        if self.padding == "same" and set(self.stride) != {1}:
            raise ValueError("padding='same' is not supported for strided convolutions")
        self.channel_pos = default_format(self._axes)
        depth, kernel = self.in_channels // self.groups, self.kernel_size
        each = (*kernel, depth) if is_channels_last(self.channel_pos) else (depth, *kernel)
        self._add_filters(self.out_channels, *each, device=device, dtype=dtype)

    def _conv_forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        window = self.stride, self.padding, self.dilation
        return self._function(x, weight, bias, *window, self.groups, self.channel_pos)

    def forward(self, input: Tensor) -> Any:
        return self._conv_forward(input, self.weight, self.bias)


class Conv1d(_ConvNd, function=F.conv1d, axes=1): ...


class Conv2d(_ConvNd, function=F.conv2d, axes=2): ...


class Conv3d(_ConvNd, function=F.conv3d, axes=3): ...


@layer
class _ConvTransposeNd(_Filters):
    output_padding: Ints = 0
    groups: int = 1
    bias: Any = True
    dilation: Ints = 1
    padding_mode: str = "zeros"

    def __post_init__(self) -> None:
        self._settle("output_padding")
        if self.padding_mode != "zeros":
            raise ValueError("a transposed convolution pads with zeros")
        self._add_filters(self.in_channels, self.out_channels // self.groups, *self.kernel_size)

    def forward(self, input: Tensor) -> Any:
        window = self.stride, self.padding, self.output_padding
        return self._function(input, self.weight, self.bias, *window, self.groups, self.dilation)


class ConvTranspose1d(_ConvTransposeNd, function=F.conv_transpose1d, axes=1): ...


class ConvTranspose2d(_ConvTransposeNd, function=F.conv_transpose2d, axes=2): ...


class ConvTranspose3d(_ConvTransposeNd, function=F.conv_transpose3d, axes=3): ...


@layer
class Unfold(Layer, function=F.unfold):
    kernel_size: Ints
    dilation: Ints = 1
    padding: Ints = 0
    stride: Ints = 1


@layer
class Fold(Layer, function=F.fold):
    output_size: Ints
    kernel_size: Ints
    dilation: Ints = 1
    padding: Ints = 0
    stride: Ints = 1
