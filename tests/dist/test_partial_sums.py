"""A partial sum changes no value, even where floats are not linear."""

import itertools

import numpy as np
import pytest
from support.commands import script, succeeds
from support.shards import as_global
from support.trials import operands, ops_with, precise_trials

from refflow.core import dtypes
from refflow.core.errors import RangeError
from refflow.core.op import as_tuple
from refflow.core.sharding import B, P, split
from refflow.core.value import Value
from refflow.dist.choice import Candidate
from refflow.dist.layout import Layout, Placement
from refflow.ops.elementwise.arithmetic import divide, multiply
from refflow.ops.linalg.contractions import linear
from refflow.ops.reductions import reduce_mean, reduce_sum
from refflow.ops.shape.shaping import cast
from refflow.runtime import sharded
from refflow.runtime.host import from_numpy, to_numpy
from refflow.runtime.movement import box

TWO, GRID = Placement.of("cpu", range(2)), Placement.of("cpu", range(4), (2, 2))


def partial(first, second, dtype):
    terms = [from_numpy(term, dtype) for term in (first, second)]
    return Value({0: terms[0].data, 1: terms[1].data}, terms[0].type, Layout(TWO, (P,)))


def laid_out(array, dtype, *sbp):
    return box(from_numpy(array, dtype), Layout(TWO if len(sbp) == 1 else GRID, sbp))


def partial_signatures(trial):
    listed = sharded.signatures(trial.op, trial.operand_types, trial.call.attrs)
    return [signature for signature in listed if P in signature.outputs]


def summing_trials(op):
    if op.is_rank_dependent or not op.sharding_rule:
        return []
    drawn = (t for t in precise_trials(op) if t.dtype is dtypes.float64 and t.can_be_rearranged)
    return list(filter(partial_signatures, drawn))[:2]


@ops_with(summing_trials)
def test_no_signature_is_upset_by_an_infinity_a_zero_or_a_nan(op):
    random = np.random.default_rng(0)
    for trial in summing_trials(op):
        floats = [name for name, x in trial.inputs.items() if x.dtype == np.float64]
        for name, special in itertools.product(floats, (np.inf, 0, np.nan)):
            arrays = trial.inputs | {name: trial.inputs[name].copy()}
            arrays[name].flat[::3] = special
            inputs, attrs = operands(trial, {k: from_numpy(x) for k, x in arrays.items()})
            try:
                wanted = as_tuple(op(*inputs, **attrs))
            except RangeError:  # a coordinate is NaN
                continue
            for signature in partial_signatures(trial):
                spread = [
                    as_global(to_numpy(x), Layout(TWO, (sbp,)), random)
                    for x, sbp in zip(inputs, signature.inputs, strict=True)
                ]
                found = as_tuple(sharded.run_as(Candidate((signature,)), op, spread, attrs))
                label = f"{trial.id}, {signature}, {special} in {name}"
                assert [y.layout.sbp for y in found] == [(sbp,) for sbp in signature.outputs]
                for y, one in zip(found, wanted, strict=True):
                    np.testing.assert_allclose(to_numpy(y), to_numpy(one), 1e-9, 1e-9, True, label)


@pytest.mark.parametrize("source", dtypes.NUMBERS, ids=str)
def test_a_cast_sees_only_the_sum(source):
    """The summands overflow or lose their last bit in any narrower type."""
    limits = source.limits
    large = [limits.max / 2, 2.0**limits.nmant] if source.is_floating_point else [limits.max, 9]
    first = np.array(large, source.numpy)
    x = partial(first, (1 - first).astype(source.numpy), source)
    for dtype in dtypes.ALL:
        wanted = to_numpy(cast(from_numpy(to_numpy(x)), dtype=dtype))
        assert to_numpy(cast(x, dtype=dtype)).tolist() == wanted.tolist(), dtype


def test_a_narrowing_cast_keeps_oneflows_layout():
    y = cast(partial([1e5, 1000.25], [-99999, -1000], dtypes.float32), dtype=dtypes.float16)
    assert (y.layout.sbp, to_numpy(y).tolist()) == ((P,), [1, 0.25])


@pytest.mark.parametrize(
    ("op", "number", "wanted"),
    [(multiply, np.inf, np.inf), (multiply, -1e39, -np.inf), (divide, 0.0, np.inf)],
)
def test_a_number_may_be_the_factor(op, number, wanted):
    for x in (partial([2], [-1], dtypes.float32), laid_out([1], dtypes.float32, P, P)):
        assert to_numpy(op(x, number)).tolist() == [wanted]


def test_a_factor_may_be_split_along_the_other_mesh_axis():
    x = laid_out([1, 2], dtypes.float32, P, split(0))
    y = x * laid_out([3, np.inf], dtypes.float32, B, split(0))
    assert (y.layout.sbp, to_numpy(y).tolist()) == ((P, split(0)), [3, np.inf])


def test_float16_summands_may_overflow_where_their_sum_does_not():
    half = dtypes.float16
    row = laid_out([[40000, 40000, -40000, -39968]], half, split(1))
    weight = laid_out([[2, 2, 2, 2]], half, split(1))
    assert to_numpy(reduce_sum(row)) == 32
    assert to_numpy(reduce_mean(row)) == 8
    assert to_numpy(linear(row, weight)) == 64
    assert to_numpy(row @ laid_out([[2]] * 4, half, split(0))) == 64
    assert to_numpy(partial([40000], [-39968], half) * 2) == 64


def test_processes_agree_when_only_one_overflows(tmp_path):
    text = """
import oneflow as flow
two = flow.placement("cpu", [0, 1])
x = flow.tensor([40000, 40000, -30000, -30000], dtype=flow.float16)
total = x.to_global(two, flow.sbp.broadcast).to_global(sbp=flow.sbp.split(0)).sum()
assert total.sbp == (flow.sbp.partial_sum,)
assert total.item() == 20000
assert (total.float() / 0).item() == float("inf")
"""
    succeeds("run", "-n", 3, script(tmp_path, text))
