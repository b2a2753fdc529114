"""Draws every dimension of a point at once, since most faults need three or four conditions.

Each stays plain about half of the time, because a kernel's fast path is one of those conditions.
"""

import random
from collections.abc import Callable, Sequence

from conformance.cases.large import memory, values
from conformance.cases.large.forms import broadcasts
from conformance.cases.large.placements import MESHES, MOST_RANKS, placement_named
from conformance.cases.large.point import Point
from conformance.cases.large.settings import settings_of
from conformance.cases.large.sizes import Base
from conformance.cases.series.covering import covering
from conformance.cases.series.drawing import ARITIES, Drawer, Style, dtypes_of
from conformance.cases.series.fame import RARE
from conformance.cases.series.planner import SMALL, Planner
from refflow.core.dtypes import DType

_DRAWS = (9, 80, 360)
"""Points for each size and setting of an op: a rare one, a common one, and a busy one."""
_USUAL_STEPS = 50
"""An op of more primitives gets fewer points, since even drawing one takes long."""
_MOST_COST = 100
"""Changes that are each small may multiply, and the memory of a run is that of its largest case."""
_KEPT = 0.33
"""The share of their cost that the tier has room for."""
_STYLES: dict[Style, int] = {"aligned": 5, "eights": 3, "mixed": 10, "past": 3, "short": 2}
_POWERS = {7: 2, 8: 3, 9: 4, 10: 3, 11: 4, 12: 4, 13: 6, 14: 3, 15: 1, 17: 3, 19: 1}
"""The size in focus lies near a power of two, and these are the odds of each."""
_VIEWS = (*memory.VIEWS, "rows-apart", "rows-apart")
"""A kernel is likeliest to take rows that lie apart as they are, without a copy."""
_LEAST_ELEMENTS = 4
"""For each place along the size in focus, if the op is light enough."""
_MOST_WORK = 12
"""A long size may take so many times the budget, and more if that is a small one."""
_TELLING = {
    "assorted": 14,
    "not-finite": 10,
    "nan": 4,
    "masked": 4,
    "coarse": 6,
    "counts": 3,
    "offset": 4,
}
"""The odds of the regimes that show the most. Each of the others has 1."""


def crossings(plan: Planner, known: Sequence[Point]) -> list[Point]:
    """Of many points that are drawn, those that add the most to the `known` ones."""
    settings = max(len(settings_of(base).names) for base in plan.bases)
    is_unary = plan.is_simple and not broadcasts(plan.op)
    factors = 1 + len(plan.sizes()) + settings + 4 * broadcasts(plan.op)
    length = max(min(base.measure.steps for base in plan.bases) / _USUAL_STEPS, 1)
    count = round(_DRAWS[plan.fame] * factors / (3 if is_unary else length))
    drawn = [x for _ in range(count) if (x := _any_crossed(plan)) and x.cost <= _MOST_COST]
    budget = _KEPT * sum(point.cost for point in drawn)
    return covering(drawn, known, budget, plan.chance) if drawn else []


def _any_crossed(plan: Planner) -> Point | None:
    is_layer = plan.layers and plan.chance.random() < 0.35
    base = plan.chance.choice(plan.layers) if is_layer else next(plan.base_turns)
    dtype = next(plan.dtype_turns) or next(plan.rare_turns)
    is_slight = plan.is_simple or plan.fame == RARE
    work = SMALL * plan.chance.choice((0.1, 0.25, 0.5, 1, 2, 2, 4, 8, 24)) / (1 + 5 * is_slight)
    own = dtype if dtype in dtypes_of(base) else base.dtype
    return crossed(plan.chance, base, own, work, MOST_RANKS)


def crossed(
    chance: random.Random, base: Base, dtype: DType, work: float, ranks: int
) -> Point | None:
    """A point of about that much work, on at most so many ranks."""
    draw = Drawer(chance)
    if not (point := _sized(draw, base, dtype, work)):
        return None
    point = draw.suited(point, 0.1)
    steps: list[tuple[float, Callable[[Point], Point | None]]] = [
        (0.55, lambda x: _in_any_regime(draw, x)),
        (0.5, lambda x: draw.with_indexing(x, chance.choice(values.INDEXINGS))),
        (0.3 * base.op.is_variadic, lambda x: _with_more_operands(chance, x, work)),
        (0.3, lambda x: draw.with_view(x, chance.choice(_VIEWS))),
        (0.2, lambda x: _among_other_calls(draw, x)),
        (0.4 if work < SMALL else 0.05, lambda x: _on_ranks(draw, x, ranks)),
        (0.45, _as_in_inference),
    ]
    for odds, step in steps:
        other = step(point) if chance.random() < odds else None
        point = other if other and other.measure else point
    return point


