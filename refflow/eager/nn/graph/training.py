"""What a graph does with its gradients: unscale them, clip them, and step the optimizers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from refflow.core import dtypes, sharding
from refflow.core.origin import on_behalf
from refflow.core.value import TensorType, Value
from refflow.dist.layout import Layout
from refflow.eager.amp.grad_scaler import GradScaler, StaticGradScaler
from refflow.eager.optim.lr_scheduler import LRScheduler
from refflow.eager.optim.optimizer import Optimizer, clip_group, copy_beside
from refflow.eager.tensors import Tensor, wrap
from refflow.ops.optim.gradient_processing import count_not_finite, dynamic_loss_scale_schedule
from refflow.ops.shape.shaping import as_dtype, full, reshape
from refflow.runtime.graphs import per_run
from refflow.runtime.host import from_numpy, to_numpy
from refflow.runtime.relayout import to_layout

_STEP_KEY = "System-Train-TrainStep"
_SCALING = "System-Train-DynamicLossScale-"
_SUFFIXES = {
    "momentum_buf": "momentum",
    "exp_avg": "m",
    "exp_avg_sq": "v",
    "max_exp_avg_sq": "max_v",
    "square_avg": "mean_square",
    "grad_avg": "mean_gradient",
}
_SLOTS = {suffix: slot for slot, suffix in _SUFFIXES.items()}


@dataclass
class Training:
    optimizers: list[tuple[Optimizer, LRScheduler | None]] = field(default_factory=list)
    scaler: GradScaler | StaticGradScaler | None = None
    scale: Value = field(default_factory=lambda: full((1,), 1, dtypes.float32))
    good_steps: Value = field(default_factory=lambda: full((1,), 0, dtypes.int64))
    steps: int = 0

    def use_scaler(self, scaler: GradScaler | StaticGradScaler) -> None:
        first = scaler.init_scale if isinstance(scaler, GradScaler) else scaler.scale_factor
        self.scaler, self.scale = scaler, from_numpy([first], dtypes.float32)

    def parameters(self) -> Iterator[tuple[Optimizer, Tensor]]:
        for optimizer, _ in self.optimizers:
            yield from ((optimizer, x) for x in optimizer._parameters() if x.requires_grad)

    def scaled_seed(self, seed: Value) -> Value:
        if self.scaler is None:
            return seed
        scale = per_run(lambda: self.scale, TensorType((1,), dtypes.float32), key=_SCALING)
        return seed * as_dtype(reshape(scale, shape=()), seed.dtype)

    def split_parameters(self, min_size: int) -> dict[Tensor, Layout]:
        """ZeRO. Splits the parameters that ranks hold copies of, and gives their old layouts."""
        layouts = {}
        for _, parameter in self.parameters():
            value = parameter.value.with_node(None)
            if (split := _zero_layout(value, min_size)) is not None:
                layouts[parameter] = value.layout
                parameter.rebind(to_layout(value, split))
        return layouts

    @on_behalf("update")
    def update(self, gradients: Mapping[Tensor, Value], micro_batches: int) -> None:
        divisor = micro_batches * (1.0 if self.scaler is None else to_numpy(self.scale).item())
        if isinstance(self.scaler, GradScaler) and self._overflows(self.scaler, gradients):
            gradients = {}
        own = {parameter: parameter.grad for _, parameter in self.parameters()}
        try:
            for parameter in own:
                found = gradients.get(parameter)
                if found is not None and divisor != 1:
                    found = found / divisor
                parameter.grad = None if found is None else parameter.wrap(found)
            for optimizer, scheduler in self.optimizers:
                _step(optimizer)
                if scheduler is not None:
                    scheduler.step()
        finally:
            for parameter, gradient in own.items():
                parameter.grad = gradient
        self.steps += 1

    def _overflows(self, scaler: GradScaler, gradients: Mapping[Tensor, Value]) -> bool:
        count = sum(to_numpy(count_not_finite(x)).item() for x in gradients.values())
        self.scale, self.good_steps = dynamic_loss_scale_schedule(
            self.scale,
            self.good_steps,
            full((1,), count, dtypes.int64),
            period=scaler.growth_interval,
            multiplier=float(scaler.growth_factor),
        )
        return bool(count)

    def state(self, graph: str, names: Mapping[Tensor, str]) -> dict[str, Tensor]:
        """Under the names that OneFlow gives to the variables that it adds to a graph."""
        counters = {_STEP_KEY: full((1,), self.steps, dtypes.int64)}
        if isinstance(self.scaler, GradScaler):
            counters |= {
                f"{_SCALING}{graph}-LossScale": self.scale,
                f"{_SCALING}{graph}-GoodStepCounter": self.good_steps,
            }
        layout = next((x.value.layout for x in names if x.is_global), None)
        state = {
            key: wrap(x if layout is None else to_layout(x, layout.placement.broadcast()))
            for key, x in counters.items()
        }
        for optimizer, parameter in self.parameters():
            for slot, tensor in optimizer._state[parameter].items():
                if isinstance(tensor, Tensor):
                    state[f"{names[parameter]}-{_SUFFIXES.get(slot, slot)}"] = tensor
        return state

    def load(self, state: Mapping[str, Tensor], names: Mapping[Tensor, str]) -> list[str]:
        """Gives the keys that belong to nothing here."""
        owners = {names.get(x): (optimizer, x) for optimizer, x in self.parameters()}
        unknown = []
        for key, tensor in state.items():
            name, _, suffix = key.rpartition("-")
            if key == _STEP_KEY:
                self._resume(int(tensor.item()))
            elif key.startswith(_SCALING) and suffix == "LossScale":
                self.scale = from_numpy(tensor.numpy())
            elif key.startswith(_SCALING):
                self.good_steps = from_numpy(tensor.numpy())
            elif name in owners:
                optimizer, parameter = owners[name]
                slot = _SLOTS.get(suffix, suffix)
                optimizer._state[parameter][slot] = copy_beside(parameter, tensor)
            else:
                unknown.append(key)
        return unknown

    def _resume(self, steps: int) -> None:
        self.steps = steps
        for optimizer, scheduler in self.optimizers:
            optimizer._state["step"] = steps
            if scheduler is not None:
                scheduler.last_step = steps - 1
                scheduler.step()


def _step(optimizer: Optimizer) -> None:
    """Unlike an eager step, a graph's applies each group's clipping and `lr_scale` by itself."""
    rates: list[Any] = [group["lr"] for group in optimizer.param_groups]
    for group in optimizer.param_groups:
        group["lr"] *= group.get("lr_scale", 1)
        if group._enable_clip_grad:
            clip_group(group)
    try:
        optimizer.step()
    finally:
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate


def _zero_layout(value: Value, min_size: int) -> Layout | None:
    """The first mesh axis that holds copies splits the first dimension that is long enough."""
    if value.layout is None:
        return None
    placement, sbp = value.layout
    for at, ranks in enumerate(placement.mesh):
        if sbp[at] == sharding.B and ranks > 1 and value.size >= min_size * ranks:
            for axis, size in enumerate(value.shape):
                if size >= ranks:
                    return Layout(placement, (*sbp[:at], sharding.split(axis), *sbp[at + 1 :]))
    return None
