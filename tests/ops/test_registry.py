import numpy as np
import pytest
from support.trials import every_op

from conformance.cases.declared import trials
from refflow.core import dtypes
from refflow.core.cases import unit_stream
from refflow.core.errors import OpError, RangeError, RefflowError
from refflow.core.op import Composite, Kind, Primitive, composite
from refflow.core.registry import OPS
from refflow.core.value import literal
from refflow.ops import random, reductions
from refflow.ops.index import indexing
from refflow.ops.linalg import matrix_products
from refflow.ops.nn import normalization
from refflow.ops.shape import positions, shaping
from refflow.runtime.host import from_numpy, to_numpy


def test_every_op_of_the_set_has_cases():
    own = [op for op in OPS.values() if op.formula.__module__.startswith("refflow.ops.")]
    assert own
    assert [op.name for op in own if not op.case_generators] == []


@every_op
def test_an_op_is_declared_in_full(op):
    assert op.definition
    ids = [trial.id for trial in trials(op)]
    assert ids
    assert len(set(ids)) == len(ids)
    if isinstance(op, Primitive) and op.kind not in (Kind.INDEX, Kind.HOST):
        assert op.sharding_rule
    if isinstance(op, Composite):
        assert not op.shard_formula or op.sharding_rule


def test_a_name_is_declared_once():
    with pytest.raises(RefflowError, match="'add' is already declared"):
        composite(name="add")(lambda a, b: a)


def test_an_error_names_the_op_the_cause_and_the_operands():
    a, b = from_numpy(np.ones((4, 5), np.float32)), from_numpy(np.ones((6, 8), np.float32))
    with pytest.raises(OpError) as raised:
        matrix_products.matmul(a, b)
    assert (
        str(raised.value) == "matmul: the inner sizes differ: a is float32[4,5], b is float32[6,8]"
    )


def test_an_index_out_of_range_is_an_index_error():
    with pytest.raises(RangeError, match="gather: index -1 is out of range for an axis of size 3"):
        indexing.gather(from_numpy(np.ones(3)), from_numpy([0, -1]))


@pytest.mark.parametrize("dtype", [dtypes.float16, dtypes.bfloat16])
def test_half_precision_accumulates_in_float32(dtype):
    ones = from_numpy(np.ones((4096, 2)), dtype)
    assert to_numpy(reductions.reduce_sum(ones, axes=(0,))).tolist() == [4096, 4096]


def test_a_widening_composite_does_not_overflow_in_float16():
    x = from_numpy([[-1000, 1000]], dtypes.float16)
    assert to_numpy(normalization.layer_norm(x)).tolist() == [[-1, 1]]


def test_random_streams_are_splitmix64():
    def splitmix64(state, count):
        for _ in range(count):
            z = state = (state + 0x9E3779B97F4A7C15) % 2**64
            z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
            z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
            yield (z ^ z >> 31) >> 11

    expected = list(splitmix64(1234567, 5))
    assert (
        to_numpy(random.random_bits(positions.iota(size=5), 1234567, count=53)).tolist() == expected
    )
    assert (unit_stream(1234567, 5) * 2**53).tolist() == expected


def test_random_values_have_their_moments():
    like, key = shaping.full((200_000,), 0, dtypes.float32), literal(7, dtypes.int64)
    flat, bell = (
        to_numpy(random.random_uniform(like, key)),
        to_numpy(random.random_normal(like, key)),
    )
    assert 0 <= flat.min() <= flat.max() < 1
    assert (flat.mean(), flat.var()) == pytest.approx((1 / 2, 1 / 12), abs=0.003)
    assert (bell.mean(), bell.var(), np.mean(bell**4) / 3) == pytest.approx((0, 1, 1), abs=0.02)
