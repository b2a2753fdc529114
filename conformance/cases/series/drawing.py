"""Draws a point's changes at random, one dimension at a time and within a budget."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, get_args

from conformance.cases.declared import TESTED_DTYPES
from conformance.cases.large import forms, memory, settings, values
from conformance.cases.large.calls import draws
from conformance.cases.large.placements import placement_named
from conformance.cases.large.point import MAX_ELEMENTS, Point
from conformance.cases.large.sizes import Base
from conformance.cases.variants.operands import can_alias
from conformance.cases.variants.sharding import layout_name, offers
from refflow.core.dtypes import DType, float16
from refflow.core.errors import OpError
from refflow.core.op import Kind
from refflow.core.sharding import B

Style = Literal["aligned", "short", "past", "eights", "mixed"]
"""All sizes are whole tiles, one short, one past, whole vectors but no whole tiles, or mixed."""
STYLES: tuple[Style, ...] = get_args(Style)

ARITIES = (9, 33, 65, 130, 300, 600)
LOSS_SCALE = 1024
_WINDOWS = (1, 1, 2, 3, 3, 3, 4, 5, 5, 7, 7)
_LONG_WINDOWS = (11, 16, 31, 33, 40, 64, 65, 129, 257)
_LITTLE_WORK = 2_000_000
_ATTEMPTS = 3
_SELDOM = 0.2
"""The chance that a setting is as large as an axis."""
_USUAL_WEIGHT = 6
"""The work for each element of the largest tensor."""


def dtypes_of(base: Base) -> list[DType]:
    return [x for x in TESTED_DTYPES if x in base.op.dtypes and x in base.case.dtypes]


class Drawer:
    """Each method that takes a point gives it one more change, or gives None if that cannot be."""

    def __init__(self, chance: random.Random) -> None:
        self.chance = chance

    def sized(
        self, base: Base, dtype: DType, work: float, style: Style, fixed: Mapping[str, int] = {}
    ) -> Point | None:
        """The sizes that are not `fixed` grow until the call takes about that much work."""
        weight = base.measure.work / base.largest({})
        work *= min(max(weight / _USUAL_WEIGHT, 1), 4) ** 0.5  # so that a heavy op fills a tile
        elements = work / weight
        for attempt in range(_ATTEMPTS):
            grown = self._grown(base, elements, fixed, is_frugal=attempt % 2 == 1)
            sizes = {name: self.styled(size, style) for name, size in grown.items()}
            point = Point(base, dtype, {**sizes, **fixed})
            if base.largest(point.changes) <= min(3 * work, MAX_ELEMENTS) and point.measure:
                if point.measure.work <= 3 * work:
                    return point
                elements *= work / point.measure.work
        return None

    def _grown(
        self, base: Base, elements: float, fixed: Mapping[str, int], is_frugal: bool
    ) -> dict[str, int]:
        """Some sizes stay thin, so that the others can all be large enough for a tile."""
        sizes = {
            name: min(size.declared, 8) if base.is_whole(size) and not is_frugal else 1
            for name, size in base.sizes.items()
            if name not in fixed
            and not size.is_window
            # A whole axis of 1 is what makes a convolution depthwise, say.
            and not (size.declared == 1 and base.is_whole(size) and self.chance.random() < 0.7)
        }
        thin = self.chance.sample([*sizes], self.chance.randint(0, len(sizes) * 3 // 5))
        limits = {
            name: self.chance.choice((1, 2, 4)) if name in thin else elements for name in sizes
        }
        favour = {name: 1e9 if name in thin else 4 ** self.chance.random() for name in sizes}
        while favour:
            name = min(favour, key=lambda name: sizes[name] / favour[name])
            doubled = sizes | {name: 1 << sizes[name].bit_length()}
            if doubled[name] <= limits[name] and base.largest({**doubled, **fixed}) <= elements:
                sizes = doubled
            else:
                del favour[name]
        return sizes

    def styled(self, size: int, style: Style) -> int:
        """A size of that style near a power of two."""
        choose = self.chance.choice
        if size < 8:
            return size + (style != "aligned" and size > 1 and choose((0, 1)))
        if size >= 128 and self.chance.random() < 0.3:
            size = size // 8 * choose((5, 6, 6, 7) if size >= 512 else (6,))
        if style == "eights":
            return size + choose((8, 8, 16, 24)) * (size >= 32)
        if style != "mixed":
            return size + {"aligned": 0, "short": -1, "past": 1}[style]
        between = self.chance.randint(size // 2 + 1, size)
        return choose((size, size, size, size + 1, size - 1, between, between // 2 * 2, size + 4))

    def _valid(
        self, point: Point, make: Callable[[], Mapping[str, Any]], attempts: int = _ATTEMPTS
    ) -> Point | None:
        """The first of a few attempts that the op takes, and that adds little work."""
        assert point.measure
        for _ in range(attempts):
            other = point.but(**make())
            found = other.measure
            is_empty = not found or not all(y.size for y in found.results)
            if found and not is_empty and found.work <= max(4 * point.measure.work, _LITTLE_WORK):
                return other
        return None

    def with_setting(self, point: Point, name: str, large: float = _SELDOM) -> Point | None:
        other = self._valid(point, lambda: self._news(point, [name], large))
        return other if other and name in other.changes else None

    def _news(self, point: Point, names: Sequence[str], large: float = _SELDOM) -> dict[str, Any]:
        """Values for those settings, but for any that turn out as they are anyway."""
        own = settings.settings_of(point.base)
        shape = next((x.shape for x in draws(point.case).values()), ())
        drawn = {name: own.drawn(name, shape, self.chance, large) for name in names}
        has_moved = "front" in point.changes or "fewer" in point.changes
        return {name: x for name, x in drawn.items() if has_moved or x != own.declared[name]}

    def with_window(self, point: Point, large: float = 0.15) -> Point | None:
        """Square, or each side its own. A side is now and then as long as the image allows."""
        sizes = point.base.sizes
        names = [name for name, size in sizes.items() if size.is_window]
        room = [n for name, n in point.sizes.items() if point.base.is_whole(sizes[name])]
        long = [side for side in _LONG_WINDOWS if side <= max(room, default=0)]
        sides = long if long and self.chance.random() < large else _WINDOWS

        own = settings.settings_of(point.base).declared.items()
        pads = [k for k, x in own if isinstance(x, tuple) and x and isinstance(x[0], tuple)]

        def window() -> dict[str, Any]:
            side, is_square = self.chance.choice(sides), self.chance.random() < 0.7
            chosen = {name: side if is_square else self.chance.choice(sides) for name in names}
            # Models pad by half a window, less an element in front where the stride leaves it over.
            less = self.chance.choice((0, 0, 1, None, None))
            half = tuple((max((n - 1) // 2 - (less or 0), 0), n // 2) for n in chosen.values())
            return chosen | dict.fromkeys(pads if less is not None else (), half)

        return self._valid(point, window) if names else None

    def with_stretch(self, point: Point) -> Point | None:
        if not forms.broadcasts(point.base.op) or len(draws(point.case)) < 2:
            return None
        return self._valid(
            point, lambda: {"stretch": forms.drawn_stretch(point.base, point.case, self.chance)}
        )

    def with_settings(self, point: Point, share: float) -> Point:
        """About that share of its settings are drawn anew."""
        own, counts = settings.settings_of(point.base), forms.input_counts(point.base)
        if counts and self.chance.random() < share:
            other = point.but(inputs=self.chance.choice(counts))
            point = other if other.measure else point
        if self.chance.random() < 0.15 + share:
            point = self.with_window(point) or point
        # Sizes of the result that stayed as declared would be a toy's beside the operand's.
        odds = {name: 0.85 if share and own.is_extent(name) else share for name in own.names}
        names = [name for name in own.names if self.chance.random() < odds[name]]
        if together := self._valid(point, partial(self._news, point, names), attempts=1):
            point, names = together, []
        for name in names:
            point = self.with_setting(point, name) or point
        return (self.chance.random() < 1.5 * share and self.with_stretch(point)) or point

    def front(self, base: Base, count: int) -> tuple[int, ...]:
        """Axes to put in front, up to a rank of 6."""
        room = 6 - max((len(x.shape) for x in draws(base.case).values()), default=6)
        takes = bool(forms.takers_of_axes(base))
        return tuple(self.chance.choices((1, 2, 2, 3, 3, 4), k=min(count, room) * takes))

    def drawn(
        self,
        base: Base,
        dtype: DType,
        work: float,
        style: Style,
        share: float,
        fixed: Mapping[str, int] = {},
        front: int = 0,
    ) -> Point | None:
        """With a negative `front`, so many axes are left out."""
        axes = self.front(base, front) if front > 0 else ()
        takers, tensors = forms.takers_of_axes(base), draws(base.case)
        has_spare = all(len(tensors[at].shape) > max(-front, 1) for at in takers)
        lost = {(at, axis) for at in takers for axis in range(-front * has_spare)}
        idle = {name: 1 for name, size in base.sizes.items() if lost & {*size.slots}}
        point = self.sized(base, dtype, work / math.prod(axes), style, {**idle, **fixed})
        if point and (axes or (lost and idle.keys().isdisjoint(fixed))):
            other = point.but(front=axes) if axes else point.but(fewer=-front)
            is_modest = other.measure and other.measure.work <= max(4 * work, _LITTLE_WORK)
            point = other if is_modest else point
        return point and self.with_loss_scale(self.with_settings(point, share))

    def in_regime(self, point: Point, regime: str, is_first: bool = True) -> Point | None:
        """The first input is in it, or else one other. A regime that cannot overflow takes all."""
        op, data = point.base.op, values.data_operands(point.case)
        fit = [at for at in data if values.can_be_in(op, point.case, at, regime)]
        if not fit or not point.dtype.is_floating_point:
            return None
        takes_all = values.is_exact(regime) or (len(fit) > 1 and self.chance.random() < 0.25)
        chosen = fit if takes_all else [fit[0] if is_first else self.chance.choice(fit[1:] or fit)]
        names = [] if chosen == data else [op.input_name(at) for at in chosen[:4]]
        return point.but(data=(regime, *names))

    def suited(self, point: Point, share: float) -> Point:
        """Long products need factors near one. That share of long sums get exact terms."""
        assert point.measure
        if Kind.PRODUCT in point.measure.kinds:
            return self.in_regime(point, "near-one") or point
        if Kind.SUM in point.measure.kinds and self.chance.random() < share:
            return (
                self.in_regime(point, self.chance.choice(("coarse", "coarse", "counts"))) or point
            )
        return point

    def with_wide_integers(self, point: Point) -> Point:
        """Numbers that are all huge suit only an op that neither adds nor multiplies them."""
        assert point.measure
        may_be_close = Kind.INDEX in point.measure.kinds or Kind.SUM not in point.measure.kinds
        return point.but(data=(self.chance.choice(values.INTEGER_REGIMES[: 1 + may_be_close]),))

    def with_indexing(self, point: Point, indexing: str) -> Point | None:
        return point.but(indexing=indexing) if values.index_operands(point.case) else None

    def with_view(self, point: Point, view: str) -> Point | None:
        least, repeats = memory.VIEWS[view][1], view in memory.EXPANDED
        fit = [
            point.base.op.input_name(at)
            for at, x in draws(point.case).items()
            if x.law != "given" and len(x.shape) >= least
            # Equal rows would be ties where the case asks for none.
            if not repeats or x.law != "distinct"
            if view != "ones-apart" or min(x.shape) == 1 < max(x.shape)
        ]
        if not fit:
            return None
        several = fit[1:3] or fit if repeats else []  # no name stands for all of them
        names = several if self.chance.random() < 0.5 else [self.chance.choice(fit)]
        return point.but(view=(view, *names))

    def with_use(self, point: Point, use: str) -> Point | None:
        assert point.measure
        result = point.measure.results[0]
        has_cotangent = result.dtype.is_floating_point and point.case.has_gradient
        is_fit = result.ndim >= memory.USES[use][1] and (
            has_cotangent or not use.startswith("cotangent")
        )
        return point.but(use=use) if is_fit and draws(point.case) else None

    def after_another(self, point: Point, name: str) -> Point | None:
        other = point.but(after=name)
        return other if other.earlier().measure else None

    def on_mesh(self, point: Point, mesh: str, turn: int) -> Point | None:
        """Along one axis of the mesh it takes each offer in turn, and along others any, or none."""
        try:
            trial = point.trial(0)
        except OpError:
            return None
        count = len(placement_named(mesh).mesh)
        listed, unlisted = offers(trial) if trial.can_be_rearranged else ([], [])
        if not (all_offers := listed + unlisted) or (point.base.op.is_rank_dependent and count > 1):
            return None
        copies = [(B,) * len(trial.inputs)] * (len(all_offers) // 2 + 1)
        others = self.chance.choices(all_offers + copies, k=count - 1)
        axes = [all_offers[turn % len(all_offers)], *others]
        self.chance.shuffle(axes)
        return point.but(mesh=(mesh, *map(layout_name, zip(*axes, strict=True))))

    def square(self, base: Base, dtype: DType, work: float) -> Point | None:
        """All sizes are equal, so that operands can be one tensor, and two axes can be confused."""
        names = [name for name, size in base.sizes.items() if not size.is_window]
        for side in (self.chance.choice((64, 65, 96, 128)), 33, 16, 8, 4):
            point = Point(base, dtype, dict.fromkeys(names, side))
            if base.largest(point.changes) <= work and point.measure:
                return point if point.measure.work <= 8 * work else None
        return None

    def with_alias(self, point: Point) -> Point | None:
        return point.but(aliased=True) if can_alias(point.case) else None

    def with_loss_scale(self, point: Point) -> Point:
        """Without it, the gradient of a long mean is too small for float16."""
        assert point.measure
        inputs = max((math.prod(x.shape) for x in draws(point.case).values()), default=0)
        is_needed = point.dtype is float16 and inputs > LOSS_SCALE * point.measure.results[0].size
        return point.but(cotangent=LOSS_SCALE) if is_needed and point.case.has_gradient else point
