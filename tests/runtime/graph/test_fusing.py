"""Fused calls against the same ops one by one."""

import numpy as np
import pytest
from support.large import as_if_large, assert_same_bits, results_and_gradients
from support.trials import every_op

from conformance.cases.declared import trials
from refflow.core import autodiff
from refflow.core.dtypes import int64
from refflow.core.errors import OpError, RefflowError
from refflow.core.registry import OPS
from refflow.core.value import literal
from refflow.engines import threads
from refflow.engines.loops.loop import Loop
from refflow.runtime.graph import fusing
from refflow.runtime.host import from_numpy


@every_op
def test_neither_fusing_nor_threads_change_a_bit(op):
    valid = [trial for trial in trials(op) if not trial.case.is_refused]
    for trial in valid[::3]:
        with as_if_large(is_fused=False), threads.limited(1):
            wanted = results_and_gradients(trial)
        with as_if_large(), threads.limited(3):
            found = results_and_gradients(trial)
        for got, expected in zip(found, wanted, strict=True):
            assert_same_bits(got, expected, trial.id)
        for got, plain in zip(found, results_and_gradients(trial), strict=True):
            slack = {2: 0.05, 4: 1e-4}.get(got.itemsize, 1e-9)  # sums take another order
            both = got.astype(complex), plain.astype(complex)
            np.testing.assert_allclose(*both, slack, slack, err_msg=trial.id)


def tracked(*shape):
    return autodiff.track(from_numpy(np.random.default_rng(0).normal(size=shape)))


def test_a_hot_composite_runs_as_one_loop_each_way(monkeypatch):
    calls, call = [], Loop.__call__
    monkeypatch.setattr(Loop, "__call__", lambda *both: calls.append(1) or call(*both))
    x = tracked(4, 9)
    with as_if_large():
        y = OPS["gelu_tanh"](x)
        autodiff.gradients([(y, x.with_node(None))], [x])
    assert len(calls) == 2


def test_a_number_that_changes_needs_no_new_plan():
    x = tracked(4, 9).with_node(None)
    with as_if_large():
        for rate in (0.5, 0.25, 0.125):
            assert_same_bits(OPS["sgd_update"](x, x, rate).array, x.array - rate * x.array)
        assert len(fusing._plans) == 1


@pytest.mark.parametrize("name", ["silu", "fused_weighted_sum"])
def test_a_fused_call_is_differentiated_twice(name):
    def second_derivative():
        x = tracked(4, 9)
        y = OPS["silu"](x) if name == "silu" else OPS["square"](OPS[name](x, x * x, weights=(2, 3)))
        (dx,) = autodiff.gradients([(y, y.with_node(None))], [x], create_graph=True, keep=True)
        return autodiff.gradients([(dx, dx.with_node(None))], [x])[0].array

    with as_if_large():
        found = second_derivative()
    np.testing.assert_allclose(found, second_derivative(), 1e-12)


def test_backward_passes_twice_only_where_nothing_was_saved():
    x, other = tracked(4, 9), tracked(4, 9)
    with as_if_large():
        linear, curved = OPS["fused_weighted_sum"](x, other, weights=(2, 3)), OPS["silu"](x)
        for y in (linear, linear, curved):
            autodiff.gradients([(y, y.with_node(None))], [x])
        with pytest.raises(RefflowError, match="a second time"):
            autodiff.gradients([(curved, curved.with_node(None))], [x])


def test_a_refusal_keeps_its_message():
    wrong = from_numpy(np.full((4, 9), 1.5))
    with as_if_large(), pytest.raises(OpError, match="a probability lies outside"):
        OPS["bernoulli"](wrong, literal(1, int64))
