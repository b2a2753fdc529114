"""The series that vary all else: settings, values, memory and placement, each on its own."""

import itertools

from conformance.cases.large import memory, values
from conformance.cases.large.calls import draws
from conformance.cases.large.forms import broadcasts
from conformance.cases.large.placements import MESHES
from conformance.cases.large.settings import settings_of
from conformance.cases.series.drawing import dtypes_of
from conformance.cases.series.fame import RARE
from conformance.cases.series.planner import LONG, MEDIUM, SMALL, Planner, Points, turns
from refflow.core.dtypes import bfloat16, float16, float32, float64, int64

_SINGLE_SETTINGS = (0, 24, 48)
"""Cases for each setting of an op: a rare one, a common one, and a busy one."""
_STRETCHES = (4, 24, 96)


def single_settings(plan: Planner) -> Points:
    """One setting at a time through its range, while the rest keep the call on a fast path."""
    bases = [*plan.bases, *plan.layers]
    names = dict.fromkeys(k for base in bases for k in settings_of(base).names)
    windows = any(size.is_window for base in bases for size in base.sizes.values())
    for name in [*names, *[""] * windows] if not plan.is_simple else ():
        fit = [base for base in bases if not name or name in settings_of(base).names]
        is_choice = isinstance(settings_of(fit[0]).declared.get(name), bool | str | float)
        for turn in range(_SINGLE_SETTINGS[plan.fame] // (1 + 3 * is_choice)):
            base, dtype = plan.chance.choice(fit), next(plan.dtype_turns)
            own = dtype if dtype in dtypes_of(base) else base.dtype
            point = plan.draw.sized(base, own, 2 * MEDIUM, next(plan.style_turns))
            if point and name:
                yield plan.draw.with_setting(point, name, large=turn % 2 * 0.8)
            elif point:
                yield plan.draw.with_window(point, large=turn % 2)


def extremes(plan: Planner) -> Points:
    base = plan.bases[0]
    for (name, number), dtype in itertools.product(settings_of(base).extremes(), (float32, int64)):
        point = plan.point(SMALL, dtype, 0, among=[base], front=0)
        other = point and point.but(**{name: number})
        yield other if other and other.measure and other.measure.work <= LONG else None


def stretches(plan: Planner) -> Points:
    """Broadcasting among several axes of more than one place."""
    for turn in range(_STRETCHES[plan.fame] * broadcasts(plan.op)):
        point = plan.point(
            MEDIUM / (1 + 7 * plan.is_simple), next(plan.dtype_turns), 0, front=1 + turn % 3
        )
        yield point and plan.draw.with_stretch(point)


def regimes(plan: Planner) -> Points:
    halves = turns((float16, bfloat16), plan.chance)
    for regime, bases in plan.regimes().items():
        one = next(halves) if plan.chance.random() < 0.3 else float32
        for dtype in (one,) if plan.fame == RARE and not plan.is_simple else plan.floats[:3]:
            work = SMALL / 8 if plan.fame == RARE and plan.is_simple else SMALL
            point = plan.point(work, dtype, 0.2, among=bases)
            yield point and plan.draw.in_regime(point, regime)
    point = plan.point(SMALL, float64, 0.2) if float64 in plan.floats else None
    yield point and plan.draw.in_regime(point, "spread" if plan.is_simple else "offset")


def lopsided(plan: Planner) -> Points:
    pairs = [base for base in plan.bases if plan.is_simple and len(draws(base.case)) == 2]
    for dtype in (x for x in plan.rare if x.kind == "int"):
        if bases := [base for base in pairs if dtype in dtypes_of(base)]:
            point = plan.point(SMALL / 8, dtype, 0, among=bases, front=0)
            yield point and point.but(data=(values.LOPSIDED,))


def specials(plan: Planner) -> Points:
    """Infinities, NaN and kinks, repeated until they reach the vectorised paths."""
    for base, dtype in itertools.product(plan.special, (float32, None)):
        own = dtype or plan.chance.choice((float16, bfloat16))
        if dtype or own in dtypes_of(base):
            yield plan.point(SMALL, own, 0, "past", among=[base], front=0)


def indices(plan: Planner) -> Points:
    bases = [base for base in plan.bases if values.index_operands(base.case)]
    for indexing in values.INDEXINGS if bases else ():
        point = plan.point(MEDIUM, next(plan.dtype_turns), among=bases)
        yield point and plan.draw.with_indexing(plan.draw.suited(point, 0.5), indexing)


def _works(plan: Planner) -> list[float]:
    """A library's vectorised paths, which assume the most about memory, begin at some size."""
    return [SMALL / 4, 2 * MEDIUM, SMALL, 4 * MEDIUM][: (1, 2, 4)[plan.fame]]


def arrangements(plan: Planner) -> Points:
    for view, work in itertools.product(memory.VIEWS, _works(plan)):
        point = plan.point(work, next(plan.dtype_turns), front=int(view == "channels-last"))
        yield point and plan.draw.with_view(point, view)
    for use, work in itertools.product(() if plan.op.law else memory.USES, _works(plan)):
        point = plan.point(work, float32)
        yield point and plan.draw.with_use(point, use)


def ones(plan: Planner) -> Points:
    """Each size in turn is 1. A test for dense memory then passes over that axis's stride."""
    for name, bases in plan.sizes():
        for base in plan.chance.sample(bases, min(len(bases), 1 + 2 * plan.fame)):
            point = plan.point(SMALL / 8, float32, 0, among=[base], fixed={name: 1}, front=0)
            yield point and plan.draw.with_view(point, "ones-apart")


def squares(plan: Planner) -> Points:
    """One tensor twice, and a call after one that broadcasts as much along another axis."""
    for dtype in plan.floats[: plan.fame + 1] if not plan.op.law else ():
        for base in plan.bases[: plan.fame + 1]:
            if point := dtype in dtypes_of(base) and plan.draw.square(base, dtype, SMALL):
                yield plan.draw.with_alias(point)
    for _ in range(4 * plan.fame * broadcasts(plan.op)):
        base = plan.bases[0]
        point = plan.draw.square(base, base.dtype, SMALL)
        point = point and plan.draw.with_stretch(point)
        yield point and plan.draw.after_another(point, "stretch")


def second_calls(plan: Planner) -> Points:
    """The call before differs in its data alone, in one size, or in one setting."""
    names = dict.fromkeys(k for base in plan.bases for k in settings_of(base).names)
    for name in ("data", "", *names) if not plan.op.law else ():
        bases = [base for base in plan.bases if name in settings_of(base).names]
        point = plan.point(SMALL / 2, float32, 0, among=bases, front=0)
        if point and bases:
            point = plan.draw.with_setting(point, name)
        if point:
            yield plan.draw.after_another(point, name or plan.chance.choice([*point.sizes]))
    # Only a large call has a workspace, which may keep what the call before has left in it.
    for base in plan.bases[: 3 * plan.fame] if not (plan.op.law or plan.is_simple) else ():
        point = plan.point(LONG / 2, float32, 0, among=[base], front=0)
        yield point and plan.draw.after_another(point.but(gradients=()), "data")


def placements(plan: Planner) -> Points:
    meshes = turns(MESHES, plan.chance)
    count = (1 + broadcasts(plan.op) if plan.is_simple else 4) * (plan.fame + 1)
    for turn in range(count):
        point = plan.point(SMALL / 2, next(plan.dtype_turns), front=0)
        yield point and plan.draw.on_mesh(plan.draw.suited(point, 0.3), next(meshes), turn)


SERIES = (
    *(single_settings, extremes, stretches),
    *(regimes, lopsided, specials, indices),
    *(arrangements, ones, squares, second_calls, placements),
)
