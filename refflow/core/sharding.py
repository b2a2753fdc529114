"""The terms in which an op says how it may be split. Nothing here knows of ranks."""

import re
from collections.abc import Hashable, Iterable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from refflow.core.errors import DistributionError
from refflow.core.value import Shape, Value


class Sbp(str):
    """How a tensor lies along one mesh axis: `S(axis)`, `B` or `P`. Each exists once."""

    axis: int | None = None


B = Sbp("B")
P = Sbp("P")


@cache
def split(axis: int) -> Sbp:
    if axis < 0:
        raise DistributionError(f"a split axis cannot be negative, and {axis} is")
    sbp = Sbp(f"S({axis})")
    sbp.axis = axis
    return sbp


_WORDS = {"b": B, "broadcast": B, "p": P, "partial": P, "partial_sum": P}


@lru_cache(maxsize=1024)
def parse_sbp(text: str) -> Sbp:
    """Reads `S(0)`, `S0`, `split(0)`, `B`, `broadcast`, `P` or `partial_sum`, in any case."""
    word = "".join(text.lower().split())
    if found := re.fullmatch(r"(?:s|split)(?:([0-9]{1,3})|\(([0-9]{1,3})\))", word):
        return split(int(found[1] or found[2]))
    if word not in _WORDS:
        raise DistributionError(f"{text!r} is not an SBP; write S(0), B or P")
    return _WORDS[word]


class Signature(NamedTuple):
    """Along one mesh axis: run on shards that lie as `inputs`, the op gives `outputs`."""

    inputs: tuple[Sbp, ...]
    outputs: tuple[Sbp, ...]
    automatic: bool = True
    """False if it is valid but OneFlow would not choose it."""
    divisible: int = 0
    """It holds only if the number of pieces divides this."""
    sums_first: bool = False
    """The op is not linear enough to run on summands. It runs on their sum, which stays `P`."""

    def __str__(self) -> str:
        return f"{', '.join(self.inputs)} -> {', '.join(self.outputs)}"


WHOLE = "."
Factors = Sequence[Hashable]


def splits(inputs: Sequence[Factors], *outputs: Factors) -> list[Signature]:
    """One signature per factor, as in `splits(["mk", "kn"], "mn")`.

    Each dimension is named by a factor, or is `WHOLE` if it cannot be split. An output that
    lacks the split factor has summed over it, and is partial.
    """

    def lie(dims: Factors, factor: Hashable, otherwise: Sbp) -> Sbp:
        return split(list(dims).index(factor)) if factor in list(dims) else otherwise

    factors = dict.fromkeys(factor for dims in inputs for factor in dims if factor != WHOLE)
    return [
        Signature(
            tuple(lie(dims, factor, B) for dims in inputs),
            tuple(lie(dims, factor, P) for dims in outputs),
        )
        for factor in factors
    ]


def linear(*inputs: Sbp) -> list[Signature]:
    """The op is linear in the inputs marked `P`, taken together."""
    return [Signature(inputs, (P,))]


def never_chosen(signatures: Iterable[Signature]) -> list[Signature]:
    return [signature._replace(automatic=False) for signature in signatures]


class Window(NamedTuple):
    """Where one shard lies in its logical tensor."""

    start: Shape
    shape: Shape
    whole: Shape

    @classmethod
    def of(cls, like: Value) -> "Window":
        """A `Like` operand has no data. In its place, a part of a tensor has its window."""
        return (
            like.data
            if isinstance(like.data, cls)
            else cls((0,) * like.ndim, like.shape, like.shape)
        )

    def is_split(self, axis: int) -> bool:
        return self.shape[axis] != self.whole[axis]


class Shard(NamedTuple):
    """The windows of an op's operands and results, for ops that depend on position."""

    inputs: tuple[Window, ...]
    outputs: tuple[Window, ...]
