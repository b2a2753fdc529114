"""What jobs share until `clear_default_session`: the devices, the variables and the seed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from refflow.core.value import TensorType, Value
from refflow.dist.layout import Layout, Placement
from refflow.runtime.random import agreed, default_generator

Initializer = Callable[[Value, Value], Value]
"""Gives a variable's first value from zeros that lie as it does, and from a random key."""


@dataclass
class Variable:
    name: str
    type: TensorType
    layout: Layout
    initializer: Initializer
    seed: int | None = None
    value: Value | None = None


@dataclass
class Session:
    gpu_count: int = 0
    cpu_count: int = 1
    machine_count: int = 1
    variables: dict[str, Variable] = field(default_factory=dict)
    untraced: list[Callable[[], None]] = field(default_factory=list)
    is_running: bool = False

    @property
    def devices_per_machine(self) -> int:
        return max(self.gpu_count, self.cpu_count)

    def default_placement(self) -> Placement:
        device, count = ("gpu", self.gpu_count) if self.gpu_count else ("cpu", self.cpu_count)
        firsts = (machine * self.devices_per_machine for machine in range(self.machine_count))
        return Placement.of(device, (first + index for first in firsts for index in range(count)))

    @cached_property
    def seed(self) -> int:
        return agreed(default_generator.next_key().data)

    def start(self) -> None:
        """Traces every job declared so far, as OneFlow does when the first one is called."""
        self.is_running = True
        while self.untraced:
            self.untraced.pop(0)()


_session = Session()


def session() -> Session:
    return _session


def clear_default_session() -> None:
    global _session
    _session = Session()
