"""`flow.optim.lr_scheduler`. As in OneFlow, a rate is a function of the base rate and the step.

The attributes have OneFlow's names, since they are the keys of a saved state.
"""

import bisect
import math
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from refflow.eager.optim.optimizer import Optimizer
from refflow.runtime import schedules


def _require(condition: bool, cause: str) -> None:
    if not condition:
        raise ValueError(cause)


def _for_each_group(given: Any, optimizer: Optimizer) -> list[Any]:
    count = len(optimizer.param_groups)
    values = list(given) if isinstance(given, list | tuple) else [given] * count
    _require(len(values) == count, f"{len(values)} values are given for {count} groups")
    return values


class _Saved:
    _last_lr: list[float]

    def get_last_lr(self) -> list[float]:
        return self._last_lr

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)


class LRScheduler(_Saved):
    def __init__(self, optimizer: Optimizer, last_step: int = -1, verbose: bool = False) -> None:
        self.optimizer, self.last_step, self.verbose = optimizer, last_step, verbose
        self._begin()

    def __post_init__(self) -> None:
        self._check()
        self._begin()

    def _check(self) -> None:
        """Refuses arguments that are out of range."""

    def _begin(self) -> None:
        if not isinstance(self.optimizer, Optimizer):
            raise TypeError(f"{type(self.optimizer).__name__} is not an Optimizer")
        groups = self.optimizer.param_groups
        if self.last_step != -1 and any("initial_lr" not in group for group in groups):
            raise KeyError("to resume from last_step, each group of the optimizer needs initial_lr")
        self.base_lrs = [group.setdefault("initial_lr", group["lr"]) for group in groups]
        self.step()

    def get_lr(self, base_lr: float, step: int) -> float:
        raise NotImplementedError(f"{type(self).__name__} must define get_lr")

    def _rates(self, base_lrs: list[float], step: int) -> list[float]:
        return [self.get_lr(base_lr, step) for base_lr in base_lrs]

    def step(self) -> None:
        self.last_step += 1
        self.update_lrs(self._rates(self.base_lrs, self.last_step))

    def update_lrs(self, lrs: Sequence[float]) -> None:
        self._last_lr = list(lrs)
        for number, (group, rate) in enumerate(zip(self.optimizer.param_groups, lrs, strict=False)):
            group["lr"] = rate
            if self.verbose:
                print(f"Step {self.last_step}: the learning rate of group {number} is {rate:.5f}")


_LRScheduler = LRScheduler


@dataclass(eq=False)
class ConstantLR(LRScheduler):
    optimizer: Optimizer
    factor: float = 1 / 3
    total_iters: int = 5
    last_step: int = -1
    verbose: bool = False

    def _check(self) -> None:
        _require(0 <= self.factor <= 1, f"factor must lie in [0, 1], but is {self.factor}")

    def get_lr(self, base_lr: float, step: int) -> float:
        return base_lr * self.factor if step < self.total_iters else base_lr


@dataclass(eq=False)
class LinearLR(LRScheduler):
    optimizer: Optimizer
    start_factor: float = 1 / 3
    end_factor: float = 1.0
    total_iters: int = 5
    last_step: int = -1
    verbose: bool = False

    def _check(self) -> None:
        factors = self.start_factor, self.end_factor
        _require(all(0 <= x <= 1 for x in factors), f"factors must lie in [0, 1], not {factors}")

    def get_lr(self, base_lr: float, step: int) -> float:
        done = step / self.total_iters if step < self.total_iters else 1
        return base_lr * (self.start_factor + (self.end_factor - self.start_factor) * done)


@dataclass(eq=False)
class StepLR(LRScheduler):
    optimizer: Optimizer
    step_size: int
    gamma: float = 0.1
    last_step: int = -1
    verbose: bool = False

    def _check(self) -> None:
        _require(self.step_size > 0 and self.gamma > 0, "step_size and gamma must be positive")

    def get_lr(self, base_lr: float, step: int) -> float:
        return schedules.exponential(base_lr, step, self.step_size, self.gamma, staircase=True)


