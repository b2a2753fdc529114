"""A traced job as a list of steps. Each step is one call of a function under `flow`.

A step is run again on each call of the job, with the shapes that its inputs then have. That is
all that dynamic shapes need. Gradients are taken by the same autodiff as in the eager API.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

from refflow.core import autodiff
from refflow.core.context import context
from refflow.core.errors import OpError
from refflow.core.origin import on_behalf
from refflow.core.value import Value
from refflow.lazy.framework.integer_gradients import linked
from refflow.lazy.framework.mixed_precision import cast_inputs
from refflow.ops.shape.shaping import as_dtype

Slot = int
"""Where a value lies during a run."""
Values = dict[Slot, Value]
Observer = Callable[[Slot, Value], None]


@dataclass
class Step:
    name: str
    function: Callable[..., Sequence[Value]]
    inputs: tuple[Slot, ...]
    site: str
    is_pure: bool = True
    """False if it reads or changes state, so that it must run exactly once."""
    region: int = 0
    """Consecutive steps of one region other than zero are recomputed in the backward pass."""
    may_be_half: bool = False
    outputs: tuple[Slot, ...] = ()

    def __call__(self, inputs: Sequence[Value]) -> Sequence[Value]:
        try:
            with on_behalf(site=self.site):
                return linked(self.name, self.function, inputs)
        except OpError as error:
            error.op, error.site = error.op or self.name, self.site
            error.operands = error.operands or ", ".join(map(repr, inputs))
            raise


class Program:
    def __init__(self, mixes_precision: bool = False) -> None:
        self.steps: list[Step] = []
        self.samples: list[Value] = []
        """For each slot, a value with its type and layout."""
        self.kept: set[Slot] = set()
        """The slots that are still wanted when the last step has run."""
        self._mixes_precision = mixes_precision
        self._last_use: dict[Slot, Step] = {}

    def add_slot(self, sample: Value) -> Slot:
        self.samples.append(sample)
        return len(self.samples) - 1

    def add_step(self, step: Step, results: Sequence[Value]) -> None:
        step.outputs = tuple(map(self.add_slot, results))
        self._last_use.update(dict.fromkeys((*step.inputs, *step.outputs), step))
        self.steps.append(step)

    def as_declared(self, slot: Slot, value: Value) -> Value:
        return as_dtype(value, self.samples[slot].dtype)

    def run(self, feeds: Mapping[Slot, Value], observe: Observer) -> Values:
        """`observe` sees each value that a gradient may pass through, once it is computed."""
        values = dict(feeds)
        for slot, value in feeds.items():
            observe(slot, value)
        for region, steps in itertools.groupby(self.steps, attrgetter("region")):
            if region and context.grad_enabled:
                self._run_recomputed(list(steps), values, observe)
            else:
                for step in steps:
                    self._advance(step, self._results(step, values), values, observe)
        return values

    def _results(self, step: Step, values: Values) -> Sequence[Value]:
        inputs = [values[slot] for slot in step.inputs]
        if self._mixes_precision:
            declared = [self.samples[slot].dtype for slot in step.inputs]
            with on_behalf(site=step.site):
                inputs = cast_inputs(step.name if step.may_be_half else "", inputs, declared)
        return step(inputs)

    def _advance(
        self, step: Step, results: Sequence[Value], values: Values, observe: Observer
    ) -> None:
        for slot, result in zip(step.outputs, results, strict=True):
            values[slot] = result
            observe(slot, result)
        for slot in (*step.inputs, *step.outputs):
            if self._last_use[slot] is step and slot not in self.kept:
                values.pop(slot, None)

    def _run_recomputed(self, steps: list[Step], values: Values, observe: Observer) -> None:
        """Keeps only the region's inputs, and whatever its impure steps gave."""
        inner = {slot for step in steps for slot in step.outputs}
        entering = {s: values[s] for step in steps for s in step.inputs if s not in inner}
        drawn: dict[int, Sequence[Value]] = {}

        def advance(known: Values) -> None:
            for number, step in enumerate(steps):
                results = drawn[number] if number in drawn else self._results(step, known)
                if not step.is_pure:
                    drawn[number] = results
                self._advance(step, results, known, observe)

        def again(*inputs: Value) -> list[Value]:
            known = dict(zip(entering, inputs, strict=True))
            advance(known)
            return [known[slot] for slot in leaving]

        with autodiff.recording(False):
            advance(values)
        leaving = sorted(inner.intersection(values))
        inputs, results = list(entering.values()), [values[s].with_node(None) for s in leaving]
        if results and any(x.node is not None for x in inputs):
            pullback = autodiff.recomputing(again, inputs)
            autodiff.record_function("checkpointing", inputs, results, pullback)
        for slot, result in zip(leaving, results, strict=True):
            values[slot] = result
            observe(slot, result)
