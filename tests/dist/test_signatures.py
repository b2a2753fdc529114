"""Every signature of every op, run shard by shard and compared with one device."""

import itertools
import warnings

import numpy as np
import pytest
from support.shards import as_global, join, scatter
from support.trials import float_inputs, operands, ops_with, precise_trials

from refflow.core import autodiff
from refflow.core.errors import OpError
from refflow.core.op import as_tuple
from refflow.core.sharding import B, P, Signature, linear, split
from refflow.core.traits import Role
from refflow.dist.choice import Candidate, holds_on
from refflow.dist.layout import Layout, Placement, region_shape, regions
from refflow.ops.elementwise.activations import relu
from refflow.ops.linalg.matrix_products import matmul
from refflow.runtime import sharded
from refflow.runtime.host import from_numpy, shards_of, to_numpy

# Most sizes in the cases are not multiples of 3, and many are below 4: shards are uneven or empty.
LINES, GRID = [(3,), (4,)], (2, 3)


class LeftOutSignature(UserWarning):
    """A signature that worked on every case, and that the op's rule does not list."""


def assert_close(got, wanted, label):
    assert got.shape == wanted.shape, label
    if wanted.dtype == np.float64:
        np.testing.assert_allclose(got, wanted, rtol=1e-9, atol=1e-9, err_msg=label)
    elif wanted.dtype.kind in "biu":
        np.testing.assert_array_equal(got, wanted, label)
    else:  # summands of a few units were rounded to a narrow float
        np.testing.assert_allclose(
            got.astype(float), wanted.astype(float), atol=0.25, err_msg=label
        )


def logical(value):
    if value.layout is None:
        return to_numpy(value)
    pieces = shards_of(value)
    for rank, region in regions(value.shape, value.layout).items():
        assert pieces[rank].shape == region_shape(region)
    return join(pieces, value.layout)


class Proof:
    def __init__(self, trial):
        self.trial, self.random = trial, np.random.default_rng(0)
        self.inputs, self.attrs = operands(
            trial, {k: from_numpy(v) for k, v in trial.inputs.items()}
        )
        self.listed = sharded.signatures(trial.op, [x.type for x in self.inputs], self.attrs)
        self.outputs = [to_numpy(y) for y in as_tuple(trial.op(*self.inputs, **self.attrs))]
        self.cotangents = [self.random.normal(size=y.shape).astype(y.dtype) for y in self.outputs]
        self.gradients = self.differentiate(self.inputs)

    def differentiate(self, inputs):
        (call,) = self.trial.graph.calls
        wanted = float_inputs(self.trial) if self.trial.case.has_gradient else []
        inputs = [
            autodiff.track(x) if n in wanted else x
            for n, x in zip(call.inputs, inputs, strict=True)
        ]
        results = as_tuple(self.trial.op(*inputs, **self.attrs))
        seeds = zip(results, map(from_numpy, self.cotangents), strict=True)
        return [None if dx is None else logical(dx) for dx in autodiff.gradients(seeds, inputs)]

    def spread(self, candidate, mesh):
        placement = Placement.of("cpu", range(int(np.prod(mesh))), mesh)
        return [
            as_global(to_numpy(x), Layout(placement, sbp), self.random)
            for x, sbp in zip(self.inputs, candidate.inputs, strict=True)
        ]

    def check(self, axes, mesh):
        candidate = Candidate(axes)
        label = f"{self.trial.id}: {' x '.join(map(str, axes))} on {mesh}"
        inputs = self.spread(candidate, mesh)
        results = as_tuple(sharded.run_as(candidate, self.trial.op, inputs, self.attrs))
        for result, wanted in zip(results, self.outputs, strict=True):
            assert_close(logical(result), wanted, label)
        for got, wanted in zip(self.differentiate(inputs), self.gradients, strict=True):
            if wanted is not None:
                assert_close(got, wanted, f"gradient of {label}")

    def check_all(self):
        for mesh in LINES:
            for signature in self.listed:
                if holds_on([signature], mesh):
                    self.check((signature,), mesh)
        for axes in itertools.product(self.listed, repeat=2):
            if holds_on(axes, GRID):
                self.check(axes, GRID)

    def left_out(self):
        """Unlisted signatures that hold when the op is simply run on each shard."""
        placement = Placement.of("cpu", range(3))
        listed = {signature.inputs for signature in self.listed}
        for sbps in itertools.product(*(every_sbp(x.ndim) for x in self.inputs)):
            if sbps in listed:
                continue
            layouts = [Layout(placement, (sbp,)) for sbp in sbps]
            pieces = [
                scatter(to_numpy(x), to, self.random)
                for x, to in zip(self.inputs, layouts, strict=True)
            ]
            try:
                found = {
                    rank: to_numpy(
                        self.trial.op(*(from_numpy(p[rank]) for p in pieces), **self.attrs)
                    )
                    for rank in placement.ranks
                }
            except OpError:
                continue
            for sbp in every_sbp(self.outputs[0].ndim):
                if is_whole(found, Layout(placement, (sbp,)), self.outputs[0]):
                    yield Signature(sbps, (sbp,))


