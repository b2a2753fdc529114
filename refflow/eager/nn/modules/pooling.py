"""Pooling layers."""

from collections.abc import Sequence
from typing import Any

from refflow.eager.nn import functional as F
from refflow.eager.nn.functional._arguments import Ints, default_format, per_axis
from refflow.eager.nn.modules.layer import Layer, layer
from refflow.eager.tensors import Tensor


@layer
class _Windowed(Layer):
    kernel_size: Ints
    stride: Ints = None
    padding: Ints = 0

    def __post_init__(self) -> None:
        sizes = self.kernel_size, self.stride or self.kernel_size, self.padding
        self.kernel_size, self.stride, self.padding = (per_axis(x, self._axes) for x in sizes)
        self.channel_pos = default_format(self._axes)

    def forward(self, input: Tensor) -> Any:
        return super().forward(input, data_format=self.channel_pos)


@layer
class _MaxPoolNd(_Windowed):
    _printed = "| kernel_size stride padding dilation |"
    dilation: Ints = 1
    return_indices: bool = False
    ceil_mode: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.dilation = per_axis(self.dilation, self._axes)


@layer
class _AvgPoolNd(_Windowed):
    _printed = "| kernel_size stride padding ceil_mode |"
    ceil_mode: bool = False
    count_include_pad: bool = True
    divisor_override: int | None = 0


class _MaxUnpoolNd(_Windowed):
    def forward(self, input: Tensor, indices: Any = None, output_size: Any = None) -> Any:
        return self._function(input, indices, output_size=output_size, **self._options())


@layer
class _AdaptiveAvgPoolNd(Layer):
    output_size: int | Sequence[int | None]


@layer
class _AdaptiveMaxPoolNd(_AdaptiveAvgPoolNd):
    return_indices: bool = False


class MaxPool1d(_MaxPoolNd, function=F.max_pool1d, axes=1): ...


class MaxPool2d(_MaxPoolNd, function=F.max_pool2d, axes=2): ...


class MaxPool3d(_MaxPoolNd, function=F.max_pool3d, axes=3): ...


class AvgPool1d(_AvgPoolNd, function=F.avg_pool1d, axes=1): ...


class AvgPool2d(_AvgPoolNd, function=F.avg_pool2d, axes=2): ...


class AvgPool3d(_AvgPoolNd, function=F.avg_pool3d, axes=3): ...


class MaxUnpool1d(_MaxUnpoolNd, function=F.max_unpool1d, axes=1): ...


class MaxUnpool2d(_MaxUnpoolNd, function=F.max_unpool2d, axes=2): ...


class MaxUnpool3d(_MaxUnpoolNd, function=F.max_unpool3d, axes=3): ...


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd, function=F.adaptive_avg_pool1d): ...


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd, function=F.adaptive_avg_pool2d): ...


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd, function=F.adaptive_avg_pool3d): ...


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd, function=F.adaptive_max_pool1d): ...


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd, function=F.adaptive_max_pool2d): ...


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd, function=F.adaptive_max_pool3d): ...
