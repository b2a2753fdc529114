"""Backends with one fault each, which measure what the goldens catch.

`refflow check --backend conformance.faults:NAME` runs one, and `python -m conformance.faults` all.
"""

from conformance.faults import arguments, corners, distribution, gradients, numerics, semantics
from conformance.faults._mutant import MUTANTS, FaultyBackend

__all__ = ["MUTANTS", "arguments", "corners", "distribution", "gradients", "numerics", "semantics"]


def __getattr__(name: str) -> type[FaultyBackend]:
    if name not in MUTANTS:
        raise AttributeError(f"there is no faulty backend named {name!r}")
    return type(name, (FaultyBackend,), {"mutant": MUTANTS[name]})
