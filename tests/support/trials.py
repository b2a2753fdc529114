"""The registry's cases, as the gradient and signature tests take them."""

import pytest

from conformance.cases.declared import declared_ops, trials
from refflow.core import dtypes


def ops_with(wanted):
    return pytest.mark.parametrize(
        "op", list(filter(wanted, declared_ops())), ids=lambda op: op.name
    )


every_op = ops_with(None)


def precise_trials(op):
    """Each valid case once, in float64 if the op takes it."""
    found = {}
    for trial in trials(op):
        if not trial.case.is_refused and (trial.case.name not in found or "/float64/" in trial.id):
            found[trial.case.name] = trial
    return list(found.values())


def operands(trial, values):
    (call,) = trial.graph.calls
    return [values[x] if isinstance(x, str) else x for x in call.inputs], call.attrs


def float_inputs(trial):
    types = trial.graph.inputs
    return [name for name, type in types.items() if type.dtype is dtypes.float64 and name != "like"]