@dataclass(eq=False)
class MultiStepLR(LRScheduler):
    optimizer: Optimizer
    milestones: Sequence[int]
    gamma: float = 0.1
    last_step: int = -1
    verbose: bool = False

    def _check(self) -> None:
        _require(sorted(self.milestones) == list(self.milestones), "milestones must increase")
        _require(self.gamma > 0, "gamma must be positive")

    def get_lr(self, base_lr: float, step: int) -> float:
        return base_lr * self.gamma ** bisect.bisect_right(self.milestones, step)


@dataclass(eq=False)
class ExponentialLR(LRScheduler):
    optimizer: Optimizer
    gamma: float
    last_step: int = -1
    verbose: bool = False

    def _check(self) -> None:
        _require(self.gamma > 0, "gamma must be positive")

    def get_lr(self, base_lr: float, step: int) -> float:
        return base_lr * self.gamma**step


@dataclass(eq=False)
class CosineDecayLR(LRScheduler):
    optimizer: Optimizer
    decay_steps: int
    alpha: float = 0.0
    last_step: int = -1
    verbose: bool = False

    def _check(self) -> None:
        _require(self.decay_steps > 0, "decay_steps must be positive")

    def get_lr(self, base_lr: float, step: int) -> float:
        return schedules.cosine(base_lr, step, self.decay_steps, self.alpha)


@dataclass(eq=False)
class CosineAnnealingLR(LRScheduler):
    optimizer: Optimizer
    T_max: int
    eta_min: float = 0.0
    last_step: int = -1
    verbose: bool = False

    def _check(self) -> None:
        _require(self.T_max > 0, "T_max must be positive")

    def get_lr(self, base_lr: float, step: int) -> float:
        step = abs((step + self.T_max) % (2 * self.T_max) - self.T_max)  # it rises again
        return self.eta_min + schedules.cosine(base_lr - self.eta_min, step, self.T_max)


@dataclass(eq=False)
class CosineAnnealingWarmRestarts(LRScheduler):
    optimizer: Optimizer
    T_0: int
    T_mult: int = 1
    eta_min: float = 0.0
    decay_rate: float = 1.0
    restart_limit: int = 0
    last_step: int = -1
    verbose: bool = False

    def _check(self) -> None:
        is_sound = all(isinstance(x, int) and x > 0 for x in (self.T_0, self.T_mult))
        _require(is_sound, "T_0 and T_mult must be positive integers")

    def get_lr(self, base_lr: float, step: int) -> float:
        span = self.T_0
        restarts, step = divmod(step, span) if self.T_mult == 1 else (0, step)
        while step >= span:
            restarts, step, span = restarts + 1, step - span, span * self.T_mult
        if 0 < self.restart_limit <= restarts:
            return self.eta_min
        peak = base_lr * self.decay_rate**restarts
        return self.eta_min + schedules.cosine(peak - self.eta_min, step, span)


class PolynomialLR(LRScheduler):
    def __init__(
        self,
        optimizer: Optimizer,
        decay_batch: int,
        end_learning_rate: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        last_step: int = -1,
        verbose: bool = False,
    ) -> None:
        _require(decay_batch > 0, "decay_batch must be positive")
        self.max_decay_steps, self.end_learning_rate = decay_batch, end_learning_rate
        self.power, self.cycle = power, cycle
        super().__init__(optimizer, last_step, verbose)

    def get_lr(self, base_lr: float, step: int) -> float:
        span, end = self.max_decay_steps, self.end_learning_rate
        return schedules.polynomial(base_lr, step, span, end, self.power, self.cycle)


