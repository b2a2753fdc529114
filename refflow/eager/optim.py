"""`flow.optim`."""

from collections.abc import Iterable

from refflow.core import autodiff
from refflow.core.value import Value
from refflow.eager.tensors import Tensor
from refflow.ops.optimizers import momentum_update, sgd_update
from refflow.ops.shaping import full_like


class SGD:
    def __init__(self, params: Iterable[Tensor], lr: float = 0.001, momentum: float = 0.0) -> None:
        self._parameters, self._rate, self._momentum = list(params), lr, momentum
        self._velocities: dict[Tensor, Value] = {}

    def zero_grad(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    @autodiff.recording(False)
    def step(self) -> None:
        for parameter in self._parameters:
            if parameter.grad is None:
                continue
            weight, gradient = parameter.value, parameter.grad.value
            if self._momentum:
                velocity = self._velocities.get(parameter, full_like(weight, 0))
                weight, self._velocities[parameter] = momentum_update(
                    weight, gradient, velocity, self._rate, beta=self._momentum
                )
            else:
                weight = sgd_update(weight, gradient, self._rate)
            parameter.rebind(weight)