def every_sbp(ndim):
    return [*map(split, range(ndim)), P, B]


def is_whole(pieces, layout, wanted):
    shapes = {rank: region_shape(region) for rank, region in regions(wanted.shape, layout).items()}
    if any(pieces[rank].shape != shape for rank, shape in shapes.items()):
        return False
    if layout.sbp == (B,):
        return all(np.allclose(piece, wanted, 1e-9, 1e-9) for piece in pieces.values())
    return np.allclose(join(pieces, layout), wanted, 1e-9, 1e-9)


def provable(op):
    """NaN and infinity are the subject of test_partial_sums.py."""
    return [
        trial
        for trial in precise_trials(op)
        if not op.is_rank_dependent
        and trial.inputs
        and all(np.isfinite(x.astype(float)).all() for x in trial.inputs.values())
    ]


def left_out_of(op):
    proof = Proof(provable(op)[0])
    is_searchable = len(proof.inputs) <= 3 and [y.dtype for y in proof.outputs] == [np.float64]
    return list(proof.left_out()) if is_searchable and Role.LIKE not in op.roles else []


@ops_with(provable)
def test_sharded_ops_give_the_single_device_result(op):
    for trial in provable(op):
        proof = Proof(trial)
        if op.sharding_rule:
            proof.check_all()
            continue
        # It is sharded op by op, so any layout of its inputs must do.
        placement = Placement.of("cpu", range(3))
        for _ in range(8):
            sbps = [every_sbp(x.ndim)[proof.random.integers(x.ndim + 2)] for x in proof.inputs]
            inputs = [
                x
                if x.is_literal
                else as_global(to_numpy(x), Layout(placement, (sbp,)), proof.random)
                for x, sbp in zip(proof.inputs, sbps, strict=True)
            ]
            label = f"{trial.id} from {sbps}"
            for y, wanted in zip(as_tuple(op(*inputs, **proof.attrs)), proof.outputs, strict=True):
                assert_close(logical(y), wanted, label)
            for got, wanted in zip(proof.differentiate(inputs), proof.gradients, strict=True):
                if wanted is not None:
                    assert_close(got, wanted, f"gradient of {label}")
    if op.sharding_rule and (missing := left_out_of(op)):
        warnings.warn(f"{op.name}: {'; '.join(map(str, missing))}", LeftOutSignature, stacklevel=1)


def test_a_planted_wrong_rule_fails(monkeypatch):
    monkeypatch.setattr(relu, "sharding_rule", lambda x: linear(P))
    with pytest.raises(AssertionError, match="relu/float64/matrix: P -> P"):
        Proof(provable(relu)[0]).check_all()


def test_a_valid_signature_that_is_left_out_is_reported(monkeypatch):
    assert left_out_of(matmul) == []
    rule = matmul.sharding_rule
    monkeypatch.setattr(matmul, "sharding_rule", lambda a, b: rule(a, b)[1:])
    assert list(map(str, left_out_of(matmul))) == ["S(0), B -> S(0)"]
