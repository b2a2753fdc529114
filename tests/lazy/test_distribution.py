"""Casts between SBPs, the gradients that pass through them, and sharded state."""

import numpy as np
import pytest
from support.jobs import config_with, constant_rate, job_of, ones, run, sgd, variable

import refflow.lazy as flow
from refflow.core.errors import DistributionError
from refflow.dist.world import world
from refflow.runtime.host import shards_of
from refflow.runtime.listening import Listener, listening

split, broadcast = flow.distribute.split, flow.distribute.broadcast()
X = np.arange(24, dtype=np.float32).reshape(4, 6)


class BackwardCasts(Listener):
    def __init__(self):
        self.sbps = []

    def called(self, call):
        if call.op.name == "relayout" and call.phase == "backward":
            self.sbps.append(list(call.results[0].layout.sbp))


def backward_casts(body):
    with listening(heard := BackwardCasts()):
        run(body, X, type="train")
    np.testing.assert_allclose(variable("w"), 1 - X)
    return heard.sbps


def shard_shapes(name):
    value = flow.get_all_variables()[name].variable.read()
    return {rank: shard.shape for rank, shard in shards_of(value).items()}


@pytest.mark.parametrize("gradient", [split(1), broadcast], ids=str)
def test_parallel_cast_sends_the_gradient_back_as_it_is_told(gradient):
    flow.config.gpu_device_num(2)

    def body(x):
        w = ones("w", 4, 6, distribute=gradient)
        rows = flow.parallel_cast(w, distribute=split(0), gradient_distribute=gradient)
        assert rows.split_axis == 0
        sgd(24).minimize(rows * x)

    assert backward_casts(body) == [[gradient]]


@pytest.mark.parametrize(
    ("mode", "manual", "expected"),
    [
        ("restore", None, [["S(1)", "B"]]),
        ("identity", None, [["S(1)", "B"]]),
        ("manual", ["B", "S(0)"], [["B", "S(0)"], ["S(1)", "B"]]),
    ],
)
def test_a_hierarchical_cast_follows_its_grad_mode(mode, manual, expected):
    flow.config.machine_num(2)
    flow.config.gpu_device_num(2)

    def body(x):
        with flow.scope.placement("gpu", ["0:0-1", "1:0-1"], (2, 2)):
            w = ones("w", 4, 6, nd_sbp=["S(1)", "B"])
            tiles = flow.hierarchical_parallel_cast(w, ["S(0)", "S(1)"], mode, manual)
            sgd(24).minimize(tiles * flow.hierarchical_parallel_cast(x, ["S(0)", "S(1)"]))

    assert backward_casts(body) == expected


def test_with_distribute_chooses_the_signature():
    flow.config.gpu_device_num(2)

    def body(x):
        w = ones("w", 6, 2)
        by_column = flow.matmul(x.with_distribute(broadcast), w.with_distribute(split(1)))
        by_depth = flow.matmul(x.with_distribute(split(1)), w.with_distribute(split(0)))
        assert [flow.matmul(x, w).split_axis, by_column.split_axis] == [0, 1]
        assert by_depth.sample.layout.sbp == ("P",)
        return by_column, by_depth

    for product in run(body, X):
        assert product.tolist() == (X @ np.ones((6, 2))).tolist()


def test_an_impossible_split_names_the_shape():
    with pytest.raises(DistributionError, match=r"\(4, 6\) has no axis for S\(2\)"):
        run(lambda x: flow.parallel_cast(x, distribute=split(2)), X)


@pytest.mark.parametrize(
    ("mode", "distribute", "shapes"),
    [
        (None, split(1), {0: (4, 3), 1: (4, 3)}),
        ("distributed_split", broadcast, {0: (2, 6), 1: (2, 6)}),
        ("non_distributed", broadcast, {0: (4, 6)}),
    ],
)
def test_optimizer_state_is_sharded(mode, distribute, shapes):
    flow.config.gpu_device_num(2)
    config = config_with(optimizer_placement_optimization_threshold=1)
    if mode:
        config.optimizer_placement_optimization_mode(mode)

    def body(x):
        adam = flow.optimizer.Adam(constant_rate(0.5), do_bias_correction=True)
        adam.minimize(ones("w", 4, 6, distribute=distribute) * (x + 1))

    run(body, X, type="train", config=config)
    assert shard_shapes("w-m") == shard_shapes("w-v") == shapes
    np.testing.assert_allclose(variable("w"), 0.5, rtol=1e-5)


def test_the_global_norm_counts_each_element_once():
    """The gradients are (3, 3, 3), (2, 2) and (1,), whose joint norm is 6."""
    flow.config.gpu_device_num(4)

    def body():
        terms = [3 * flow.math.reduce_sum(ones("split", 3, distribute=split(0)))]
        terms.append(2 * flow.math.reduce_sum(ones("copied", 2)))
        with flow.scope.placement("cpu", "0:2-3"):
            terms.append(ones("elsewhere", 1))
        sgd(1, grad_clipping=flow.optimizer.grad_clipping.by_global_norm(1.5)).minimize(sum(terms))

    run(body, type="train")
    found = [variable(name).tolist() for name in ("split", "copied", "elsewhere")]
    assert found == [[0.25] * 3, [0.5] * 2, [0.75]]


def test_a_column_then_row_parallel_step_sends_two_all_reduces():
    flow.config.gpu_device_num(2)

    def body():
        x = flow.parallel_cast(ones("x", 4, 6), gradient_distribute=broadcast)
        hidden = flow.math.gelu(flow.matmul(x, ones("up", 6, 8, distribute=split(1))))
        y = flow.matmul(hidden, ones("down", 8, 6, distribute=split(0)))
        sgd(0.1).minimize(flow.parallel_cast(y, distribute=broadcast))

    job, before = job_of(body, type="train"), world().bytes_sent.total()
    job()
    assert world().bytes_sent.total() - before == 2 * (2 * X.nbytes)


def test_the_older_keywords_give_the_same_layouts():
    flow.config.gpu_device_num(2)

    def body(x):
        w = ones("w", 4, 6, parallel_distribution=["S(1)"])
        rows = flow.hierarchical_parallel_cast(
            w, parallel_distribution=["S(0)"], grad_mode="manual", grad_parallel_distribution=["B"]
        )
        assert (w.split_axis, rows.split_axis) == (1, 0)
        assert ones("v", 2, nd_sbp=[]).split_axis == flow.INVALID_SPLIT_AXIS
        sgd(24).minimize(rows * x)

    assert backward_casts(body)[0] == [broadcast]
