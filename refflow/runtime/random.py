"""The only random state: a seed, and a count of the calls made since it was set."""

import hashlib
import secrets
from functools import partial

from refflow.core import dtypes
from refflow.core.value import TensorType, Value, literal
from refflow.dist.world import world
from refflow.runtime.graphs import current_trace, per_run


def derive_key(*parts: int | str) -> int:
    """A 64-bit key that depends on nothing but its parts."""
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def agreed(number: int) -> int:
    """Rank 0's number, on every rank."""
    transport = world()
    return int(transport.share(tuple(range(transport.size)), "sharing a seed", number)[0])


class Generator:
    def __init__(self, seed: int | None = None) -> None:
        self.reseed(secrets.randbits(63) if seed is None else seed)

    def reseed(self, seed: int) -> None:
        self.seed, self.calls = int(seed), 0

    def next_key(self, *, is_global: bool = False) -> Value:
        """The key of one random op. A global tensor takes rank 0's, so that its copies agree."""
        self.calls += 1
        if current_trace() is not None:
            # A replay with the same count, as for a checkpointed activation, gets the same key.
            draw = partial(self.next_key, is_global=is_global)
            return per_run(draw, TensorType((), dtypes.int64), key=(self, self.calls))
        key = derive_key(self.seed, self.calls)
        return literal(agreed(key) if is_global else key, dtypes.int64)


default_generator = Generator()
