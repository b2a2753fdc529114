"""Gives a case other data: each regime of values that a kernel may treat differently."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from conformance.cases.declared import Trial
from conformance.cases.large.calls import draws, with_draws
from conformance.cases.large.models import layers_of
from conformance.cases.large.patterns import ENDS, PATTERNS, offset_for
from conformance.cases.large.sizes import bases_of
from conformance.cases.variants.sizes import is_elementwise, valid_cases
from refflow.core import dtypes
from refflow.core.cases import Case, Draw, unit_stream
from refflow.core.dtypes import Array, DType
from refflow.core.errors import require
from refflow.core.op import Op


def _reach(draw: Draw) -> float:
    return max(abs(draw.low), abs(draw.high))


def _scaled(draw: Draw, reach: float) -> Draw:
    low, high = (end / _reach(draw) * reach for end in (draw.low, draw.high))
    return replace(draw, low=low, high=high)


def _between(draw: Draw, low: float, high: float) -> Draw:
    return replace(
        draw, law="distinct" if draw.law == "distinct" else "uniform", low=low, high=high
    )


def _has_both_signs(draw: Draw) -> bool:
    return draw.law == "signed" or draw.low < 0 < draw.high


def _coarse(draw: Draw, dtype: DType) -> Draw:
    """Two bits and no zero: sums are exact in any order, and every term shows."""
    if _has_both_signs(draw):
        reach = _reach(draw)
        return replace(draw, law="signed", low=reach / 4, high=reach, bits=2)
    return replace(draw, law="uniform", bits=2)


Regime = Callable[[Draw, DType], Draw]

_ANYWHERE: dict[str, Regime] = {
    "coarse": _coarse,
    "tiny": lambda x, dtype: _scaled(x, 2.0**-8 if dtype is dtypes.float16 else 2.0**-12),
}
_UNBOUNDED: dict[str, Regime] = {
    "minute": lambda x, dtype: _scaled(x, float(dtype.limits.smallest_normal) ** 0.4),
    "wide": lambda x, dtype: _scaled(x, 12),
    "large": lambda x, dtype: _scaled(x, 120),
    "vast": lambda x, dtype: _scaled(x, 600 if dtype is dtypes.float16 else 3e6),
    "near-limit": lambda x, dtype: _scaled(
        x, float(dtype.limits.max) * (0.9 if dtype.bytes < 8 else 0.45)
    ),
    "offset": lambda x, dtype: _between(x, offset_for(dtype) - 2, offset_for(dtype) + 2),
    "near-one": lambda x, dtype: _between(x, 1 - 1 / offset_for(dtype), 1 + 1 / offset_for(dtype)),
    "counts": lambda x, dtype: replace(x, law="uniform", low=1, high=4, bits=2),
}
_SIGNED: dict[str, Regime] = {
    "negative": lambda x, dtype: _between(x, -4, -0.25),
    "sunken": lambda x, dtype: _between(x, -208, -200),
    "buried": lambda x, dtype: _between(x, -10_008, -10_000),
    "ties": lambda x, dtype: replace(x, law="integers", low=-3, high=4),
}
_DRAWN = _ANYWHERE | _UNBOUNDED | _SIGNED

_WITH_TIES = (
    "coarse",
    "counts",
    "ties",
    "flat",
    "sparse",
    "masked",
    "spread",
    "spiked",
    "assorted",
)
_NOT_FINITE = ("nan", "infinite", "one-infinity", "not-finite", *ENDS)

INTEGER_REGIMES = ("wide-integers", "close-integers")
LOPSIDED = "lopsided-integers"
REGIMES = (*_DRAWN, *PATTERNS, *ENDS, *INTEGER_REGIMES, LOPSIDED)
INDEXINGS = ("int32", "first", "last", "sorted")


def is_pattern(regime: str) -> bool:
    return regime in PATTERNS or regime in ENDS


def is_exact(regime: str) -> bool:
    return regime in ("coarse", "counts", "ties")


def data_operands(case: Case) -> list[int]:
    """The positions of the tensors that are drawn in the case's dtype."""
    return [at for at, x in draws(case).items() if x.dtype is None and x.law in _FLOAT_LAWS]


