"""The scheduler that follows a metric, and not the step."""

import math
from collections.abc import Sequence
from typing import Any

from refflow.eager.optim.lr_scheduler.base import Saved, for_each_group, require_value
from refflow.eager.optim.optimizer import Optimizer


class ReduceLROnPlateau(Saved):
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
        require_value(factor < 1, "factor must be below 1")
        require_value(mode in ("min", "max"), f"mode is min or max, not {mode!r}")
        require_value(threshold_mode in ("rel", "abs"), "threshold_mode is rel or abs")
        self.optimizer, self.mode, self.factor, self.patience = optimizer, mode, factor, patience
        self.threshold, self.threshold_mode, self.cooldown = threshold, threshold_mode, cooldown
        self.min_lrs, self.eps, self.verbose = for_each_group(min_lr, optimizer), eps, verbose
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
