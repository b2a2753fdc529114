"""`flow.optimizer`: learning-rate schedules, and the optimizers that apply the update ops."""

import bisect
from collections.abc import Mapping, Sequence

from refflow.core.errors import RefflowError
from refflow.core.value import Value
from refflow.lazy.blob import Blob
from refflow.lazy.job import Training, current_job
from refflow.lazy.session import session
from refflow.lazy.variables import assign
from refflow.ops.optimizers import momentum_update, sgd_update
from refflow.ops.shaping import full_like


class PiecewiseConstantScheduler:
    def __init__(self, boundaries: Sequence[int], values: Sequence[float]) -> None:
        if len(values) != len(boundaries) + 1:
            raise RefflowError("a piecewise schedule needs one value more than it has boundaries")
        self.boundaries, self.values = list(boundaries), list(values)

    def rate(self, step: int) -> float:
        return float(self.values[bisect.bisect_left(self.boundaries, step)])


class SGD:
    def __init__(self, lr_scheduler: PiecewiseConstantScheduler, *, momentum: float = 0.9) -> None:
        self._schedule, self._momentum = lr_scheduler, momentum
        self._velocities: dict[str, Value] = {}
        self._step = 0

    def minimize(self, loss: Blob | Sequence[Blob]) -> None:
        job = current_job()
        if not job.trains:
            raise RefflowError(f"{job.name} calls minimize, so it needs type='train'")
        losses = [loss] if isinstance(loss, Blob) else loss
        job.training = Training([job.trace.output(x.value) for x in losses], self._update)

    def _update(self, gradients: Mapping[str, Value]) -> None:
        rate = self._schedule.rate(self._step)
        for name, gradient in gradients.items():
            variable = session().variables[name]
            if self._momentum:
                velocity = self._velocities.get(name)
                velocity = full_like(gradient, 0) if velocity is None else velocity
                weight, self._velocities[name] = momentum_update(
                    variable.value, gradient, velocity, rate, beta=self._momentum
                )
            else:
                weight = sgd_update(variable.value, gradient, rate)
            assign(variable, weight)
        self._step += 1