_FLOAT_LAWS = ("uniform", "signed", "distinct")


def index_operands(case: Case) -> list[int]:
    """The positions of the drawn indices and masks, either of which says what is selected."""
    kinds = ((dtypes.int64, "integers"), (dtypes.bool_, "uniform"))
    return [at for at, x in draws(case).items() if (x.dtype, x.law) in kinds]


@cache
def regimes_for(op: Op[Any], position: int) -> list[str]:
    """What the op takes at that operand is told by the widest data that any case gives it there.

    Data within [-1, 1] may be a probability or a cosine, so it only shrinks.
    """
    cases = [*valid_cases(op, int), *layers_of(op)]
    own = [draws(case)[at] for case in cases for at in data_operands(case) if at == position]
    found = list(_ANYWHERE)
    unbounded = [x for x in own if _reach(x) > 1]
    if unbounded:
        found += [*_UNBOUNDED, "spread", "spiked"]
        found += [] if is_elementwise(op) else ["ascending", "descending", "flat"]
    is_signed = any(map(_has_both_signs, unbounded)) or any((x < 0).any() for x in _written(op))
    if unbounded and is_signed:
        takes_zero = any(x.law != "signed" for x in unbounded)
        found += [*_SIGNED, *["sparse", "assorted"] * takes_zero, *_specials(op)]
    # Where an operand is zero, a result does not show what was drawn.
    return [x for x in found if not (op.law and x in ("ties", "sparse", "assorted"))]


def can_be_in(op: Op[Any], case: Case, position: int, regime: str) -> bool:
    """What a later operand means may turn on a setting, so its own range has a say too."""
    own = draws(case)[position]
    is_free = position == 0 or (_reach(own) > 1 and _has_both_signs(own))
    is_kept_in_range = regime in _ANYWHERE or (_reach(own) > 1 and regime in _UNBOUNDED)
    return regime in regimes_for(op, position) and (is_free or is_kept_in_range)


def ends_for(op: Op[Any], dtype: DType) -> list[str]:
    """A float's ends are the infinities, of which the op may take one, both or neither."""
    twins = zip(ENDS, ("masked", "infinite"), strict=True)
    return [end for end, twin in twins if dtype.kind == "int" or twin in regimes_for(op, 0)]


def _written(op: Op[Any]) -> list[Array]:
    """The first operands that cases write out, or any of a list.

    Those of an elementwise op are repeated instead.
    """
    tensors = (draws(case) for case in valid_cases(op, int) if not is_elementwise(op))
    firsts = (x for own in tensors for at, x in own.items() if not at or op.is_variadic)
    return [x.values for x in firsts if x.values is not None and x.dtype is None]


@cache
def _specials(op: Op[Any]) -> list[str]:
    """Where a declared case has NaN or an infinity, the op says what becomes of them."""
    values = _written(op)
    tests: dict[str, Callable[[Array], Any]] = {
        "nan": np.isnan,
        "masked": np.isneginf,
        "infinite": np.isposinf,
    }
    found = [name for name, test in tests.items() if any(test(x).any() for x in values)]
    takes_infinity = "infinite" in found or (op.is_variadic and "masked" in found)
    return found + ["not-finite"] * (len(found) == len(tests)) + ["one-infinity"] * takes_infinity


def _stays_distinct(draw: Draw, dtype: DType) -> bool:
    step = (draw.high - draw.low) / max(math.prod(draw.shape), 1)
    return dtype.is_floating_point and step > 4 * dtype.roundoff * _reach(draw)


