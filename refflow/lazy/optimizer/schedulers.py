"""Learning-rate schedules. A warm-up replaces their first steps, and does not delay them."""

from collections.abc import Sequence
from dataclasses import dataclass

from refflow.core.errors import RefflowError
from refflow.lazy.optimizer.warmup import constant, linear
from refflow.training import schedules

Warmup = constant | linear | None


class LrScheduler:
    lr_lbn: str | None = None

    def __init__(self, base_lr: float, warmup: Warmup = None) -> None:
        self.base_lr, self.warmup = base_lr, warmup

    def rate(self, step: int) -> float:
        if self.warmup is not None and step < self.warmup.steps:
            return self.warmup.rate(self.base_lr, step)
        return self.decayed(step)

    def decayed(self, step: int) -> float:
        return self.base_lr


class CustomScheduler(LrScheduler):
    """The rate is the value of the blob with this `logical_blob_name`."""

    def __init__(self, lbn: str) -> None:
        self.lr_lbn = lbn


class PiecewiseConstantScheduler(LrScheduler):
    def __init__(
        self, boundaries: Sequence[int], values: Sequence[float], warmup: Warmup = None
    ) -> None:
        if len(values) != len(boundaries) + 1 or list(boundaries) != sorted(boundaries):
            raise RefflowError("a piecewise schedule needs rising boundaries, and one value more")
        super().__init__(values[0], warmup)
        self.boundaries, self.values = list(boundaries), list(values)

    def decayed(self, step: int) -> float:
        return schedules.piecewise(step, self.boundaries, self.values)


class PiecewiseScalingScheduler(PiecewiseConstantScheduler):
    """Each scale applies to the base rate. They do not compound."""

    def __init__(
        self,
        base_lr: float,
        boundaries: Sequence[int],
        scale: float | Sequence[float],
        warmup: Warmup = None,
    ) -> None:
        scales = scale if isinstance(scale, Sequence) else [scale] * len(boundaries)
        super().__init__(boundaries, [base_lr * factor for factor in (1, *scales)], warmup)


@dataclass
class _OverSteps(LrScheduler):
    base_lr: float
    steps: int

    def __post_init__(self) -> None:
        if self.steps <= 0:
            raise RefflowError(f"a schedule needs a positive number of steps, not {self.steps}")


@dataclass
class CosineScheduler(_OverSteps):
    alpha: float = 0.0
    warmup: Warmup = None

    def decayed(self, step: int) -> float:
        return schedules.cosine(self.base_lr, step, self.steps, self.alpha)


@dataclass
class LinearCosineScheduler(_OverSteps):
    num_periods: float = 0.5
    alpha: float = 0.0
    beta: float = 0.001
    warmup: Warmup = None

    def decayed(self, step: int) -> float:
        shape = self.num_periods, self.alpha, self.beta
        return schedules.linear_cosine(self.base_lr, step, self.steps, *shape)


@dataclass
class PolynomialScheduler(_OverSteps):
    end_learning_rate: float = 0.0001
    power: float = 1.0
    cycle: bool = False
    warmup: Warmup = None

    def decayed(self, step: int) -> float:
        shape = self.end_learning_rate, self.power, self.cycle
        return schedules.polynomial(self.base_lr, step, self.steps, *shape)


@dataclass
class ExponentialScheduler(_OverSteps):
    decay_rate: float
    staircase: bool = False
    warmup: Warmup = None

    formula = staticmethod(schedules.exponential)

    def decayed(self, step: int) -> float:
        return self.formula(self.base_lr, step, self.steps, self.decay_rate, self.staircase)


class InverseTimeScheduler(ExponentialScheduler):
    formula = staticmethod(schedules.inverse_time)


class NaturalExpScheduler(ExponentialScheduler):
    formula = staticmethod(schedules.natural_exp)
