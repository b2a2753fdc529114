"""A job: its program, and what is done around each run of it."""

import itertools
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from refflow.core import autodiff
from refflow.core.context import context, using
from refflow.core.errors import OpError, RefflowError, is_users
from refflow.core.origin import on_behalf
from refflow.core.value import Value
from refflow.lazy.framework.program import Program, Slot, Values
from refflow.lazy.framework.session import Variable, session
from refflow.runtime.random import derive_key

if TYPE_CHECKING:
    from refflow.lazy.framework.function_config import FunctionDesc
    from refflow.lazy.framework.training import Training

State = TypeVar("State")
Watch = tuple[Sequence[Slot], Callable[[list[Value]], None]]
"""One slot for each device that has its own copy, and what to call with their values."""


@dataclass
class Use:
    """How one job uses a variable."""

    variable: Variable
    slot: Slot
    is_trainable: bool
    penalties: Mapping[str, float] = field(default_factory=dict)
    model_name: str | None = None


class Job:
    def __init__(self, name: str, desc: "FunctionDesc", is_eager: bool, memory: list[Any]) -> None:
        """An eager job is built anew at each call, and `memory` is what it finds again."""
        self.name, self.desc, self.is_eager = name, desc, is_eager
        self.program = Program(desc.enable_auto_mixed_precision and not is_eager)
        self.variables: dict[str, Use] = {}
        self.watches: list[Watch] = []
        self.gradient_watches: list[Watch] = []
        self.losses: list[list[Slot]] = []
        self.training: Training | None = None
        self.modules: dict[str, Any] = {}
        self.named: dict[str, Any] = {}
        self.serial = itertools.count(1)
        self._memory, self._recalled = memory, 0
        self._seeds = itertools.count()

    @contextmanager
    def tracing(self) -> Iterator[None]:
        if context.job is not None:
            raise RefflowError(f"the job {self.name} is called inside another job")
        try:
            with using(job=self, policy="lazy", grad_enabled=self.is_eager and self.desc.trains):
                yield
        except OpError as error:
            error.site = error.site or _last_user_line(error)
            raise

    def state(self, make: Callable[[], State]) -> State:
        """An object that lasts from one run to the next, such as a reader."""
        if self._recalled == len(self._memory):
            self._memory.append(make())
        self._recalled += 1
        found: State = self._memory[self._recalled - 1]
        return found

    def seed(self, given: int | None) -> int:
        """The seed of the next random op, which is the same on every rank."""
        number = next(self._seeds)
        return derive_key(session().shared_seed(), self.name, number) if given is None else given

    def current_value(self, use: Use) -> Value:
        value = use.variable.read()
        return autodiff.track(value) if use.is_trainable and self.desc.trains else value

    def run(self, pieces: Sequence[Mapping[Slot, Value]]) -> list[Values]:
        """Runs the program on each piece of the arguments, and then updates the variables once."""
        results = []
        gradients: dict[str, Value] = {}
        count = 0
        with using(policy="lazy"), autodiff.recording(self.desc.trains):
            for arguments in pieces:
                values, found = self._run_once(arguments)
                with on_behalf("backward"):
                    gradients |= {n: gradients[n] + g if n in gradients else g for n, g in found}
                count += sum(values[slot].size for loss in self.losses[:1] for slot in loss)
                results.append({slot: values[slot].with_node(None) for slot in self.program.kept})
            if self.training:
                self.training.update(gradients, count, results[-1])
        return results

    def _run_once(self, arguments: Mapping[Slot, Value]) -> tuple[Values, list[tuple[str, Value]]]:
        watched = {slot for slots, _ in self.gradient_watches for slot in slots}
        seen: Values = {}

        def observe(slot: Slot, value: Value) -> None:
            def note(gradient: Value) -> Value:
                seen[slot] = gradient
                return gradient

            if slot in watched and value.node is not None:
                value.node.hooks = (*value.node.hooks, note)

        if self.is_eager:
            values = feeds = dict(enumerate(self.program.samples))
            for slot in watched:
                observe(slot, values[slot])
        else:
            feeds = {use.slot: self.current_value(use) for use in self.variables.values()}
            values = self.program.run({**arguments, **feeds}, observe)
        self._report(self.watches, values)
        if self.training is None:
            return values, []
        losses = [self.program.as_declared(s, values[s]) for loss in self.losses for s in loss]
        leaves = [feeds[use.slot] for use in self.variables.values()]
        found = zip(self.variables, self.training.backward(losses, leaves), strict=True)
        self._report(self.gradient_watches, seen)
        return values, [(name, gradient) for name, gradient in found if gradient is not None]

    def _report(self, watches: Sequence[Watch], values: Values) -> None:
        for slots, handler in watches:
            if all(slot in values for slot in slots):
                handler([self.program.as_declared(s, values[s].with_node(None)) for s in slots])


def _last_user_line(error: Exception) -> str:
    frames = traceback.walk_tb(error.__traceback__)
    lines = [f"{frame.f_code.co_filename}:{line}" for frame, line in frames if is_users(frame)]
    return lines[-1] if lines else ""


def is_tracing() -> bool:
    """Whether steps now run for their types alone."""
    return context.job is not None and not context.job.is_eager


def current_job() -> Job:
    if context.job is None:
        raise RefflowError("this can be called only inside a @flow.global_function job")
    return context.job
