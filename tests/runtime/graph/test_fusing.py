"""Fused calls against the same ops one by one."""

import numpy as np
from support.large import as_if_large, assert_same_bits
from support.trials import every_op, operands

from conformance.cases.declared import trials
from refflow.core import autodiff
from refflow.core.op import as_tuple
from refflow.engines import threads
from refflow.runtime.host import from_numpy, to_numpy


def results_and_gradients(trial):
    """Each input has a term in its gradient already."""
    wanted = trial.question().differentiate
    values = {name: from_numpy(x) for name, x in trial.inputs.items()}
    values |= {name: autodiff.track(values[name]) for name in wanted}
    inputs, attrs = operands(trial, values)
    results = as_tuple(trial.op(*inputs, **attrs))
    leaves = [values[name] for name in wanted]
    gradients = autodiff.gradients([(x, x.with_node(None)) for x in (*leaves, *results)], leaves)
    return [to_numpy(x) for x in (*results, *gradients)]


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
