"""Pickles what the client sends to the other ranks. They are processes of one and the same run."""

import io
import itertools
import pickle
import sys
import weakref
from collections.abc import Iterable
from typing import Any

import cloudpickle
import numpy as np

from refflow.core.context import context
from refflow.core.errors import RefflowError
from refflow.core.op import Op
from refflow.core.registry import OPS
from refflow.core.sharding import Sbp, parse_sbp

_held: dict[int, Any] = {}
"""This rank's copies of the resident objects, by their numbers."""


class Shipping:
    def __init__(self, resident: tuple[type, ...], constants: Iterable[object]) -> None:
        """Every rank makes one before the program starts, with the same arguments.

        A `resident` object is sent once, and each rank then keeps its own copy up to date. So is
        an op that the program declares. Each rank already has the `constants`, and refflow's ops.
        """
        self._resident = (*resident, Op)
        self._numbers: dict[int, int] = {}
        self._fresh, self._released = itertools.count(), list[int]()
        for known in (context, *constants, *(OPS[name] for name in sorted(OPS))):
            _held[number := next(self._fresh)] = known
            self._numbers[id(known)] = number

    def packed(self, message: object) -> bytes:
        file, released = io.BytesIO(), self._released.copy()
        pickler, first_sent = _Pickler(file), list[tuple[object, int]]()

        def reduced(thing: object) -> Any:
            if id(thing) in self._numbers:
                return _find, (self._numbers[id(thing)],)
            if not isinstance(thing, self._resident):
                return None
            if isinstance(thing, Op):
                _send_whole(thing.formula.__module__)
            first_sent.append((thing, number := next(self._fresh)))
            name = thing.name if isinstance(thing, Op) else None
            return _keep, (type(thing), number, name), vars(thing)

        pickler.reduced = reduced
        try:
            pickler.dump((message, released))
        except (pickle.PicklingError, TypeError) as error:
            raise RefflowError(f"a job holds what cannot go to the other ranks: {error}") from error
        del self._released[: len(released)]
        for thing, number in first_sent:
            self._numbers[id(thing)] = number
            weakref.finalize(thing, self._release, id(thing))
        return file.getvalue()

    def _release(self, identity: int) -> None:
        self._released.append(self._numbers.pop(identity))

    def unpacked(self, data: bytes) -> Any:
        message, released = pickle.loads(data)
        for number in released:
            del _held[number]
        return message


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    reduced: Any

    def reducer_override(self, thing: object) -> Any:
        if isinstance(thing, Sbp):
            return parse_sbp, (str(thing),)
        if isinstance(thing, itertools.count):
            return itertools.count, (int(repr(thing).removeprefix("count(")[:-1]),)
        if isinstance(thing, np.ndarray) and thing.dtype == np.object_:
            return np.empty, (thing.shape, np.object_)  # records and images stay with the client
        return self.reduced(thing) or super().reducer_override(thing)


def _send_whole(module: str) -> None:
    """If a rank imported the module that declares an op, it would declare the op a second time."""
    if module in sys.modules and not module.startswith("refflow."):
        cloudpickle.register_pickle_by_value(sys.modules[module])


def _find(number: int) -> Any:
    return _held[number]


def _keep(kind: type[Any], number: int, op_name: str | None) -> Any:
    thing = _held[number] = object.__new__(kind)
    if op_name:
        OPS[op_name] = thing
    return thing