def in_regime(op: Op[Any], case: Case, dtype: DType, regime: str, which: Sequence[int]) -> Case:
    """Also settles what is asked at ties, which a narrow dtype makes of any long input."""
    tensors = draws(case)
    ordered = [at for at, x in tensors.items() if x.law == "distinct"]
    for at in which if regime and dtype.is_floating_point else ():
        if can_be_in(op, case, at, "negative") and not _has_both_signs(tensors[at]):
            tensors[at] = _between(tensors[at], -2, 2)
    if regime in _DRAWN:
        tensors |= {at: _DRAWN[regime](tensors[at], dtype) for at in which}
    tied = [at for at in ordered if at in which and regime in (*_WITH_TIES, *_NOT_FINITE)]
    tied += [at for at in ordered if not _stays_distinct(tensors[at], tensors[at].dtype or dtype)]
    # Evenly spaced terms round alike in a long sum, so they are kept only where order matters.
    for at in ordered if _is_smooth_at_ties(op) else tied:
        if tensors[at].law == "distinct":
            tensors[at] = replace(tensors[at], law="uniform")
    case = with_draws(case, tensors)
    repeats = any(x.law == "given" for x in tensors.values()) and not is_elementwise(op)
    if (tied or repeats or regime in _NOT_FINITE) and _lets_ties_swap(op):
        return case.any_tie_order()
    if regime in _NOT_FINITE:
        return case.values_only()
    if regime == "masked" or (tied and not _is_smooth_at_ties(op)):
        return case.at_kink() if _has_conventions(op) else case.values_only()
    return case


@cache
def _lets_ties_swap(op: Op[Any]) -> bool:
    return any(case.has_free_ties for case in valid_cases(op, int))


@cache
def _has_conventions(op: Op[Any]) -> bool:
    return any(case.has_gradient and not case.is_smooth for case in valid_cases(op, int))


@cache
def _is_smooth_at_ties(op: Op[Any]) -> bool:
    """It compares nothing, or has a case whose data is not kept distinct all the same."""
    if not any(base.measure.compares for base in bases_of(op)):
        return True
    cases = (case for case in valid_cases(op, int) if case.is_smooth)
    firsts = (next(iter(draws(case).values()), None) for case in cases)
    return any(x and all(x.shape) and x.law in ("uniform", "signed") for x in firsts)


def with_indexing(case: Case, indexing: str) -> Case:
    """Indices crowd at one end of their range, and a mask is nearly all false or all true."""

    def drawn(x: Draw) -> Draw:
        if x.dtype is dtypes.bool_:
            return {"first": replace(x, high=0.01), "last": replace(x, low=-0.01)}.get(indexing, x)
        return {
            "int32": replace(x, dtype=dtypes.int32),
            "first": replace(x, high=min(x.low + 2, x.high)),
            "last": replace(x, low=max(x.low, x.high - 3)),
        }.get(indexing, x)

    return with_draws(case, {at: drawn(draws(case)[at]) for at in index_operands(case)})


def close_together(trial: Trial) -> Trial:
    """All the integers move up alike, so they keep their order, which only their last bits tell."""
    own = (at for at, x in draws(trial.case).items() if x.dtype is None)
    names = [name for name in map(trial.op.input_name, own) if name in trial.inputs]
    offset = trial.dtype.numpy.type(int(trial.dtype.limits.max) // 2)
    require(
        all(trial.inputs[name].max(initial=0) < offset for name in names), "they would overflow"
    )
    inputs = trial.inputs | {name: trial.inputs[name] + offset for name in names}
    recipes = {name: x for name, x in trial.recipes.items() if name not in names}
    return replace(trial, inputs=inputs, recipes=recipes)


def lopsided(trial: Trial) -> Trial:
    """The first operand is -1, 0 or 1, so the second can be of any size without an overflow."""
    names = [name for name in trial.recipes if trial.inputs[name].dtype.kind in "iu"]
    require(len(names) == 2, "it needs two operands of drawn integers")
    first, second = (trial.inputs[name] for name in names)
    room = np.iinfo(second.dtype).bits - 1 - int(np.abs(second).max(initial=0)).bit_length()
    shifts = unit_stream(trial.recipes[names[1]].seed + 1, second.size) * max(room + 1, 1)
    spread = second << shifts.reshape(second.shape).astype(second.dtype)
    inputs = trial.inputs | dict(zip(names, (np.fmod(first, 2), spread), strict=True))
    recipes = {name: x for name, x in trial.recipes.items() if name not in names}
    return replace(trial, inputs=inputs, recipes=recipes)
