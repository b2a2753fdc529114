"""`flow.optimizer.warmup`: the rate during the first steps."""

from dataclasses import dataclass

from refflow.training import schedules


@dataclass
class constant:
    steps: int
    multiplier: float

    def rate(self, base: float, step: int) -> float:
        return base * self.multiplier


@dataclass
class linear:
    steps: int
    start_multiplier: float

    def rate(self, base: float, step: int) -> float:
        return schedules.linear(base, step, self.steps, self.start_multiplier)
