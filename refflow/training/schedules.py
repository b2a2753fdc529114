"""Learning rates as functions of the step, which counts from zero."""

import bisect
import math
from collections.abc import Sequence


def linear(rate: float, step: int, steps: int, start: float, end: float = 1.0) -> float:
    """From `start * rate` at step zero to `end * rate` at `steps`."""
    return rate * (start + (end - start) * (step / steps if step < steps else 1))


def piecewise(step: int, boundaries: Sequence[int], values: Sequence[float]) -> float:
    """A boundary is the last step of its piece."""
    return float(values[bisect.bisect_left(boundaries, step)])


def cosine(rate: float, step: int, steps: int, alpha: float = 0.0) -> float:
    """Half a cosine from `rate` down to `alpha * rate`."""
    return rate * (alpha + (1 - alpha) * (1 + math.cos(math.pi * min(step, steps) / steps)) / 2)


def linear_cosine(
    rate: float, step: int, steps: int, periods: float, alpha: float, beta: float
) -> float:
    done = min(step, steps) / steps
    return rate * ((alpha + 1 - done) * (1 + math.cos(2 * math.pi * periods * done)) / 2 + beta)


def polynomial(rate: float, step: int, steps: int, end: float, power: float, cycle: bool) -> float:
    """With `cycle`, the span grows by `steps` each time that it is passed."""
    if cycle:
        step = max(step, 1)
        steps *= math.ceil(step / steps)
    return (rate - end) * math.pow(1 - min(step, steps) / steps, power) + end


def _periods(step: int, steps: int, staircase: bool) -> float:
    return step // steps if staircase else step / steps


def exponential(rate: float, step: int, steps: int, decay: float, staircase: bool) -> float:
    return rate * math.pow(decay, _periods(step, steps, staircase))


def inverse_time(rate: float, step: int, steps: int, decay: float, staircase: bool) -> float:
    return rate / (1 + decay * _periods(step, steps, staircase))


def natural_exp(rate: float, step: int, steps: int, decay: float, staircase: bool) -> float:
    return rate * math.exp(-decay * _periods(step, steps, staircase))
