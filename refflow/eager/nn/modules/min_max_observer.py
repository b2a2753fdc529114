"""The module in which OneFlow keeps `MinMaxObserver`."""

from refflow.eager.nn.modules.quantization import MinMaxObserver

__all__ = ["MinMaxObserver"]
