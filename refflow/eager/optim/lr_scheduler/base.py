"""What the schedulers share. Attributes have OneFlow's names, since they key a saved state."""

import copy
from collections.abc import Sequence
from typing import Any, Self

from refflow.eager.optim.optimizer import Optimizer


def require_value(condition: bool, cause: str) -> None:
    if not condition:
        raise ValueError(cause)


def for_each_group(given: Any, optimizer: Optimizer) -> list[Any]:
    count = len(optimizer.param_groups)
    values = list(given) if isinstance(given, list | tuple) else [given] * count
    require_value(len(values) == count, f"{len(values)} values are given for {count} groups")
    return values


class Saved:
    _last_lr: list[float]

    def get_last_lr(self) -> list[float]:
        return self._last_lr

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)


class LRScheduler(Saved):
    def __init__(self, optimizer: Optimizer, last_step: int = -1, verbose: bool = False) -> None:
        self.optimizer, self.last_step, self.verbose = optimizer, last_step, verbose
        self._begin()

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

    def _detached(self) -> Self:
        """The same schedule for a graph, which nothing that is done to this one can change."""
        twin = copy.copy(self)
        for name, held in vars(self).items():
            if isinstance(held, list):
                setattr(
                    twin, name, [x._detached() if isinstance(x, LRScheduler) else x for x in held]
                )
        return twin

    def step(self) -> None:
        self.last_step += 1
        self.update_lrs(self._rates(self.base_lrs, self.last_step))

    def update_lrs(self, lrs: Sequence[float]) -> None:
        self._last_lr = list(lrs)
        for number, (group, rate) in enumerate(zip(self.optimizer.param_groups, lrs, strict=False)):
            group["lr"] = rate
            if self.verbose:
                print(f"Step {self.last_step}: the learning rate of group {number} is {rate:.5f}")
