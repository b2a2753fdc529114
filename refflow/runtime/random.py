"""The only random state: a seed, and a count of the calls made since it was set."""

import hashlib
import secrets

from refflow.core import dtypes
from refflow.core.value import Value, literal
from refflow.dist.world import world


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
        key = derive_key(self.seed, self.calls)
        return literal(agreed(key) if is_global else key, dtypes.int64)


default_generator = Generator()
