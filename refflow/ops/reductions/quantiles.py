"""The values that given fractions of the elements lie below."""

import math
from collections.abc import Callable
from typing import Any

from refflow.core.cases import Case, Cases, Extent, distinct, given
from refflow.core.dtypes import float32, float64, int64
from refflow.core.errors import require
from refflow.core.op import composite
from refflow.core.traits import FLOAT32, Family
from refflow.core.value import Value
from refflow.ops._shapes import normal_axis, replaced
from refflow.ops.index.indexing import gather
from refflow.ops.index.ordering import sort
from refflow.ops.logic import isnan, where
from refflow.ops.shape.arranging import stack
from refflow.ops.shape.shaping import full, reshape
from refflow.ops.shape.slicing import narrow

_FAMILY = Family("quantiles", FLOAT32)

_PLACES: dict[str, Callable[[float], float]] = {
    "linear": lambda place: place,
    "lower": math.floor,
    "higher": math.ceil,
    "nearest": lambda place: math.ceil(place - 0.5),
    "midpoint": lambda place: (math.floor(place) + math.ceil(place)) / 2,
}


@composite(family=_FAMILY, axes="... [n]@axis -> levels ...", dtypes=[float32, float64])
def quantile(
    x: Value, *, levels: tuple[float, ...], axis: int = -1, interpolation: str = "linear"
) -> Value:
    """For each level q, the n elements along `axis` in rising order, read at place q * (n - 1).

    The levels make a new first axis, and `axis` is dropped. Between two elements it interpolates,
    or takes the lower, the higher, the nearest (the lower on a tie) or their midpoint. A NaN among
    the elements gives NaN.
    """
    return _read(
        lambda low, high, at: low * (1 - at % 1) + high * (at % 1), x, levels, axis, interpolation
    )


quantile.shards_by_axes()


@quantile.variant
def quantile_variant(x: Value, **attrs: Any) -> Value:
    return _read(lambda low, high, at: low + (high - low) * (at % 1), x, **attrs)


@quantile.variant
def quantile_other_variant(x: Value, **attrs: Any) -> Value:
    return _read(lambda low, high, at: high - (high - low) * (1 - at % 1), x, **attrs)


@quantile.variant
def quantile_rounded_variant(x: Value, **attrs: Any) -> Value:
    """The place is a number of x's dtype, so a far one keeps few bits of its fraction."""

    def between(low: Value, high: Value, place: float) -> Value:
        return low + (high - low) * (full((), 1, x.dtype) * place - math.floor(place))

    return _read(between, x, **attrs)


def _read(
    between: Callable[[Value, Value, float], Value],
    x: Value,
    levels: tuple[float, ...],
    axis: int,
    interpolation: str,
) -> Value:
    require(interpolation in _PLACES, f"the interpolation must be one of {', '.join(_PLACES)}")
    require(levels and all(0 <= q <= 1 for q in levels), "the levels must lie between 0 and 1")
    last = x.shape[normal_axis(axis, x.ndim)] - 1
    require(last >= 0, "an empty axis has no quantiles")
    ranked, _ = sort(x, axis=axis)
    places = [_PLACES[interpolation](q * last) for q in levels]
    # With one gather, the gradients of the levels that share an element add up in any order.
    read = [*map(math.floor, places), *map(math.ceil, places), last]
    picks = gather(ranked, stack(*(full((), at, int64) for at in read), axis=0), axis=axis)

    def pick(at: int) -> Value:
        return reshape(narrow(picks, axis, at, 1), shape=replaced(x.shape, axis))

    found = (
        between(pick(at), pick(len(places) + at), place) if place % 1 else pick(at)
        for at, place in enumerate(places)
    )
    return where(isnan(pick(len(read) - 1)), math.nan, stack(*found, axis=0))


@quantile.cases
def quantile_cases(n: Extent) -> Cases:
    x = distinct(n(3), 6, n(2))
    for interpolation in _PLACES:
        yield Case(interpolation, x, levels=(0.25, 0.75), axis=1, interpolation=interpolation)
    yield Case("ends", distinct(n(3), n(5)), levels=(0.0, 1.0))
    yield Case("nan", given([[2, math.nan, 7], [1, 4, 3]]), levels=(0.25,)).values_only()
    yield Case("level-above-one", x, levels=(1.5,)).refused()
