"""Layers that pad, resize or rearrange."""

from typing import Any, ClassVar

from refflow.eager.nn import functional as F
from refflow.eager.nn.functional._arguments import Ints, per_axis
from refflow.eager.nn.modules.layer import Layer, layer
from refflow.eager.tensors import Tensor


@layer
class _Pad(Layer):
    _mode: ClassVar[str] = "constant"
    padding: Ints

    def __post_init__(self) -> None:
        self.padding = per_axis(self.padding, 2 * self._axes)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode, getattr(self, "value", 0))


@layer
class _ConstantPad(_Pad):
    value: float = 0


class ConstantPad1d(_ConstantPad, axes=1): ...


class ConstantPad2d(_ConstantPad, axes=2): ...


class ConstantPad3d(_ConstantPad, axes=3): ...


class ZeroPad2d(_Pad, axes=2): ...


class ReflectionPad1d(_Pad, axes=1):
    _mode = "reflect"


class ReflectionPad2d(_Pad, axes=2):
    _mode = "reflect"


class ReplicationPad1d(_Pad, axes=1):
    _mode = "replicate"


class ReplicationPad2d(_Pad, axes=2):
    _mode = "replicate"


@layer
class Upsample(Layer, function=F.interpolate):
    size: Ints = None
    scale_factor: Any = None
    mode: str = "nearest"
    align_corners: bool | None = None


class UpsamplingNearest2d(Upsample):
    def __init__(self, size: Ints = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(Upsample):
    def __init__(self, size: Ints = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)


@layer
class PixelShuffle(Layer):
    upscale_factor: int | None = None
    h_upscale_factor: int | None = None
    w_upscale_factor: int | None = None

    def __post_init__(self) -> None:
        is_square = self.upscale_factor is not None
        if any(
            is_square == (x is not None) for x in (self.h_upscale_factor, self.w_upscale_factor)
        ):
            raise ValueError("give upscale_factor, or both h_upscale_factor and w_upscale_factor")

    def forward(self, input: Tensor) -> Tensor:
        height = self.upscale_factor or self.h_upscale_factor or 0
        return F.pixel_shuffle(input, height, self.w_upscale_factor)


@layer
class Flatten(Layer):
    start_dim: int = 1
    end_dim: int = -1

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_dim, self.end_dim)
