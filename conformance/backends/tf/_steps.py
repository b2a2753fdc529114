"""The steps of an eager program, for a framework whose tensors have no views and never change."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import tensorflow as tf

from conformance.backends.tf._table import OPS, Tensor

_VIEWS = ("slice", "transpose", "reshape")
STEPS = {"track", "copy_in_place", "add_in_place", "multiply_in_place"}


@dataclass(eq=False)
class Mutable:
    """A tensor of its own, or some flat places of its base."""

    own: Tensor = None
    base: "Mutable | None" = None
    places: Tensor = None

    def read(self) -> Tensor:
        if self.base is None:
            return self.own
        return tf.gather(tf.reshape(self.base.own, [-1]), self.places)

    def write(self, value: Tensor) -> None:
        if self.base is None:
            self.own = value
            return
        flat = tf.reshape(self.base.own, [-1])
        flat = tf.tensor_scatter_nd_update(flat, self.places[..., None], value)
        self.base.own = tf.reshape(flat, self.base.own.shape)


def mutable(number: Any, dtype: str) -> Mutable:
    return Mutable(OPS.scalar(number, dtype))


def _view(op: Callable[..., Tensor], x: Mutable, **attrs: Any) -> Mutable:
    places = OPS["flat_positions"](x.own) if x.base is None else x.places
    return Mutable(base=x.base or x, places=op(places, **attrs))


def _pure(op: Callable[..., Tensor], *operands: Mutable, **attrs: Any) -> Any:
    result = op(*(x.read() for x in operands), **attrs)
    return list(map(Mutable, result)) if isinstance(result, tuple | list) else Mutable(result)


def table(ops: Mapping[str, Callable[..., Any]], tape: Any) -> dict[str, Callable[..., Any]]:
    """The ops on `Mutable`s, and the steps. The tape must be persistent."""
    totals: dict[Mutable, Tensor] = {}

    def retain_grad(x: Mutable) -> Mutable:
        tape.watch(x.own)
        totals.setdefault(x, tf.zeros_like(x.own))
        return x

    def gradient_of(y: Mutable, dy: Mutable, x: Mutable) -> Mutable:
        return Mutable(tape.gradient(y.own, x.own, dy.own, unconnected_gradients="zero"))

    def backward(y: Mutable, dy: Mutable) -> None:
        for x in totals:
            totals[x] += gradient_of(y, dy, x).own

    return {name: partial(_view if name in _VIEWS else _pure, op) for name, op in ops.items()} | {
        "copy_in_place": lambda x, value: x.write(value.read()),
        "add_in_place": lambda x, value: x.write(x.read() + value.read()),
        "multiply_in_place": lambda x, value: x.write(x.read() * value.read()),
        "track": lambda x: retain_grad(Mutable(tf.identity(x.own))),
        "retain_grad": retain_grad,
        "backward": backward,
        "accumulated": lambda x: Mutable(totals[x]),
        "gradient_of": gradient_of,
    }
