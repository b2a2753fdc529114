"""Schedulers that are made of others."""

import bisect
import math
from collections.abc import Sequence
from typing import Any

from refflow.eager.optim.lr_scheduler.base import LRScheduler, require_value
from refflow.eager.optim.lr_scheduler.formulas import ConstantLR, LinearLR
from refflow.eager.optim.optimizer import Optimizer


class _Combined(LRScheduler):
    def _combine(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None) -> None:
        require_value(len(schedulers) > 0, "at least one scheduler is needed")
        optimizer = optimizer or schedulers[0].optimizer
        is_shared = all(scheduler.optimizer is optimizer for scheduler in schedulers)
        require_value(is_shared, "the schedulers must belong to the same optimizer")
        self.schedulers = list(schedulers)

    def get_lr(self, base_lr: float, step: int) -> float:
        return self._rates([base_lr], step)[0]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"schedulers": [x.state_dict() for x in self.schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for scheduler, state in zip(self.schedulers, state_dict["schedulers"], strict=True):
            scheduler.load_state_dict(state)
        super().load_state_dict(state_dict | {"schedulers": self.schedulers})


class ChainedScheduler(_Combined):
    def __init__(self, schedulers: Sequence[LRScheduler]) -> None:
        self._combine(schedulers, None)
        super().__init__(schedulers[0].optimizer)

    def _rates(self, base_lrs: list[float], step: int) -> list[float]:
        for scheduler in self.schedulers:
            scheduler.last_step, base_lrs = step, scheduler._rates(base_lrs, step)
        return base_lrs


class SequentialLR(_Combined):
    """With `interval_rescaling`, a scheduler counts its steps from its own milestone."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        interval_rescaling: Sequence[bool] | bool = False,
        last_step: int = -1,
        verbose: bool = False,
    ) -> None:
        self._combine(schedulers, optimizer)
        if isinstance(interval_rescaling, bool):
            interval_rescaling = [interval_rescaling] * len(milestones)
        require_value(
            len(milestones) == len(interval_rescaling) == len(schedulers) - 1,
            "each scheduler after the first needs one milestone and one interval_rescaling",
        )
        self.milestones, self.interval_rescaling = list(milestones), list(interval_rescaling)
        super().__init__(optimizer, last_step, verbose)

    def _rates(self, base_lrs: list[float], step: int) -> list[float]:
        stage = bisect.bisect_right(self.milestones, step)
        if stage and self.interval_rescaling[stage - 1]:
            step -= self.milestones[stage - 1]
        self.schedulers[stage].last_step = step
        return self.schedulers[stage]._rates(base_lrs, step)


class WarmupLR(SequentialLR):
    """A linear warm-up ends at the rate that the scheduler then has, or with a prefix its first."""

    def __init__(
        self,
        scheduler_or_optimizer: LRScheduler | Optimizer,
        warmup_factor: float = 1 / 3,
        warmup_iters: int = 5,
        warmup_method: str = "linear",
        warmup_prefix: bool = False,
        last_step: int = -1,
        verbose: bool = False,
    ) -> None:
        require_value(
            warmup_method in ("linear", "constant"), "warmup_method is linear or constant"
        )
        stages = [scheduler_or_optimizer] if isinstance(scheduler_or_optimizer, LRScheduler) else []
        optimizer: Any = stages[0].optimizer if stages else scheduler_or_optimizer
        if warmup_iters > 0 and warmup_method == "constant":
            stages.insert(0, ConstantLR(optimizer, warmup_factor, warmup_iters, last_step))
        elif warmup_iters > 0:
            end = _factor_at(stages[0], warmup_iters) if stages and not warmup_prefix else 1.0
            stages.insert(0, LinearLR(optimizer, warmup_factor, end, warmup_iters, last_step))
        self.warmup_factor, self.warmup_iters = warmup_factor, warmup_iters
        self.warmup_method, self.warmup_prefix = warmup_method, warmup_prefix
        milestones = [warmup_iters] * (len(stages) - 1)
        super().__init__(optimizer, stages, milestones, warmup_prefix, last_step, verbose)


def _factor_at(scheduler: LRScheduler, step: int) -> float:
    pairs = zip(scheduler._rates(scheduler.base_lrs, step), scheduler.base_lrs, strict=True)
    factors: list[float] = [rate / base for rate, base in pairs if base] or [1.0]
    is_shared = math.isclose(min(factors), max(factors), rel_tol=1e-4)
    require_value(is_shared, "the groups would warm up differently; give each its own optimizer")
    return factors[0]
