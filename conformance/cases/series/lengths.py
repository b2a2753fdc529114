"""The series that vary sizes: one at a time, all together, and those of real models."""

import itertools

from conformance.cases.large import values
from conformance.cases.large.calls import draws
from conformance.cases.large.forms import broadcasts
from conformance.cases.large.models import layers_of
from conformance.cases.large.point import PERIOD, Point
from conformance.cases.large.sizes import Base, Size, base_of
from conformance.cases.series.drawing import ARITIES, STYLES, dtypes_of
from conformance.cases.series.fame import BUSY, COMMON, RARE
from conformance.cases.series.planner import BULK, LONG, MEDIUM, SMALL, Planner, Points, turns
from refflow.core.dtypes import DType, bfloat16, float16, float32, int32, int64
from refflow.core.op import Kind, Primitive
from refflow.core.traits import Role

_LENGTHS: tuple[tuple[int, int, int, DType | None], ...] = (
    # The least, the most and the step of a long size, and its dtype, if not one of the rarer.
    (2**16 + 1, 2**16 + 4000, 2, float32),
    (2**16 + 1024, 2**16 + 4096, 1024, float16),
    (2**15 + 1, 2**15 + 4000, 2, bfloat16),
    (2**13 + 1, 2**14 + 4000, 1, None),
    (2**12 + 128, 2**13 + 4096, 128, float32),
    (2**11 + 1, 2**12 + 1000, 1, float16),
    (2**10 + 1, 2**11, 1, float32),
    (2**8 + 1, 2**10, 1, float32),
)
_LOOP_LENGTHS = {float32: (16_400, 70_000), bfloat16: (8200, 20_000), float16: (2**16 + 1, 75_000)}
"""Past what a block keeps at hand, and past what each half precision can count."""
_DRAWS = 2_200_000
_MOST_LOOPS = 36
_CHEAP, _DEAR = 6, 600
"""Costs, as multiples of a stored case's time. Past the second, a gradient takes gigabytes."""
_PAIRS = (0, 8, 72)
_SHARDED_LENGTHS = (4127, 4127, 66_001)


def long_axes(plan: Planner) -> Points:
    """Each size in turn, past each limit, while the others are as large as they can be."""
    is_brief = plan.is_simple or plan.fame == RARE
    for name, bases in plan.sizes()[: 1 + broadcasts(plan.op) if plan.is_simple else None]:
        for least, most, step, dtype in _LENGTHS[: 3 if is_brief else None]:
            length = plan.chance.randrange(least, most + 1, step)
            work = min(LONG, MEDIUM * (length / 256) ** 0.5) * 2 ** (plan.fame - BUSY)
            point = _as_long_as_can_be(plan, name, bases, length, work, dtype, 0.3)
            yield point and plan.draw.suited(point, 0.5)


