"""A declared case at other sizes: those at which kernels change their path, or end a loop."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from conformance.cases.declared import Question, Trial, cases_of, trial_of, usual_dtype
from refflow.core import dtypes
from refflow.core.cases import Case, Draw, Extent
from refflow.core.dtypes import DType
from refflow.core.errors import OpError
from refflow.core.op import Composite, Kind, Op, Primitive
from refflow.core.value import Shape

# Just past a warp and two sizes of block, where a kernel's last iteration is partial.
LONG_SIZES = (
    (1025, dtypes.float32),
    (257, dtypes.float16),
    (257, dtypes.bfloat16),
    (33, dtypes.float64),
    (33, dtypes.int32),
)
PAST_A_TILE = 65
PAST_A_ROW = 4097
"""Longer than a row that a kernel keeps in registers, and than float16 can count."""
PAST_A_GRID = 65537
"""Longer than an axis of a grid of blocks, and than 16 bits can index."""
MAX_ELEMENTS = 20_000
_MAX_ALIGNED_ELEMENTS = 4096


def valid_cases(op: Op[Any], extent: Extent) -> list[Case]:
    return [case for case in cases_of(op, extent) if not case.is_refused and usual_dtype(op, case)]


def nominal_sizes(op: Op[Any]) -> list[int]:
    """The sizes that the op's cases leave free."""
    asked: dict[int, int] = {}
    valid_cases(op, lambda size: asked.setdefault(size, size))
    return list(asked)


def _shapes(case: Case) -> list[Shape]:
    return [x.shape for x in case.operands if isinstance(x, Draw)]


def fitting_trial(
    op: Op[Any], case: Case, dtype: DType | None, seed: int, most: int = MAX_ELEMENTS
) -> Trial | None:
    """A case that nobody declared, unless it is too large or invalid."""
    if dtype not in op.dtypes or dtype not in case.dtypes or dtype is None:
        return None
    try:
        return trial_of(op, case, dtype, seed, most)
    except OpError:
        return None


def first_trial(
    op: Op[Any], extent: Extent, dtype: DType | None, seed: int, most: int = MAX_ELEMENTS
) -> Trial | None:
    """The first case that these sizes change, and that fits. The dtype defaults to the usual."""
    declared = {case.name: _shapes(case) for case in valid_cases(op, int)}
    cases = (c for c in valid_cases(op, extent) if _shapes(c) != declared.get(c.name))
    found = (fitting_trial(op, c, dtype or usual_dtype(op, c), seed, most) for c in cases)
    return next(filter(None, found), None)


def _one_changed(nominal: int, size: int, others: Extent, asked: int) -> int:
    return size if asked == nominal else others(asked)


def stretchings(op: Op[Any], size: int, extent: Extent) -> Iterator[tuple[int, Case]]:
    """Each case with one of its free sizes set to `size`, in the order of declaration."""
    by_nominal = {
        nominal: {c.name: c for c in valid_cases(op, partial(_one_changed, nominal, size, extent))}
        for nominal in nominal_sizes(op)
    }
    for case in valid_cases(op, extent):
        for nominal, cases in by_nominal.items():
            if case.name in cases and _shapes(cases[case.name]) != _shapes(case):
                yield nominal, cases[case.name]


def stretched(op: Op[Any], seed: int, extent: Extent) -> Iterator[Question]:
    """The first case along each free size, then each later case along one, as far as allowed."""
    count = min(max(len(nominal_sizes(op)) - 1, 2), 5)
    choices = {size: _diverse(stretchings(op, size, extent)) for size in dict(LONG_SIZES)}
    for turn, (size, wanted) in enumerate(LONG_SIZES):
        found: list[Question] = []
        for nominal, case in choices[size]:
            # The longest size is tried in any case, and the others only in their own dtypes.
            dtype = wanted if turn else usual_dtype(op, case)
            if len(found) < count + (not turn) and (trial := fitting_trial(op, case, dtype, seed)):
                found.append(trial.question(f"{nominal}to{size}"))
        yield from found[turn % 2 :: 2] if turn and len(found) > 1 else found


def _diverse(found: Iterable[tuple[int, Case]]) -> list[tuple[int, Case]]:
    by_case = [list(own) for _, own in itertools.groupby(found, lambda pair: pair[1].name)]
    later = [own[turn % len(own)] for turn, own in enumerate(by_case[1:])]
    return by_case[0][:3] + later if by_case else []


def _long_axes(question: Question) -> set[tuple[str, int]]:
    types = question.golden.graph.inputs.items()
    return {(k, axis) for k, x in types for axis, size in enumerate(x.shape) if size >= PAST_A_TILE}


def along_the_other_axes(
    op: Op[Any], seed: int, extent: Extent, stretched: Iterable[Question]
) -> Iterator[Question]:
    """Each axis of each operand is long in some case, if any case leaves it free."""
    covered = set().union(*map(_long_axes, stretched))
    for nominal, case in () if is_elementwise(op) else stretchings(op, PAST_A_TILE, extent):
        if trial := fitting_trial(op, case, usual_dtype(op, case), seed):
            question = trial.question(f"{nominal}to{PAST_A_TILE}")
            if not _long_axes(question) <= covered:
                covered |= _long_axes(question)
                yield question


def _along_each_size(
    op: Op[Any], size: int, others: Extent, dtype: DType | None, seed: int
) -> list[Question]:
    """For each free size, the first case that has it."""
    found: dict[int, Question] = {}
    for nominal, case in stretchings(op, size, others):
        if nominal not in found:
            own = dtype or usual_dtype(op, case)
            if trial := fitting_trial(op, case, own, seed, max(MAX_ELEMENTS, size)):
                found[nominal] = trial.question(f"{nominal}to{size}")
    return list(found.values())


def unit_sized(op: Op[Any], seed: int, extent: Extent) -> list[Question]:
    """One row, one column or one channel, for which libraries have kernels of their own."""
    found = _along_each_size(op, 1, extent, None, seed) if op.least_size == 1 else []
    return found[: 1 if is_elementwise(op) else 3]


def is_elementwise(op: Op[Any]) -> bool:
    if isinstance(op, Primitive):
        return op.kind is Kind.ELEMENTWISE
    return isinstance(op, Composite) and op.is_pointwise


def very_long(op: Op[Any], seed: int) -> Iterator[Question]:
    """The other sizes shrink, and the longest cases have no gradients, so that they stay cheap."""
    if not is_elementwise(op):
        for dtype in (None, dtypes.float16):
            yield from _along_each_size(op, PAST_A_ROW, partial(min, 2), dtype, seed)[:2]
    if is_elementwise(op) or isinstance(op, Primitive):
        for question in _along_each_size(op, PAST_A_GRID, partial(min, 1), None, seed)[:1]:
            yield replace(question, differentiate=[])


def aligned(op: Op[Any], seed: int) -> Iterator[Question]:
    """Whole vectors and tiles, which take the fast path that odd sizes never reach."""
    order = sorted(nominal_sizes(op))
    ladder: list[Extent] = [lambda n: 16 << order.index(n) % 2, lambda n: 16, lambda n: 8]
    for dtype in (None, dtypes.float16):
        found = (first_trial(op, extent, dtype, seed, _MAX_ALIGNED_ELEMENTS) for extent in ladder)
        if trial := next(filter(None, found), None):
            yield trial.question("aligned")
