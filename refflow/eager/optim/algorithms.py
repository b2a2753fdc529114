"""The optimizers. `fused` is accepted and changes no result."""

import warnings
from collections.abc import Sequence
from typing import Any

from refflow.eager.optim import updates
from refflow.eager.optim.optimizer import Optimizer, ParamGroup, Params
from refflow.eager.tensors import Tensor

_NOT_NEGATIVE = "lr momentum weight_decay eps alpha lr_decay initial_accumulator_value rho".split()


class _Builtin(Optimizer):
    def _start(self, arguments: dict[str, Any]) -> None:
        """Every argument of the constructor after `params` is an option of the groups."""
        options = {name: x for name, x in arguments.items() if name not in ("self", "params")}
        Optimizer.__init__(self, arguments["params"], options)

    def _check(self, group: ParamGroup) -> None:
        for name in _NOT_NEGATIVE:
            if not group.get(name, 0) >= 0:
                raise ValueError(f"{name} cannot be negative, but is {group[name]}")
        if not all(0 <= beta < 1 for beta in group.get("betas", ())):
            raise ValueError(f"betas must lie in [0, 1), but are {group['betas']}")


class SGD(_Builtin):
    def __init__(
        self,
        params: Params,
        lr: float = 0.001,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        maximize: bool = False,
        fused: bool = False,
    ) -> None:
        if maximize and not momentum:
            warnings.warn("as in OneFlow, maximize takes effect only with momentum", stacklevel=2)
        self._start(locals())

    def _update(self, group: ParamGroup, parameter: Tensor) -> None:
        rate, l2 = group["lr"], group["weight_decay"]
        if group["momentum"]:
            options = {name: group[name] for name in ("dampening", "nesterov", "maximize")}
            tensors = self._operands(parameter, "momentum_buf")
            updates.dispatch_momentum_update(
                None, tensors, rate, l2=l2, beta=group["momentum"], **options
            )
        else:
            updates.dispatch_sgd_update(None, self._operands(parameter), rate, l2=l2)


class Adam(_Builtin):
    _decay_as = "l2"

    def __init__(
        self,
        params: Params,
        lr: float = 0.001,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        do_bias_correction: bool = True,
        fused: bool = False,
    ) -> None:
        self._start(locals() | _UNCORRECTED)

    def _update(self, group: ParamGroup, parameter: Tensor) -> None:
        slots = "exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * group["amsgrad"]
        options = _adam_options(group, self._state["step"], self._decay_as)
        tensors = self._operands(parameter, *slots)
        updates.dispatch_adam_update(None, tensors, amsgrad=group["amsgrad"], **options)


class AdamW(Adam):
    _decay_as = "weight_decay"


class LAMB(_Builtin):
    def __init__(
        self,
        params: Params,
        lr: float = 0.001,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        adam_w_mode: bool = True,
        do_bias_correction: bool = True,
        amsgrad: bool = False,
    ) -> None:
        if amsgrad:
            raise RuntimeError("LAMB does not support the AMSGrad variant")
        self._start(locals() | _UNCORRECTED)

    def _update(self, group: ParamGroup, parameter: Tensor) -> None:
        decay_as = "weight_decay" if group["adam_w_mode"] else "l2"
        options = _adam_options(group, self._state["step"], decay_as)
        tensors = self._operands(parameter, "exp_avg", "exp_avg_sq")
        updates.dispatch_lamb_update(None, tensors, **options)


# OneFlow reads these two options from a state dict that it loads.
_UNCORRECTED = {"bias_correction1": 1.0, "bias_correction2": 1.0}


def _adam_options(group: ParamGroup, steps_taken: int, decay_as: str) -> dict[str, Any]:
    beta1, beta2 = group["betas"]
    return {
        "learning_rate": group["lr"],
        "beta1": beta1,
        "beta2": beta2,
        "bias_correction1": 1 - beta1 ** (steps_taken + 1),
        "bias_correction2": 1 - beta2 ** (steps_taken + 1),
        "do_bias_correction": group["do_bias_correction"],
        "epsilon": group["eps"],
        decay_as: group["weight_decay"],
    }


class RMSprop(_Builtin):
    def __init__(
        self,
        params: Params,
        lr: float = 0.001,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0.0,
        centered: bool = False,
    ) -> None:
        if momentum:
            raise NotImplementedError("RMSprop has no momentum, here as in OneFlow")
        self._start(locals())

    def _update(self, group: ParamGroup, parameter: Tensor) -> None:
        updates.dispatch_rmsprop_update(
            None,
            self._operands(parameter, "square_avg", *["grad_avg"] * group["centered"]),
            group["lr"],
            centered=group["centered"],
            decay_rate=group["alpha"],
            epsilon=group["eps"],
            l2=group["weight_decay"],
        )


class Adagrad(_Builtin):
    def __init__(
        self,
        params: Params,
        lr: float = 0.001,
        lr_decay: float = 0.0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0.0,
        eps: float = 1e-10,
    ) -> None:
        self._start(locals())

    def _update(self, group: ParamGroup, parameter: Tensor) -> None:
        updates.dispatch_adagrad_update(
            None,
            self._operands(parameter, "sum", fill=group["initial_accumulator_value"]),
            group["lr"],
            lr_decay=group["lr_decay"],
            train_step_val=self._state["step"] + 1,
            epsilon=group["eps"],
            l2=group["weight_decay"],
        )


class Adadelta(_Builtin):
    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        maximize: bool = False,
    ) -> None:
        self._start(locals())

    def _update(self, group: ParamGroup, parameter: Tensor) -> None:
        updates.dispatch_adadelta_update(
            None,
            self._operands(parameter, "square_avgs", "acc_deltas"),
            group["lr"],
            maximize=group["maximize"],
            rho=group["rho"],
            epsilon=group["eps"],
            l2=group["weight_decay"],
        )
