"""What a train job does after its forward pass: gradients, their scaling, and the updates."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from refflow.core import autodiff
from refflow.core.dtypes import DType, Scalar, float32, int64
from refflow.core.errors import RefflowError, user_site
from refflow.core.origin import on_behalf
from refflow.core.sharding import B
from refflow.core.value import TensorType, Value, literal
from refflow.dist.layout import Layout, Placement
from refflow.dist.world import world
from refflow.lazy.framework.devices import by_rows, each_device
from refflow.lazy.framework.job import Job, Use
from refflow.lazy.framework.program import Slot, Values
from refflow.lazy.framework.session import Variable, session
from refflow.ops.elementwise.arithmetic import add
from refflow.ops.elementwise.elementary import sqrt
from refflow.ops.logic import where
from refflow.ops.optim import gradient_processing
from refflow.ops.reductions import reduce_any
from refflow.ops.shape.shaping import as_dtype, full, full_like
from refflow.runtime.host import to_numpy
from refflow.runtime.relayout import to_layout


def _everywhere() -> Layout:
    """Each process holds the counters, so reading them moves nothing."""
    return Placement.of("cpu", range(world().size)).broadcast()


def _kept(name: str, type: TensorType, layout: Layout, first: Scalar = 0) -> Variable:
    """State is a variable under OneFlow's name for it, so that checkpoints resume training."""
    fresh = Variable(name, type, layout, lambda like, key: full_like(like, first), user_site())
    return session().variables.setdefault(name, fresh)


def _counter(name: str, dtype: DType, first: Scalar = 0) -> Variable:
    return _kept(f"System-Train-{name}", TensorType((1,), dtype), _everywhere(), first)


def _number(value: Value) -> Any:
    return to_numpy(value).item()


def _total(parts: Sequence[Value], layout: Layout) -> Value:
    """The sum of small tensors that may lie on different placements."""
    sums: dict[Placement, Value] = {}
    for part in parts:
        place = part.layout.placement
        sums[place] = sums[place] + part if place in sums else part
    return functools.reduce(add, [to_layout(part, layout) for part in sums.values()])


