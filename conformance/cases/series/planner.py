"""What the series of an op draw from: its cases, and turns through their dtypes and styles.

Budgets are in work: the elements that the primitives of a forward pass read and write.
"""

import itertools
import math
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from conformance.cases.declared import seed_of
from conformance.cases.large import values
from conformance.cases.large.calls import draws
from conformance.cases.large.models import layers_of
from conformance.cases.large.point import Point
from conformance.cases.large.sizes import Base, base_of, bases_of
from conformance.cases.series.drawing import STYLES, Drawer, Style, dtypes_of
from conformance.cases.series.fame import fame_of
from conformance.cases.variants.sizes import is_elementwise
from refflow.core.dtypes import DType, bfloat16, float16, float32, float64
from refflow.core.op import Op

SMALL, MEDIUM, LONG, BULK = 40_000, 160_000, 1_200_000, 5_000_000
_MOST_SIZES = 8

Points = Iterator[Point | None]
"""None stands for a draw that came to nothing."""


def turns(items: Iterable[Any], chance: random.Random) -> Iterator[Any]:
    """Each round has an order of its own, so that two series never fall into step."""
    items = list(items)
    while True:
        yield from chance.sample(items, len(items))


class Planner:
    def __init__(self, op: Op[Any], seed: int, series: str) -> None:
        self.op, self.chance = op, random.Random(seed_of(seed, op.name, series))
        self.draw = Drawer(self.chance)
        self.is_simple = is_elementwise(op)
        self.fame = fame_of(op)
        everything = bases_of(op)
        fixed = [base for base in everything if _has_given_data(base)]
        self.bases = [base for base in everything if base not in fixed] or fixed
        self.special = [base for base in fixed if base not in self.bases]
        self.layers = [x for layer in layers_of(op) if (x := base_of(op, layer.name)).sizes]
        taken = {dtype for base in self.bases for dtype in dtypes_of(base)}
        self.floats = [x for x in (float32, float16, bfloat16, float64) if x in taken]
        self.rare = sorted(taken - {float32, float16, bfloat16} or taken, key=str)
        self.rare_turns = turns([*self.rare, *(x for x in self.rare if x.bytes >= 4)], self.chance)
        self.base_turns = turns(self.bases, self.chance)
        self.style_turns = turns((*STYLES, "aligned", "mixed"), self.chance)
        self.dtype_turns = turns((*[float32] * 4, float16, float16, bfloat16, None), self.chance)

    def point(
        self,
        work: float,
        dtype: DType | None,
        share: float = 0.3,
        style: Style | None = None,
        among: Sequence[Base] = (),
        **options: Any,
    ) -> Point | None:
        """Takes the declared cases in turn. A dtype that none takes gives way to another."""
        bases = among or self.bases
        if not any(dtype in dtypes_of(base) for base in bases):
            dtype = next(self.rare_turns)
        fit = [base for base in bases if dtype in dtypes_of(base)]
        coming = itertools.islice(self.base_turns, len(self.bases))
        base = next((x for x in coming if x in fit), None) or self.chance.choice(fit or bases)
        own = dtype if dtype and fit else base.dtype
        style = style or next(self.style_turns)
        options.setdefault("front", self.chance.choice((-1, 0, 0, 0, 1, 2)))
        return self.draw.drawn(base, own, work, style, share, **options)

    def sizes(self) -> list[tuple[str, list[Base]]]:
        """The names of the sizes, those that most cases have first, each with those cases."""
        found: dict[str, list[Base]] = defaultdict(list)
        for base in self.bases:
            for name, size in base.sizes.items():
                found[name] += [base] * (not size.is_window)
        ranked = sorted(found.items(), key=lambda pair: -len(pair[1]))
        return [(name, bases) for name, bases in ranked[:_MOST_SIZES] if bases]

    def regimes(self) -> dict[str, list[Base]]:
        """Each with the cases that have an input which can be in it."""
        regimes: dict[str, list[Base]] = defaultdict(list)
        for base in self.bases if self.floats else ():
            for at in values.data_operands(base.case):
                for regime in values.regimes_for(self.op, at):
                    regimes[regime].append(base)
        return regimes


def _has_given_data(base: Base) -> bool:
    """Whether values that the op computes on are written out, and can only be repeated."""
    follow = {slot[0] for size in base.sizes.values() if size.is_free for slot in size.slots}
    written = (at for at, x in draws(base.case).items() if x.law == "given" and x.dtype is None)
    return any(at not in follow and math.prod(draws(base.case)[at].shape) > 1 for at in written)
