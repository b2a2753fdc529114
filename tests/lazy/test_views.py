"""Placeholders and annotations, the mirrored view, dynamic shapes and eager execution."""

import typing

import numpy as np
import pytest
from support.jobs import ListPlaceholder, Placeholder, config_with, ones, run, sgd, variable

import refflow.lazy as flow
from refflow.core.errors import OpError, RefflowError
from refflow.dist.world import world

tp = flow.typing
MIRRORED = config_with(default_logical_view=flow.scope.mirrored_view())
ROWS = np.arange(12, dtype=np.float32).reshape(4, 3)


def test_results_come_in_their_annotated_form():
    @flow.global_function()
    def nested(
        pair: typing.Tuple[Placeholder((2,)), Placeholder((2,))],  # noqa: UP006
    ) -> tuple[tp.Numpy, dict[str, list[tp.ListNumpy]]]:
        return pair[0], {"sums": [pair[0] + pair[1]]}

    @flow.global_function()
    def later(x: Placeholder((2,))) -> tp.Callback[tp.Numpy]:
        return -x

    @flow.global_function()
    def plain(x=flow.FixedTensorDef((2,))):  # noqa: B008
        return x

    x, seen = np.float32([1, 2]), []
    first, rest = nested((x, 2 * x))
    assert (first.tolist(), rest["sums"][0][0].tolist()) == ([1, 2], [3, 6])
    later(x)(seen.append)
    plain(x).async_get(seen.append)
    assert (seen[0] + seen[1]).tolist() == [0, 0]
    assert (seen[1].mean(), seen[1][1], len(seen[1])) == (1.5, 2, 2)


def test_mirrored_devices_have_their_own_shapes_and_share_a_variable():
    flow.config.gpu_device_num(2)
    gradients = []

    @flow.global_function("train", MIRRORED)
    def job(x: ListPlaceholder((5, 3))) -> tuple[tp.ListNumpy, tp.ListNumpy]:
        y = flow.reshape(x * ones("w", 3), (-1,))
        flow.watch_diff(y, lambda blob: gradients.append(blob.numpy_list()))
        sgd(1.0).minimize(y)
        return y, flow.math.reduce_mean(y)

    flat, means = job([ROWS[:1], ROWS[1:]])
    assert [part.tolist() for part in flat] == [[0, 1, 2], list(range(3, 12))]
    assert [mean.item() for mean in means] == [1, 7]
    assert [part.shape for part in gradients[0]] == [(3,), (9,)]
    np.testing.assert_allclose(variable("w"), 1 - ROWS.sum(0) / 12)


def test_the_views_meet_along_the_first_axis():
    flow.config.gpu_device_num(2)

    def body(x):
        with flow.scope.mirrored_view():
            own = flow.cast_to_current_logical_view(x)
            assert own.shape == (2, 3)
            sums = flow.math.reduce_sum(own, axis=0, keepdims=True)
        return flow.identity(sums)

    assert run(body, ROWS).tolist() == [[3, 5, 7], [15, 17, 19]]


def test_padding_and_slices_follow_the_shape_of_each_call():
    @flow.global_function(function_config=MIRRORED)
    def job(x: ListPlaceholder((1, 1, 1, 9))) -> tp.ListNumpy:
        sums = flow.nn.conv2d(x, flow.ones((1, 1, 1, 3)), (1, 2), "SAME")
        return flow.reverse(flow.flatten(sums), 0)

    assert job([np.ones((1, 1, 1, 5))])[0].tolist() == [2, 3, 2]
    assert job([np.ones((1, 1, 1, 4))])[0].tolist() == [3, 2]
    with pytest.raises(RefflowError, match=r"at most float32\[1,1,1,9\], not float64\[1,1,1,10\]"):
        job([np.ones((1, 1, 1, 10))])


def test_a_shape_can_depend_on_the_data():
    flow.config.gpu_device_num(2)

    @flow.global_function()
    def job(x: Placeholder((4, 3))) -> tp.ListNumpy:
        return flow.gather_nd(x, flow.argwhere(x > 8)) * 2

    assert job(ROWS)[0].tolist() == [18, 20, 22]
    assert job(ROWS - 2)[0].tolist() == [18]
    assert job(0 * ROWS)[0].tolist() == []


