"""Multiplies the cases that an op declares, along the lines on which kernels branch."""

from collections.abc import Iterator, Sequence
from typing import Any

from conformance.cases.declared import Question, Trial, preferred_dtype, usual_dtype
from conformance.cases.variants import operands, sequences, settings, sharding, sizes
from refflow.core.cases import Extent
from refflow.core.op import Op, Primitive


def variants(op: Op[Any], trials: Sequence[Trial], seed: int, extent: Extent) -> Iterator[Question]:
    valid = [trial for trial in trials if not trial.case.is_refused]
    ordinary = [trial for trial in valid if trial.can_be_rearranged]
    ordinary.sort(key=lambda trial: not trial.recipes)  # drawn data is the more general
    usual = [trial for trial in ordinary if trial.dtype is usual_dtype(op, trial.case)]
    # A case that is declared for another dtype alone tests something narrower.
    preferred = preferred_dtype(op.dtypes)
    usual.sort(key=lambda trial: (not trial.recipes, trial.dtype is not preferred))
    stretched = list(sizes.stretched(op, seed, extent))
    yield from stretched
    yield from sizes.along_the_other_axes(op, seed, extent, stretched)
    yield from sizes.unit_sized(op, seed, extent)
    yield from sizes.aligned(op, seed)
    yield from sizes.very_long(op, seed)
    yield from settings.crossed(usual)
    yield from operands.strided(usual)
    yield from operands.aliased(usual)
    yield from operands.wide_integers([trial for trial in ordinary if trial.recipes])
    yield from sharding.sharded(usual)
    yield from sharding.in_other_dtypes(ordinary)
    yield from sharding.with_an_empty_shard(op, seed)
    if op.law:
        yield from sharding.sharded_draws(op, seed, extent)
    yield from sequences.trajectories(valid)
    is_unary = isinstance(op, Primitive) and sizes.is_elementwise(op) and len(op.input_names) == 1
    if is_unary and op.vjps and usual and usual[0].recipes:
        yield from sequences.second_order(usual[0])
