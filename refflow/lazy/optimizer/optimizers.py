"""The optimizers. Each names its state, and chooses an update op. Fields are in OneFlow's order."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from refflow.core.errors import RefflowError
from refflow.lazy.framework.blob import Blob
from refflow.lazy.framework.job import current_job
from refflow.lazy.framework.training import Training
from refflow.lazy.functions.losses import add_loss
from refflow.lazy.optimizer.loss_scale import static_loss_scale
from refflow.lazy.optimizer.schedulers import LrScheduler
from refflow.ops.optim import optimizers as ops
from refflow.training import gradients
from refflow.training.rules import Rule, rmsprop, with_moments
from refflow.training.step import LossScale

Policy = LossScale | None
Clipping = gradients.Clipping | None
Patterns = str | Sequence[str] | None
Names = Sequence[str] | Callable[[], Sequence[str]] | None


class Optimizer:
    loss_scale_factor: float | None
    loss_scale_policy: Policy
    variables: Names

    def __post_init__(self) -> None:
        if self.loss_scale_factor is not None and self.loss_scale_policy is not None:
            raise RefflowError("give loss_scale_factor or loss_scale_policy, not both")
        if self.loss_scale_factor is not None:
            self.loss_scale_policy = static_loss_scale(self.loss_scale_factor)

    def Variables(self) -> list[str]:
        """The names of the variables to update: by default, all that the job has so far."""
        if self.variables is None:
            return list(current_job().variables)
        return list(self.variables() if callable(self.variables) else self.variables)

    def members(self) -> Sequence["Optimizer"]:
        return [self]

    def minimize(self, loss: Blob | Sequence[Blob]) -> None:
        job = current_job()
        if job.training is not None:
            raise RefflowError(f"{job.name} calls minimize twice; use a CombinedOptimizer")
        for blob in loss if isinstance(loss, Sequence) else [loss]:
            add_loss(blob)
        job.training = Training(job, self)

    def rule(self, name: str) -> Rule:
        """How the variable of that name is updated."""
        raise NotImplementedError


class _Decaying(Optimizer):
    """Decoupled weight decay, for the variables whose names the regular expressions select."""

    weight_decay: float | None = None
    weight_decay_includes: Patterns = None
    weight_decay_excludes: Patterns = None

    def _decay(self, name: str) -> dict[str, float]:
        includes, excludes = self.weight_decay_includes, self.weight_decay_excludes
        if includes is not None and excludes is not None:
            raise RefflowError("give weight_decay_includes or weight_decay_excludes, not both")
        patterns = excludes if includes is None else includes
        patterns = [patterns] if isinstance(patterns, str) else patterns or []
        decays = any(re.search(pattern, name) for pattern in patterns) == (includes is not None)
        return {"weight_decay": self.weight_decay} if decays and self.weight_decay else {}


class _Momentum(_Decaying):
    momentum: float

    def rule(self, name: str) -> Rule:
        if not self.momentum:
            return Rule(ops.sgd_update, attrs=self._decay(name))
        return Rule(
            ops.heavy_ball_update, ["momentum"], {"beta": self.momentum} | self._decay(name)
        )


@dataclass
class SGD(_Momentum):
    lr_scheduler: LrScheduler
    loss_scale_factor: float | None = None
    momentum: float = 0.9
    grad_clipping: Clipping = None
    train_step_lbn: str | None = None
    loss_scale_policy: Policy = None
    variables: Names = None


@dataclass
class SGDW(_Momentum):
    lr_scheduler: LrScheduler
    loss_scale_factor: float | None = None
    momentum: float = 0.9
    weight_decay: float | None = None
    weight_decay_includes: Patterns = None
    weight_decay_excludes: Patterns = None
    grad_clipping: Clipping = None
    train_step_lbn: str | None = None
    loss_scale_policy: Policy = None
    variables: Names = None


@dataclass
class _Moments(_Decaying):
    lr_scheduler: LrScheduler
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    do_bias_correction = True
    op = ops.adam_update

    def rule(self, name: str) -> Rule:
        attrs = {"epsilon": self.epsilon} | self._decay(name)
        return with_moments(self.op, (self.beta1, self.beta2), self.do_bias_correction, **attrs)


@dataclass
class Adam(_Moments):
    do_bias_correction: bool = False
    loss_scale_factor: float | None = None
    grad_clipping: Clipping = None
    train_step_lbn: str | None = None
    loss_scale_policy: Policy = None
    variables: Names = None


@dataclass
class AdamW(_Moments):
    do_bias_correction: bool = False
    loss_scale_factor: float | None = None
    weight_decay: float | None = None
    weight_decay_includes: Patterns = None
    weight_decay_excludes: Patterns = None
    grad_clipping: Clipping = None
    train_step_lbn: str | None = None
    loss_scale_policy: Policy = None
    variables: Names = None


@dataclass
class LazyAdam(_Moments):
    loss_scale_factor: float | None = None
    grad_clipping: Clipping = None
    train_step_lbn: str | None = None
    loss_scale_policy: Policy = None
    variables: Names = None

    op = ops.lazy_adam_update


@dataclass
class LAMB(_Moments):
    epsilon: float = 1e-6
    loss_scale_factor: float | None = None
    weight_decay: float | None = None
    weight_decay_includes: Patterns = None
    weight_decay_excludes: Patterns = None
    grad_clipping: Clipping = None
    train_step_lbn: str | None = None
    loss_scale_policy: Policy = None
    variables: Names = None

    op = ops.lamb_update


@dataclass
class RMSProp(Optimizer):
    lr_scheduler: LrScheduler
    decay_rate: float = 0.99
    epsilon: float = 1e-8
    centered: bool = False
    loss_scale_factor: float | None = None
    grad_clipping: Clipping = None
    train_step_lbn: str | None = None
    loss_scale_policy: Policy = None
    variables: Names = None

    def rule(self, name: str) -> Rule:
        return rmsprop(self.centered, decay=self.decay_rate, epsilon=self.epsilon)


@dataclass
class LARS(_Decaying):
    lr_scheduler: LrScheduler
    momentum_beta: float = 0.9
    epsilon: float = 1e-9
    lars_coefficient: float = 0.0001
    loss_scale_factor: float | None = None
    weight_decay: float | None = None
    weight_decay_includes: Patterns = None
    weight_decay_excludes: Patterns = None
    grad_clipping: Clipping = None
    train_step_lbn: str | None = None
    loss_scale_policy: Policy = None
    variables: Names = None

    def rule(self, name: str) -> Rule:
        attrs = {"beta": self.momentum_beta, "epsilon": self.epsilon}
        attrs["coefficient"] = self.lars_coefficient
        return Rule(ops.lars_update, ["momentum"], attrs | self._decay(name))


@dataclass
class CombinedOptimizer(Optimizer):
    """Optimizers for different variables, which share one step count and one loss scale."""

    optimizers: Sequence[Any]
    loss_scale_factor: float | None = None
    train_step_lbn: str | None = None
    loss_scale_policy: Policy = None

    def members(self) -> Sequence[Optimizer]:
        for member in self.optimizers:
            is_combined = isinstance(member, CombinedOptimizer)
            if is_combined or member.loss_scale_policy or member.train_step_lbn:
                raise RefflowError(
                    "a CombinedOptimizer takes plain optimizers, and has the loss scale and the "
                    "train step for all of them"
                )
        return self.optimizers

    def Variables(self) -> list[str]:
        return [name for member in self.optimizers for name in member.Variables()]
