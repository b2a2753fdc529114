"""`flow.Generator`, and the seed of the default one. All devices share a generator."""

import secrets
from typing import Any

import numpy as np

from refflow.core.errors import RefflowError
from refflow.core.value import Value
from refflow.eager.base import Tensor
from refflow.eager.base.devices import CPU, DeviceLike, as_device
from refflow.eager.base.sharing import from_numpy
from refflow.runtime import random

__all__ = [
    "Generator", "default_generator", "get_rng_state", "initial_seed", "manual_seed", "seed",
    "set_rng_state",
]  # fmt: skip

_FIRST_SEED = 67280421310721
"""That of a new generator in OneFlow."""


class Generator:
    def __init__(self, device: DeviceLike = None) -> None:
        self.device = CPU if device == "auto" else as_device(device)
        self.stream = random.Generator(_FIRST_SEED)

    def manual_seed(self, seed: int) -> "Generator":
        self.stream.reseed(int(seed) % 2**64)
        return self

    def seed(self) -> int:
        return self.manual_seed(secrets.randbits(53)).initial_seed()

    def initial_seed(self) -> int:
        return self.stream.seed

    def next_key(self, *, is_global: bool = False) -> Value:
        return self.stream.next_key(is_global=is_global)

    def get_state(self) -> Tensor:
        state = np.array([self.stream.seed, self.stream.calls], "<u8")
        return from_numpy(state.view(np.uint8))

    def set_state(self, state: Tensor) -> "Generator":
        data = state.numpy().tobytes()
        if len(data) != 16:
            raise RefflowError("that is not a state from get_state, which has 16 bytes")
        self.stream.seed, self.stream.calls = np.frombuffer(data, "<u8").tolist()
        return self


default_generator = Generator()
default_generator.stream = random.default_generator

manual_seed = default_generator.manual_seed
seed = default_generator.seed
initial_seed = default_generator.initial_seed
get_rng_state = default_generator.get_state
set_rng_state = default_generator.set_state


def next_key(generator: Any, is_global: bool) -> Value:
    key: Value = (generator or default_generator).next_key(is_global=is_global)
    return key