def _sized(draw: Drawer, base: Base, dtype: DType, work: float) -> Point | None:
    """Most often one size is long, and sometimes another is 1."""
    chance = draw.chance
    (style,) = chance.choices(list(_STYLES), list(_STYLES.values()))
    sizes = [size for size in base.sizes.values() if not size.is_window]
    fixed: dict[str, int] = {}
    if sizes and base.op.least_size == 1 and chance.random() < 0.15:
        fixed[chance.choice(sizes).name] = 1
    weight = base.measure.work / base.largest({})
    if sizes and chance.random() < 0.7:
        # An axis that the op needs whole is one that its kernel loops over.
        (focus,) = chance.choices(sizes, [1 + 2 * base.is_whole(size) for size in sizes])
        (power,) = chance.choices(list(_POWERS), list(_POWERS.values()))
        least = {name: 1 for name, size in base.sizes.items() if not base.is_whole(size)}
        most = _MOST_WORK * max(work, min(8 * work, SMALL))
        while power > 6 and weight * base.largest(least | {focus.name: 2**power}) > most:
            power -= 1
        fixed[focus.name] = draw.styled(2**power, style)
        work = max(work, min(weight * 2**power * _LEAST_ELEMENTS, most))
        others = [size for size in sizes if size is not focus]
        if others and work > SMALL and chance.random() < 0.4:  # a grid of tiles, as in a model
            wide = chance.choice((64, 64, 128, 256))
            fixed[chance.choice(others).name] = draw.styled(wide, style)
            work = most
    share, front = (
        chance.choice((0.1, 0.25, 0.4, 0.55, 0.7)),
        chance.choice((-2, -1, -1, 0, 0, 0, 0, 0, 1, 2, 3)),
    )
    return draw.drawn(base, dtype, work, style, share, fixed, front)


def _in_any_regime(draw: Drawer, point: Point) -> Point | None:
    if point.dtype.kind == "int":
        return draw.with_wide_integers(point)
    fit = (values.regimes_for(point.base.op, at) for at in values.data_operands(point.case))
    if not (regimes := max(fit, key=len, default=None)):
        return None
    (regime,) = draw.chance.choices(regimes, [_TELLING.get(x, 1) for x in regimes])
    return draw.in_regime(point, regime, draw.chance.random() < 0.75)


def _with_more_operands(chance: random.Random, point: Point, work: float) -> Point | None:
    assert point.measure
    each = point.measure.work / max(len(point.case.operands), 1)
    counts = [count for count in ARITIES if count * each <= _MOST_WORK * work]
    return point.but(arity=chance.choice(counts)) if counts else None


def _as_in_inference(point: Point) -> Point | None:
    """A library has other kernels where no gradient is wanted, and the answer costs far less."""
    has_cotangent = "cotangent" in point.changes.get("use", "")
    return None if has_cotangent else point.without("cotangent").but(gradients=())


def _among_other_calls(draw: Drawer, point: Point) -> Point | None:
    if point.base.op.law:
        return None
    if draw.chance.random() < 0.65:
        uses = [x for x in memory.USES if x != "rewritten" or "view" not in point.changes]
        return draw.with_use(point, draw.chance.choice(uses))
    own = [name for name in point.changes if name in (*point.sizes, *point.case.attrs)]
    return draw.after_another(point, draw.chance.choice(["data", *own]))


def _on_ranks(draw: Drawer, point: Point, ranks: int) -> Point | None:
    meshes = [x for x in MESHES if placement_named(x).ranks[-1] < ranks]
    is_plain = point.changes.keys().isdisjoint(("view", "use", "after"))
    if not (meshes and is_plain) or values.is_pattern(point.changes.get("data", [""])[0]):
        return None
    return draw.on_mesh(point, draw.chance.choice(meshes), draw.chance.randrange(60))
