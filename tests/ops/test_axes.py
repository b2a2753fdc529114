"""The roles that each op declares for its axes, against every one of its cases."""

import numpy as np
import pytest
from support.shards import as_global
from support.trials import every_op, operands, precise_trials

from refflow.core.axes import ANONYMOUS, Axis, parse
from refflow.core.errors import RefflowError
from refflow.core.op import as_tuple
from refflow.dist.choice import Candidate
from refflow.dist.layout import Layout, Placement
from refflow.ops.nn.softmax import softmax, softmax_grad
from refflow.runtime import sharded
from refflow.runtime.host import from_numpy, to_numpy

TWO = Placement.of("cpu", range(2))


def check(trial):
    op, random = trial.op, np.random.default_rng(0)
    inputs, attrs = operands(trial, {k: from_numpy(x) for k, x in trial.inputs.items()})
    results = as_tuple(op(*inputs, **attrs))
    roles = op.axis_roles(trial.operand_types, attrs, [y.shape for y in results])
    sizes = {}
    for axes, x in zip(roles.inputs + roles.results, [*inputs, *results], strict=True):
        for axis, size in zip(axes, x.shape, strict=True):
            wanted = int(axis.name) if axis.name.isdigit() else sizes.setdefault(axis, size)
            assert axis.name == ANONYMOUS or size == wanted, f"{trial.id}: {axis} has two sizes"
    for axis, signature in roles.signatures().items():
        label = f"{trial.id}: {axis} cannot be split as {signature}"
        if op.sharding_rule and not op.is_rank_dependent:  # what a rule lists is proved elsewhere
            listed = sharded.signatures(op, trial.operand_types, attrs)
            assert signature[:2] in [own[:2] for own in listed], label
        elif not op.is_rank_dependent:
            spread = [
                as_global(to_numpy(x), Layout(TWO, (sbp,)), random)
                for x, sbp in zip(inputs, signature.inputs, strict=True)
            ]
            found = as_tuple(sharded.run_as(Candidate((signature,)), op, spread, attrs))
            for y, one in zip(found, results, strict=True):
                np.testing.assert_allclose(to_numpy(y), to_numpy(one), 1e-6, 1e-9, True, label)


@every_op
def test_axes_of_one_name_have_one_size_and_can_be_split_together(op):
    for trial in precise_trials(op):
        check(trial)


@pytest.mark.parametrize(
    ("op", "axes", "cause"),
    [
        (softmax, "[n n] -> n n", "has two sizes"),
        (softmax_grad, "... -> ...", "cannot be split"),
    ],
)
def test_wrong_roles_are_noticed(monkeypatch, op, axes, cause):
    monkeypatch.setattr(op, "axes", axes)
    with pytest.raises(AssertionError, match=cause):
        check(precise_trials(op)[0])


def test_roles_follow_broadcasting_and_attributes():
    notation = parse("... [n]@axis, ... k -> k ...")
    roles = notation.roles([(2, 9, 1), (3, 4)], {"axis": 1})
    assert roles.inputs == [[Axis("...", -2), Axis("n"), Axis("1")], [Axis("...", -1), Axis("k")]]
    signatures = ["S(0), B -> S(1)", "B, S(0) -> S(2)", "B, S(1) -> S(0)"]
    assert list(map(str, roles.signatures().values())) == signatures


@pytest.mark.parametrize("text", ["n", "[n -> n", "n] [ -> n", "n -> n -> n", "n + 1 -> n"])
def test_a_malformed_notation_is_refused(text):
    with pytest.raises(RefflowError, match="is not of the form"):
        parse(text)