def _as_long_as_can_be(
    plan: Planner,
    name: str,
    bases: list[Base],
    length: int,
    work: float,
    dtype: DType | None,
    share: float,
) -> Point | None:
    for more, shorter in ((1, 1), (3, 1), (3, 4), (3, 16), (3, 64)):
        fixed = {name: length // shorter}
        if point := plan.point(work * more, dtype, share, among=bases, fixed=fixed, front=0):
            return point
    return None


def _is_loop(base: Base, size: Size) -> bool:
    is_summed = base.roles and size.role not in base.roles.results[0]
    return not size.is_window and bool(base.is_whole(size) or is_summed)


def _loops(plan: Planner) -> list[tuple[Base, str]]:
    return [(x, k) for x in plan.bases for k, size in x.sizes.items() if _is_loop(x, size)]


def long_loops(plan: Planner) -> Points:
    """Along an axis that the op needs whole: each declared case in each dtype, each regime."""
    looped = _loops(plan)
    if plan.fame == RARE or not looped:
        return
    every = [(*pair, dtype) for pair in looped for dtype in plan.floats[:3]]
    for base, name, dtype in plan.chance.sample(every, min(len(every), _MOST_LOOPS)):
        length = plan.chance.randrange(*_LOOP_LENGTHS[dtype if dtype.is_half else float32])
        point = _as_long_as_can_be(plan, name, [base], length, LONG / 3, dtype, 0)
        yield point and plan.draw.suited(point, 0.3)
    pairs = turns(looped, plan.chance)
    for dtype, regime in itertools.product((int32, int64), values.INTEGER_REGIMES):
        base, name = next(pairs)
        fixed = {name: plan.chance.randrange(*_LOOP_LENGTHS[bfloat16])}
        if dtype in dtypes_of(base):
            point = plan.point(2 * MEDIUM, dtype, among=[base], fixed=fixed, front=0)
            yield point and point.but(data=(regime,))
    for regime, usual in itertools.product(plan.regimes(), (float32, None)[: plan.fame]):
        base, name = next(pairs)
        fixed = {name: plan.chance.randrange(*_LOOP_LENGTHS[float32 if usual else bfloat16]) // 2}
        own = usual or next(plan.dtype_turns)
        point = plan.point(2 * MEDIUM, own, among=[base], fixed=fixed, front=0)
        yield point and plan.draw.in_regime(point, regime)


def single_lines(plan: Planner) -> Points:
    """A library reduces, scans or sorts one line by another kernel than many, in each regime."""
    if plan.fame == RARE or not (looped := _loops(plan)):
        return
    pairs = turns(looped, plan.chance)
    for regime in plan.regimes():
        base, name = next(pairs)
        point = _single_line(plan, base, name, next(plan.dtype_turns))
        yield point and plan.draw.in_regime(point, regime)


def _single_line(plan: Planner, base: Base, name: str, dtype: DType | None) -> Point | None:
    fixed = {k: 1 for k, x in base.sizes.items() if not (x.is_window or _is_loop(base, x))}
    fixed[name] = plan.chance.randrange(32, 2 ** plan.chance.choice((7, 10, 13)))
    return plan.point(SMALL, dtype, 0, among=[base], fixed=fixed, front=0)


def ends(plan: Planner) -> Points:
    """An op that compares must find its answer where no element beats the value it starts from."""
    looped = [pair for pair in _loops(plan) if pair[0].measure.compares]
    for base, name in plan.chance.sample(looped, min(len(looped), 2 + 2 * plan.fame)):
        for dtype in (x for x in (float32, float16, int32) if x in dtypes_of(base)):
            for end in values.ends_for(plan.op, dtype):
                many = plan.point(SMALL / 8, dtype, 0, among=[base], front=0)
                both = _single_line(plan, base, name, dtype), many
                yield from (x and x.but(data=(end, plan.op.input_name(0))) for x in both)


def high_ranks(plan: Planner) -> Points:
    """Past four axes a library has a general kernel, whose indices a long size must fit too."""
    if plan.is_simple and not broadcasts(plan.op):
        return
    for name, bases in plan.sizes()[: 2 + 2 * plan.fame]:
        fixed = {name: plan.chance.randrange(*_LOOP_LENGTHS[float16])}
        dtype, works = next(plan.dtype_turns), [MEDIUM] * len(bases) + [LONG / 2] * len(bases)
        tries = (plan.point(work, dtype, among=bases, fixed=fixed, front=0) for work in works)
        if point := next(filter(None, tries), None):
            room = len(plan.draw.front(point.base, 6)) - plan.chance.randrange(2)
            front = [1 + (point.cost < _CHEAP), *[1] * (room - 1)]
            high = point.but(front=tuple(plan.chance.sample(front, len(front))))
            is_fit = room > 0 and high.measure and high.cost <= 4 * _CHEAP
            yield plan.draw.suited(high, 0.5) if is_fit else None


def long_pairs(plan: Planner) -> Points:
    """One size in the thousands and another of several tiles, as a grid of blocks has."""
    every = [
        (base, pair, dtype)
        for base in plan.bases
        for pair in itertools.permutations([k for k, x in base.sizes.items() if not x.is_window], 2)
        for dtype in plan.floats[:3]
    ]
    for base, (long, wide), dtype in plan.chance.sample(every, min(len(every), _PAIRS[plan.fame])):
        size, other = plan.chance.choice(((1100, 130), (4100, 33), (8200, 33), (260, 260)))
        fixed = {long: size + plan.chance.randrange(64), wide: other + plan.chance.randrange(32)}
        yield plan.point(LONG / 2, dtype, 0.15, among=[base], fixed=fixed, front=0)


def bulk(plan: Planner) -> Points:
    """Millions of elements in all: once really computed, and then as a repeated period."""
    count = 0 if plan.is_simple and not plan.op.law else plan.fame + 1
    for dtype in (float32, float16, float32)[:count]:
        point = plan.point(BULK * (plan.fame + 1) / 2, dtype, front=0)
        yield point and plan.draw.suited(point, 0.5)
    # A period shows only in millions of draws, and a mask that is shared along an axis has fewer.
    for base in plan.bases[: 1 + (plan.op.law == "mask")] if plan.op.law else ():
        work = _DRAWS * base.measure.work / base.largest({})
        point = plan.point(work, float32, 0, among=[base], front=0)
        is_dear = point and point.cost > _DEAR and point.case.has_gradient
        yield point.but(gradients=()) if point and is_dear else point
    yield _repeated(plan, float32, 2**20 if plan.fame == RARE else 2**22)
    if plan.fame != RARE:
        yield _repeated(plan, float16, 2**20)


def _can_repeat(base: Base, size: Size) -> bool:
    is_kept = base.roles and all(size.role in axes for axes in base.roles.results)
    is_local = base.op.shard_formula is None and not base.op.is_rank_dependent
    is_drawn = all(x.law != "given" for x in draws(base.case).values())
    return bool(is_kept and is_local and is_drawn and not base.is_whole(size))


def _repeated(plan: Planner, dtype: DType, count: int) -> Point | None:
    """More than `count` elements, or as many as a backend can soon compute."""
    able = [(x, size) for x in plan.bases for size in x.sizes.values() if _can_repeat(x, size)]
    if not able or plan.op.law:
        return None
    base, size = plan.chance.choice(able)
    fixed = {size.name: 2 * PERIOD}
    point = plan.point(SMALL, dtype, among=[base], fixed=fixed, front=0)
    if not (point and point.measure):
        return None
    elements = base.largest({k: x for k, x in point.changes.items() if k in base.sizes})
    periods = min(count / elements * 1.02, 6 * BULK / point.measure.work)
    point = point.but(periods=(size.name, int(periods * 2 * PERIOD) | 1))
    measure = point.at_full_length().measure
    return point if measure and measure.work <= 8 * BULK else None


def tiles(plan: Planner) -> Points:
    """All sizes together, in each style and dtype, and at the highest rank."""
    styles = STYLES[:3:2] if plan.is_simple or plan.fame == RARE else STYLES[:4] * plan.fame
    for dtype, style in itertools.product(plan.floats[:3], styles):
        yield plan.point(MEDIUM * 2 ** (plan.fame - COMMON), dtype, 0.15, style, front=0)
    for dtype in plan.rare:
        for style in STYLES[:3:2][plan.is_simple or plan.fame == RARE :]:
            point = plan.point(SMALL, dtype, 0.15, style)
            yield point
            for regime in values.INTEGER_REGIMES if point and dtype.kind == "int" else ():
                yield point and point.but(data=(regime,))
    for count in (3, 5)[plan.is_simple and not broadcasts(plan.op) :]:
        yield plan.point(MEDIUM, next(plan.dtype_turns), 0.6, front=count)
    for name, bases in () if plan.is_simple else plan.sizes():
        fixed = {name: plan.op.least_size}
        yield plan.point(SMALL, next(plan.dtype_turns), among=bases, fixed=fixed, front=0)


def empties(plan: Planner) -> Points:
    """With nothing to add up or to scatter, a kernel must still write its result.

    Frameworks disagree on other empty axes, such as the channels of a convolution.
    """

    def may_be_empty(base: Base, name: str) -> bool:
        operands = (at for at, _ in base.sizes[name].slots if isinstance(at, int))
        counts_indices = any(plan.op.role(at) is Role.INDEX for at in operands)
        return counts_indices or (isinstance(plan.op, Primitive) and plan.op.kind is Kind.SUM)

    for name, bases in plan.sizes():
        if fit := [base for base in bases if may_be_empty(base, name)]:
            point = plan.point(SMALL / 8, float32, 0, among=fit, fixed={name: 1}, front=0)
            empty = point and point.but(**{name: 0})
            yield empty if empty and empty.measure and empty.measure.results[0].size > 1 else None


def long_shards(plan: Planner) -> Points:
    """A library splits large operands by other code than small ones. No length divides evenly."""
    is_special = plan.op.shard_formula is not None or plan.op.is_rank_dependent
    for turn, (name, bases) in enumerate(() if plan.is_simple else plan.sizes()[:3]):
        for offer in range(3) if plan.fame != RARE or is_special else [turn]:
            length = _SHARDED_LENGTHS[(turn + offer) % len(_SHARDED_LENGTHS)]
            point = _as_long_as_can_be(plan, name, bases, length, MEDIUM, next(plan.dtype_turns), 0)
            yield point and plan.draw.on_mesh(point, plan.chance.choice("2234"), offer)


def arities(plan: Planner) -> Points:
    for count in ARITIES if plan.op.is_variadic else ():
        point = plan.point(4 * MEDIUM / count, next(plan.dtype_turns), 0.5)
        yield point and point.but(arity=count)


def models(plan: Planner) -> Points:
    """Each layer as it is, and in half precision with its channels last, if it can."""
    for base in (base_of(plan.op, layer.name) for layer in layers_of(plan.op)):
        yield Point(base, base.dtype, {})
        half = plan.chance.choice((float16, bfloat16))
        has_layouts = "channels_last" in base.case.attrs
        if half in dtypes_of(base):
            yield Point(base, half, {"channels_last": True} if has_layouts else {})


SERIES = (
    *(long_axes, long_loops, single_lines, ends, high_ranks, long_pairs),
    *(bulk, tiles, empties, long_shards, arities, models),
)
