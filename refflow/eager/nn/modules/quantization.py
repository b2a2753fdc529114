"""Quantisation-aware training."""

from typing import Any

from refflow.core import dtypes
from refflow.eager.functions.creation import zeros
from refflow.eager.nn.modules.conv import Conv1d, Conv2d, Conv3d, _ConvNd
from refflow.eager.nn.modules.layer import Layer, layer
from refflow.eager.tensors import Tensor, call
from refflow.ops.nn import quantization


class _Levels(Layer):
    def _levels(self) -> dict[str, Any]:
        return {
            "formula": self.quantization_formula,
            "bits": self.quantization_bit,
            "scheme": self.quantization_scheme,
        }


@layer
class _Quantizer(_Levels):
    quantization_formula: str = "google"
    quantization_bit: int = 8
    quantization_scheme: str = "symmetric"

    def forward(self, *inputs: Tensor) -> Any:
        return call(self._function, *inputs, **self._levels())


class Quantization(_Quantizer, function=quantization.quantize): ...


class FakeQuantization(_Quantizer, function=quantization.fake_quantize): ...


@layer
class MinMaxObserver(_Quantizer):
    per_layer_quantization: bool = True

    def forward(self, *inputs: Tensor) -> Any:
        attrs = self._levels() | {"per_layer": self.per_layer_quantization}
        return call(quantization.min_max_observer, *inputs, **attrs)


@layer
class MovingAverageMinMaxObserver(_Levels):
    stop_update_after_iters: int = 1
    quantization_formula: str = "google"
    quantization_bit: int = 8
    quantization_scheme: str = "symmetric"
    momentum: float = 0.95

    def __post_init__(self) -> None:
        self.register_buffer("moving_max", zeros(1))
        self.register_buffer("moving_min", zeros(1))

    def reset_running_stats(self) -> None:
        for buffer in self.buffers():
            buffer.zero_()

    def forward(self, input: Tensor, current_train_step: Tensor) -> Any:
        is_updating = (current_train_step <= self.stop_update_after_iters) & self.training
        moving = self.moving_max, self.moving_min
        attrs = self._levels() | {"momentum": self.momentum}
        scale, zero_point, *latest = call(
            quantization.moving_min_max_observer, input, *moving, is_updating, **attrs
        )
        for buffer, value in zip(moving, latest, strict=True):
            buffer.copy_(value.detach())
        return scale, zero_point


@layer
class _QatConvNd(_ConvNd):
    quantization_formula: str = "google"
    quantization_bit: int = 8
    quantization_scheme: str = "symmetric"
    weight_quant_per_layer: bool = True
    input_quant_momentum: float = 0.95

    def __post_init__(self, device: Any, dtype: Any) -> None:
        super().__post_init__(device, dtype)
        levels = self.quantization_formula, self.quantization_bit, self.quantization_scheme
        momentum = self.input_quant_momentum
        self.input_min_max_observer = MovingAverageMinMaxObserver(1, *levels, momentum)
        self.register_buffer("current_train_step", zeros(1, dtype=dtypes.int64))
        self.weight_min_max_observer = MinMaxObserver(*levels, self.weight_quant_per_layer)
        self.fake_quantizer = FakeQuantization(*levels)
        self.to(device=device, dtype=dtype)

    def forward(self, input: Tensor) -> Any:
        x = self.fake_quantizer(input, *self.input_min_max_observer(input, self.current_train_step))
        weight = self.fake_quantizer(self.weight, *self.weight_min_max_observer(self.weight))
        return self._conv_forward(x, weight, self.bias)


class QatConv1d(_QatConvNd, Conv1d): ...


class QatConv2d(_QatConvNd, Conv2d): ...


class QatConv3d(_QatConvNd, Conv3d): ...
