"""How a graph scales its loss, so that small gradients survive half precision."""

from dataclasses import dataclass

from refflow.training.step import LossScale


@dataclass
class StaticGradScaler:
    scale_factor: float

    def __post_init__(self) -> None:
        if not self.scale_factor > 0:
            raise ValueError(f"scale_factor must be positive, but is {self.scale_factor}")

    def _described(self) -> LossScale:
        return LossScale(self.scale_factor)


@dataclass
class GradScaler:
    """A step whose gradients overflow is skipped, and lowers the scale."""

    init_scale: float = 2.0**16
    growth_factor: float = 2.0
    backoff_factor: float = 0.5
    growth_interval: int = 2000

    def __post_init__(self) -> None:
        if not (self.init_scale > 0 and self.growth_factor >= 1 and self.growth_interval > 0):
            raise ValueError(f"the scale and the interval must be positive, and grow: {self}")
        if self.backoff_factor != 1 / self.growth_factor:
            raise ValueError(f"backoff_factor must be 1 / growth_factor, not {self.backoff_factor}")

    def _described(self) -> LossScale:
        return LossScale(self.init_scale, self.growth_interval, self.growth_factor)