class LambdaLR(LRScheduler):
    """A saved state holds the attributes of callable objects, and nothing of plain functions."""

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_step: int = -1,
        verbose: bool = False,
    ) -> None:
        self.lr_lambdas = _for_each_group(lr_lambda, optimizer)
        super().__init__(optimizer, last_step, verbose)

    def _rates(self, base_lrs: list[float], step: int) -> list[float]:
        return [rate * f(step) for rate, f in zip(base_lrs, self.lr_lambdas, strict=True)]

    def state_dict(self) -> dict[str, Any]:
        kept = [None if isinstance(f, types.FunctionType) else {**vars(f)} for f in self.lr_lambdas]
        return super().state_dict() | {"lr_lambdas": kept}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for function, kept in zip(self.lr_lambdas, state_dict["lr_lambdas"], strict=True):
            vars(function).update(kept or {})
        super().load_state_dict(state_dict | {"lr_lambdas": self.lr_lambdas})


class _Combined(LRScheduler):
    def _combine(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None) -> None:
        _require(len(schedulers) > 0, "at least one scheduler is needed")
        optimizer = optimizer or schedulers[0].optimizer
        is_shared = all(scheduler.optimizer is optimizer for scheduler in schedulers)
        _require(is_shared, "the schedulers must belong to the same optimizer")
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
        _require(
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
        _require(warmup_method in ("linear", "constant"), "warmup_method is linear or constant")
        stages = [scheduler_or_optimizer] if isinstance(scheduler_or_optimizer, LRScheduler) else []
        optimizer: Any = stages[0].optimizer if stages else scheduler_or_optimizer
        if warmup_iters > 0 and warmup_method == "constant":
            stages.insert(0, ConstantLR(optimizer, warmup_factor, warmup_iters, last_step))
        elif warmup_iters > 0:
            end = 1.0
            if stages and not warmup_prefix and (bases := stages[0].base_lrs)[0]:
                end = stages[0]._rates(bases, warmup_iters)[0] / bases[0]
            stages.insert(0, LinearLR(optimizer, warmup_factor, end, warmup_iters, last_step))
        self.warmup_factor, self.warmup_iters = warmup_factor, warmup_iters
        self.warmup_method, self.warmup_prefix = warmup_method, warmup_prefix
        milestones = [warmup_iters] * (len(stages) - 1)
        super().__init__(optimizer, stages, milestones, warmup_prefix, last_step, verbose)


WarmUpLR = WarmupLR


class ReduceLROnPlateau(_Saved):
    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
        verbose: bool = False,
    ) -> None:
        _require(factor < 1, "factor must be below 1")
        _require(mode in ("min", "max"), f"mode is min or max, not {mode!r}")
        _require(threshold_mode in ("rel", "abs"), "threshold_mode is rel or abs")
        self.optimizer, self.mode, self.factor, self.patience = optimizer, mode, factor, patience
        self.threshold, self.threshold_mode, self.cooldown = threshold, threshold_mode, cooldown
        self.min_lrs, self.eps, self.verbose = _for_each_group(min_lr, optimizer), eps, verbose
        self.best = math.inf if mode == "min" else -math.inf
        self.last_step = self.num_bad_steps = self.cooldown_counter = 0

    @property
    def in_cooldown(self) -> bool:
        return self.cooldown_counter > 0

    def is_better(self, a: float, best: float) -> bool:
        sign = -1 if self.mode == "min" else 1
        margin = sign * self.threshold
        bar = best * (1 + margin) if self.threshold_mode == "rel" else best + margin
        return sign * a > sign * bar

    def step(self, metrics: Any) -> None:
        self.last_step += 1
        self.num_bad_steps += 1
        if self.is_better(float(metrics), self.best):
            self.best, self.num_bad_steps = float(metrics), 0
        if self.in_cooldown:
            self.cooldown_counter, self.num_bad_steps = self.cooldown_counter - 1, 0
        if self.num_bad_steps > self.patience:
            self.cooldown_counter, self.num_bad_steps = self.cooldown, 0
            for group, floor in zip(self.optimizer.param_groups, self.min_lrs, strict=True):
                if group["lr"] - (rate := max(group["lr"] * self.factor, floor)) > self.eps:
                    group["lr"] = rate
                    if self.verbose:
                        print(f"Step {self.last_step}: a learning rate falls to {rate:.4e}")
        self._last_lr = [group["lr"] for group in self.optimizer.param_groups]