def test_pieces_of_a_blob_stay_on_their_devices():
    flow.config.gpu_device_num(2)

    def body():
        w = ones("w", 4, distribute=flow.distribute.split(0))
        squares = flow.advanced.distribute_map(w, lambda piece: piece * piece)
        sgd(1.0).minimize(squares)

    before = world().bytes_sent.total()
    run(body, type="train")
    assert world().bytes_sent.total() == before
    assert variable("w").tolist() == [0.5] * 4


def test_clones_sum_their_gradients():
    flow.config.gpu_device_num(3)

    def body():
        total = flow.advanced.distribute_add(flow.advanced.distribute_clone(ones("w", 1)))
        sgd(1.0).minimize(total)
        return total

    assert (run(body, type="train"), variable("w")) == (3, -2)


def test_eager_execution_shows_values_and_trains(monkeypatch):
    monkeypatch.setattr("refflow.lazy.framework.session.environment.is_eager", True)
    seen = []

    @flow.global_function("train")
    def job(x: Placeholder((1,))):
        loss = x * ones("w", 1)
        seen.append(loss.numpy().item())
        sgd(0.25, momentum=0.5).minimize(loss)

    for _ in range(3):
        job(np.ones(1))
    assert seen == [1, 0.75, 0.375]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: flow.matmul(x, x), r"matmul: .*float32\[4,3\]"),
        (lambda x: flow.math.reduce_sum(x, axis=2), "reduce_sum: axis 2 is out of range"),
        (lambda x: x + flow.cast(x, flow.int32), r"add: .*int32\[4,3\]"),
        (lambda x: flow.squeeze(x, [0]), r"squeeze: .*float32\[4,3\]"),
        (lambda x: flow.gather(x, flow.cast(x, flow.int32)), r"gather: index \d+ "),
        (lambda x: flow.slice(x, (5, 0), (1, 1)), "slice: 5:"),
        (lambda x: flow.nn.dropout(x, 1.5), "dropout.*1.5"),
        (lambda x: flow.assign(ones("w", 2), x), r"assign: the variable w is float32\[2\]"),
        (lambda x: flow.acc(flow.repeat(x, 3), 2), "acc"),
        (lambda x: flow.nn.relu(ROWS), "relu: .*ndarray"),
        (lambda x: flow.nn.conv2d(x, ROWS, 1, "SAME"), "conv2d: .*ndarray"),
        (lambda x: flow.layers.dense(ROWS, 2), "blob is needed here, not ndarray"),
    ],
)
def test_an_error_names_the_op_the_values_and_the_line(body, message):
    with pytest.raises(OpError, match=message) as caught:
        run(body, ROWS)
    assert f"{__file__}:{body.__code__.co_firstlineno}" in str(caught.value)


def test_an_argument_is_not_rounded_to_fit():
    @flow.global_function()
    def job(x: Placeholder((1,), flow.int32)) -> tp.Numpy:
        return x

    assert job(np.array([3.0])) == 3
    for wrong in (2.5, 2**40):
        with pytest.raises(RefflowError, match=r"x must be int32\[1\]"):
            job(np.array([wrong]))


def test_only_options_that_tune_speed_are_ignored():
    flow.config.collective_boxing.nccl_fusion_threshold_mb(8)
    config = config_with(cudnn_conv_force_fwd_algo=0)
    with pytest.raises(AttributeError, match="not built the function option all_reduce_fp16"):
        config.all_reduce_fp16()
    with pytest.raises(AttributeError, match=r"not built flow\.config\.load_library"):
        flow.config.load_library("mine.so")


def test_pieces_join_though_mixed_precision_has_made_only_one_half():
    flow.config.gpu_device_num(2)

    def body(x):
        half, _ = flow.advanced.distribute_split(flow.matmul(x, ones("w", 3, 3)))
        return flow.advanced.distribute_concat([half, flow.advanced.distribute_split(x)[1]])

    joined = run(body, ROWS, config=config_with(enable_auto_mixed_precision=True))
    assert joined.tolist() == [[3] * 3, [12] * 3, *ROWS[2:].tolist()]
