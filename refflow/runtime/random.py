"""The only random state: a seed, and a count of the calls made since it was set."""

import hashlib
import secrets
from typing import ClassVar
from weakref import WeakSet

from refflow.core import dtypes
from refflow.core.context import context
from refflow.core.value import TensorType, Value, literal
from refflow.dist.world import world
from refflow.runtime.graph.tracer import per_run


def derive_key(*parts: int | str) -> int:
    """A 64-bit key that depends on nothing but its parts."""
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def agreed(number: int) -> int:
    """Rank 0's number, on every rank."""
    transport = world()
    return int(transport.share(tuple(range(transport.size)), "sharing a seed", number)[0])


class Generator:
    living: ClassVar["WeakSet[Generator]"] = WeakSet()
    """Activation checkpointing rewinds them all, since it cannot know which will be drawn from."""

    def __new__(cls, seed: int | None = None) -> "Generator":
        cls.living.add(made := super().__new__(cls))  # a copy does not pass through `__init__`
        return made

    def __init__(self, seed: int | None = None) -> None:
        self.reseed(secrets.randbits(63) if seed is None else seed)

    def reseed(self, seed: int) -> None:
        self.seed, self.calls = int(seed), 0

    def next_key(self, *, is_global: bool = False) -> Value:
        """The key of one random op. A global tensor takes rank 0's, so that its copies agree."""
        self.calls += 1
        key = derive_key(self.seed, self.calls)
        if context.trace is None:
            return _as_value(key, is_global)
        unused = [key]

        def draw() -> Value:
            """A graph's first run gets the key that the same call would get outside it."""
            return (
                _as_value(unused.pop(), is_global) if unused else self.next_key(is_global=is_global)
            )

        # A replay from the same state, as for a checkpointed activation, shares the input.
        return per_run(draw, TensorType((), dtypes.int64), key=(self, key))


def _as_value(key: int, is_global: bool) -> Value:
    return literal(agreed(key) if is_global else key, dtypes.int64)


default_generator = Generator()
