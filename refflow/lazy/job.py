"""A traced job: a graph of the forward pass, and what is done around each run of it.

Gradients are taken while the job runs, by the same autodiff as in the eager API.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from refflow.core import autodiff
from refflow.core.errors import RefflowError
from refflow.core.value import Value
from refflow.lazy.session import Variable
from refflow.ops.shaping import full_like
from refflow.runtime.context import using
from refflow.runtime.graphs import Trace, run_graph
from refflow.runtime.relayout import to_layout

Handler = Callable[[Value], None]


@dataclass
class Training:
    losses: list[int]
    update: Callable[[Mapping[str, Value]], None]
    """Takes each variable's gradient, lying as the variable does."""


@dataclass
class Job:
    """Losses and watched values are known by their positions among the graph's outputs."""

    name: str
    trains: bool
    trace: Trace = field(default_factory=Trace)
    variables: dict[str, tuple[Variable, Value]] = field(default_factory=dict)
    trainable: list[str] = field(default_factory=list)
    watchers: list[tuple[int, Handler]] = field(default_factory=list)
    gradient_watchers: list[tuple[int, Handler]] = field(default_factory=list)
    training: Training | None = None

    @contextmanager
    def tracing(self) -> Iterator[None]:
        if _being_traced:
            raise RefflowError(f"the job {self.name} is called inside another job")
        _being_traced.append(self)
        try:
            with using(policy="lazy"), self.trace.recording():
                yield
        finally:
            _being_traced.pop()

    def run(self, arguments: Mapping[str, Value]) -> list[Value]:
        feeds = {**self.trace.captured, **arguments}
        for name, (variable, _) in self.variables.items():
            assert variable.value is not None
            feeds[name] = variable.value
        leaves = {name: autodiff.track(feeds[name]) for name in self.trainable if self.training}
        with using(policy="lazy"), autodiff.recording(True):
            outputs = run_graph(self.trace.graph, feeds | leaves)
            for position, handler in self.watchers:
                handler(outputs[position])
            if self.training:
                self._train(self.training, outputs, leaves)
        return outputs

    def _train(
        self, training: Training, outputs: Sequence[Value], leaves: Mapping[str, Value]
    ) -> None:
        """As in OneFlow, a loss is seeded with ones, and only the variables see its mean."""
        losses = [outputs[position] for position in training.losses]
        watched = [outputs[position] for position, _ in self.gradient_watchers]
        seeds = [(loss, full_like(loss.with_node(None), 1)) for loss in losses]
        found = autodiff.gradients(seeds, [*watched, *leaves.values()])
        for (_, handler), gradient in zip(self.gradient_watchers, found, strict=False):
            if gradient is not None:
                handler(gradient)
        count = losses[0].size
        gradients = {}
        for (name, leaf), gradient in zip(leaves.items(), found[len(watched) :], strict=True):
            if gradient is not None:
                gradient = to_layout(gradient, leaf.layout)
                gradients[name] = gradient if count == 1 else gradient / count
        training.update(gradients)


_being_traced: list[Job] = []


def current_job() -> Job:
    if not _being_traced:
        raise RefflowError("this can be called only inside a @flow.global_function job")
    return _being_traced[-1]
