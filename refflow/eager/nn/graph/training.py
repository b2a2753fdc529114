"""A graph's description of its training step, read once from its optimizers and schedulers."""

import os
import socket
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from refflow.core import registry
from refflow.core.dtypes import Scalar
from refflow.core.graph import Graph, Reference
from refflow.core.traits import Role
from refflow.core.value import TensorType, Value
from refflow.dist.layout import Layout
from refflow.dist.world import world
from refflow.eager.optim.lr_scheduler import LRScheduler
from refflow.eager.optim.optimizer import Optimizer, copy_beside
from refflow.eager.tensors import Tensor, wrap
from refflow.ops.shape.shaping import as_dtype, full
from refflow.runtime.relayout import Relayout
from refflow.training.step import SCALING, Group, LossScale, Trainer, Weight, laid_out
from refflow.training.zero import split_layout


@dataclass
class _Cell:
    tensor: Tensor

    def read(self) -> Value:
        return self.tensor.value.with_node(None)

    def write(self, value: Value) -> None:
        self.tensor.rebind(laid_out(value, self.tensor.value.layout))


class Added(NamedTuple):
    """The arguments of `add_optimizer`."""

    optimizer: Optimizer
    scheduler: LRScheduler | None
    is_sparse: bool

    def parameters(self) -> list[Tensor]:
        return [x for x in self.optimizer._parameters() if x.requires_grad]

    def groups(self, names: Mapping[Tensor, str], graph: Graph, is_first: bool) -> Iterator[Group]:
        """`names` has the parameters that get a gradient from the graph."""
        groups = self.optimizer.param_groups
        bases = [float(group.get("initial_lr", group["lr"])) for group in groups]
        scheduler = self.scheduler and self.scheduler._detached()
        is_verbose = scheduler is not None and scheduler.verbose and world().rank == 0

        def schedule(at: int, scale: float, log: Path | None) -> Callable[[int], float]:
            def rate(step: int) -> float:
                found = (bases if scheduler is None else scheduler._rates(bases, step))[at]
                if is_verbose:
                    print(f"Last step {step} adjusting learning rate to {found:g}")
                if log is not None:
                    with log.open("a") as file:
                        print(f"{step}, {found:f}", file=file)
                return found * scale

            return rate

        for at, group in enumerate(groups):
            rule = self.optimizer._rule(group)
            weights = []
            for x in filter(names.__contains__, group.parameters):
                is_sparse, value = self.is_sparse and _is_table(graph, names[x]), x.value
                weights.append(
                    Weight(names[x], _Cell(x), rule, value.type, value.layout, is_sparse)
                )
            log = _rate_log() if is_first and not at else None
            yield Group(weights, schedule(at, group.get("lr_scale", 1), log), group._clipping)


def _is_table(graph: Graph, name: Reference) -> bool:
    """Whether the value is only ever looked up by an index, here or where it is sent."""
    for call in graph.calls:
        op = registry.find(call.op)
        if not any(x == name and op.role(at) is not Role.LIKE for at, x in enumerate(call.inputs)):
            continue
        is_sent = isinstance(op, Relayout)
        if not (_is_table(graph, call.outputs[0]) if is_sent else Role.INDEX in op.roles):
            return False
    return True


def _rate_log() -> Path | None:
    """The file in which OneFlow's debug mode lists the rates of the first group."""
    if os.environ.get("ONEFLOW_DEBUG_MODE", "0").lower() not in ("1", "true", "yes", "on", "y"):
        return None
    path = Path("log", socket.gethostname(), f"{os.getpid()}-train_step2lr.csv").absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("train_step, lr\n")
    return path


def split_parameters(parameters: list[Tensor], min_size: int) -> dict[Tensor, Layout]:
    """Under ZeRO the parameters too are held split. Gives the layouts that they had."""
    before = {}
    for x in parameters:
        value = x.value.with_node(None)
        if (
            value.layout
            and (split := split_layout(value.type, value.layout, min_size)) != value.layout
        ):
            before[x] = value.layout
            x.rebind(laid_out(value, split))
    return before


class TrainingState:
    """The tensors that a graph adds to those of its modules, under OneFlow's names."""

    def __init__(self, graph: str) -> None:
        self.tensors: dict[str, Tensor] = {}
        """Until the graph is compiled, what has been loaded."""
        self._scaling_name = f"{SCALING}-{graph}"
        self._is_started = False

    def start(
        self, groups: list[Group], scaling: LossScale, names: Mapping[Tensor, str]
    ) -> Trainer:
        loaded, fresh, owners = self.tensors, {}, {name: x for x, name in names.items()}

        def new_cell(name: str, type: TensorType, layout: Layout | None, first: Scalar) -> _Cell:
            owner = owners.get(name.rpartition("-")[0])
            value = laid_out(full(type.shape, first, type.dtype), layout)
            fresh[name] = wrap(value) if owner is None else owner.wrap(value)
            return _Cell(fresh[name])

        trainer = Trainer(groups, scaling, new_cell, scaling_name=self._scaling_name)
        self.tensors, self._is_started = fresh, True
        self.load(loaded)
        return trainer

    def load(self, saved: Mapping[str, Tensor]) -> None:
        for key, x in saved.items():
            if key.startswith(SCALING):  # it may have been saved by a graph of another name
                key = f"{self._scaling_name}-{key.rpartition('-')[2]}"
            if not self._is_started:
                self.tensors[key] = x.detach().clone()
            elif (own := self.tensors.get(key)) is not None:
                own.rebind(as_dtype(copy_beside(own, x).value, own.dtype))
