"""Optimizer updates. Each returns the new weight, then its new state.

Rates that change between steps are operands, and the other settings are attributes.
"""

from typing import Any

from refflow.core.cases import Case, Cases, Extent, uniform
from refflow.core.op import composite
from refflow.core.sharding import Signature
from refflow.core.value import TensorType, Value
from refflow.ops._elementwise import broadcast_splits


@composite(widens=True)
def sgd_update(weight: Value, gradient: Value, rate: Value) -> Value:
    """weight - rate * gradient."""
    return weight - rate * gradient


@sgd_update.sharding
def _(*inputs: TensorType) -> list[Signature]:
    return broadcast_splits(*inputs)


@sgd_update.cases
def _(n: Extent) -> Cases:
    yield Case("matrix", uniform(n(5), n(3)), uniform(n(5), n(3)), 0.1)


@composite(widens=True)
def momentum_update(
    weight: Value, gradient: Value, velocity: Value, rate: Value, *, beta: float
) -> tuple[Value, Value]:
    """velocity = beta * velocity + gradient, and weight - rate * velocity."""
    velocity = beta * velocity + gradient
    return weight - rate * velocity, velocity


@momentum_update.sharding
def _(*inputs: TensorType, **_: Any) -> list[Signature]:
    return broadcast_splits(*inputs, results=2)


@momentum_update.cases
def _(n: Extent) -> Cases:
    yield Case("matrix", *[uniform(n(5), n(3))] * 3, 0.1, beta=0.9)