class Training:
    def __init__(self, job: Job, optimizer: Any) -> None:
        self._job, self._site, self._scaling = job, user_site(), optimizer.loss_scale_policy
        self._adapts_scale = self._scaling is not None and self._scaling.is_dynamic
        self._step = _counter(f"TrainStep-{job.name}", int64)
        self._step_slot = self._slot_named(optimizer.train_step_lbn)
        if self._adapts_scale:
            self._scale = _counter("DynamicLossScale-LossScale", float32, self._scaling.scale)
            self._good_steps = _counter("DynamicLossScale-GoodStepCounter", int64)
        self._turns = itertools.count()
        self._groups: list[tuple[Any, Slot | None, list[str]]] = []
        self._states: dict[str, tuple[Layout, list[Variable]]] = {}
        for member in optimizer.members():
            names = [name for name in member.Variables() if self._use(name).is_trainable]
            self._groups.append((member, self._slot_named(member.lr_scheduler.lr_lbn), names))
            for name in names:
                self._add_state(job.variables[name].variable, member.state_names)

    def _use(self, name: str) -> Use:
        if name not in self._job.variables:
            raise RefflowError(f"the job {self._job.name} has no variable named {name}")
        return self._job.variables[name]

    def _slot_named(self, name: str | None) -> Slot | None:
        if name is not None and name not in self._job.named:
            raise RefflowError(f"no blob of {self._job.name} has the logical_blob_name {name!r}")
        return None if name is None else int(self._job.named[name].kept_slots()[0])

    def _add_state(self, variable: Variable, suffixes: Sequence[str]) -> None:
        if variable.name in self._states:
            raise RefflowError(f"two optimizers update the variable {variable.name}")
        layout = self._update_layout(variable)
        state = [_kept(f"{variable.name}-{suffix}", variable.type, layout) for suffix in suffixes]
        self._states[variable.name] = layout, state

    def _update_layout(self, variable: Variable) -> Layout:
        desc, (placement, sbp) = self._job.desc, variable.layout
        is_large = variable.type.size >= desc.optimizer_placement_threshold * len(placement.ranks)
        if desc.optimizer_placement is None or set(sbp) != {B} or not is_large:
            return variable.layout
        if desc.optimizer_placement == "distributed_split":
            return by_rows(placement, variable.type.shape)
        return each_device(placement)[next(self._turns) % len(placement.ranks)].broadcast()

    def _loss_scale(self) -> float:
        if self._adapts_scale:
            return float(_number(self._scale.read()))
        return float(self._scaling.scale) if self._scaling else 1.0

    def backward(self, losses: Sequence[Value], leaves: Sequence[Value]) -> list[Value | None]:
        """As in OneFlow, a loss is seeded with ones, and only the variables see its mean."""
        with on_behalf("backward", site=self._site):
            scale = self._loss_scale()
            seeds = [
                (y, full_like(y.with_node(None), scale, y.node.type.dtype))
                for y in losses
                if y.node
            ]
            return autodiff.gradients(seeds, leaves)

    def update(self, summed: Mapping[str, Value], count: int, values: Values) -> None:
        """`count` is the number of elements in the loss."""
        gradients, divisor = {}, max(count, 1) * (self._loss_scale() or 1)
        for name, (layout, _) in self._states.items():
            if name in summed:
                with on_behalf("backward", site=self._use(name).variable.site, subject=name):
                    gradient = to_layout(summed[name], layout)
                    gradients[name] = gradient if divisor == 1 else gradient / divisor
        with autodiff.recording(False), on_behalf("update", site=self._site):
            if gradients and self._adapts_scale and self._overflows(gradients):
                return
            step = _number(
                self._step.read() if self._step_slot is None else values[self._step_slot]
            )
            for optimizer, rate_slot, names in self._groups:
                schedule = optimizer.lr_scheduler
                rate = schedule.rate(step) if rate_slot is None else _number(values[rate_slot])
                own = {name: gradients[name] for name in names if name in gradients}
                for name, gradient in _clipped(own, optimizer.grad_clipping).items():
                    with on_behalf(subject=name):
                        self._update_one(optimizer, self._use(name), gradient, rate, step)
            self._step.write(full((1,), step + 1, int64))

    def _overflows(self, gradients: Mapping[str, Value]) -> bool:
        """Adapts the loss scale, and says whether this step is to be skipped."""
        count = _total(
            [gradient_processing.count_not_finite(x) for x in gradients.values()], _everywhere()
        )
        scale, good_steps = gradient_processing.dynamic_loss_scale_schedule(
            self._scale.read(),
            self._good_steps.read(),
            count,
            period=self._scaling.increment_period,
            multiplier=self._scaling.multiplier,
        )
        self._scale.write(scale)
        self._good_steps.write(good_steps)
        return bool(_number(count))

    def _update_one(
        self, optimizer: Any, use: Use, gradient: Value, rate: float, step: int
    ) -> None:
        variable, raw = use.variable, gradient
        layout, state = self._states[variable.name]
        weight, *old_state = old = [to_layout(x.read(), layout) for x in (variable, *state)]
        if use.penalties:
            gradient = gradient_processing.regularized_gradient(weight, gradient, **use.penalties)
        operands = weight, gradient, *old_state, literal(rate, weight.dtype)
        new = optimizer.updated(variable.name, step, *operands)
        if variable.name in self._job.desc.sparse_variables:
            is_touched = reduce_any(raw, axes=tuple(range(1, raw.ndim)), keepdims=True)
            new = [where(is_touched, *pair) for pair in zip(new, old, strict=True)]
        for target, value in zip((variable, *state), new, strict=True):
            target.write(value)


def _clipped(gradients: Mapping[str, Value], clipping: Any) -> Mapping[str, Value]:
    if clipping is None or not gradients:
        return gradients
    home = next(iter(gradients.values())).layout.placement.broadcast()
    squares = [as_dtype(gradient_processing.square_sum(x), float32) for x in gradients.values()]
    factor = gradient_processing.clipping_factor(sqrt(_total(squares, home)), clipping.clip_norm)
    return {
        name: x * as_dtype(to_layout(factor, x.layout.placement.broadcast()), x.dtype)
        for name, x in gradients.items()
    }
