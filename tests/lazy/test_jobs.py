from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
from support.jobs import ListPlaceholder, Placeholder, config_with, job_of, ones, sgd

import refflow.lazy as flow
from refflow.core.errors import OpError, RefflowError
from refflow.dist.world import world
from refflow.lazy.framework.tracing import traced
from refflow.runtime.listening import Listener, listening


def test_a_job_is_traced_once_and_knows_its_splits():
    flow.config.gpu_device_num(2)
    axes = []

    @flow.global_function()
    def job(x: Placeholder((4, 6))):
        y = flow.transpose(x, [1, 0])
        axes.extend([x.split_axis, y.split_axis, flow.math.reduce_sum(x).split_axis])
        return {"total": flow.math.reduce_sum(y)}

    for fill in (1, 2):
        assert job(np.full((4, 6), fill, np.float32)).get()["total"].numpy().tolist() == [24 * fill]
    assert axes == [0, 1, flow.INVALID_SPLIT_AXIS]


def test_data_parallel_training_sends_no_activations():
    flow.config.gpu_device_num(4)

    @flow.global_function(type="train")
    def job(x: Placeholder((64, 8))):
        weight = flow.get_variable("weight", (8, 4), initializer=flow.ones_initializer())
        sgd(0.1).minimize(flow.math.reduce_mean(flow.math.tanh(flow.matmul(x, weight))))

    before = world().bytes_sent.total()
    job(np.ones((64, 8), np.float32))
    scattered_input, all_reduced_gradient = 48 * 8 * 4, 2 * 3 * (8 * 4 * 4)
    assert world().bytes_sent.total() - before == scattered_input + all_reduced_gradient


@pytest.mark.parametrize("devices", [1, 3])
def test_a_small_network_follows_tensorflow(devices):
    import tensorflow as tf

    flow.config.gpu_device_num(devices)
    random = np.random.default_rng(0)
    shapes = {"filters": (4, 3, 3, 2), "bias": (4,), "table": (7, 36), "dense": (36, 5)}
    start = {name: random.standard_normal(shape, np.float32) / 3 for name, shape in shapes.items()}
    images, ids = random.standard_normal((5, 5, 5, 2), np.float32), random.integers(7, size=5)
    labels = random.integers(5, size=5)

    @flow.global_function(type="train")
    def job(
        images: Placeholder((5, 5, 5, 2)),
        ids: Placeholder((5,), flow.int64),
        labels: Placeholder((5,), flow.int64),
    ) -> flow.typing.Numpy:
        splits = {"table": flow.distribute.split(0), "dense": flow.distribute.split(1)}
        v = {n: flow.get_variable(n, s, distribute=splits.get(n)) for n, s in shapes.items()}
        x = flow.nn.conv2d(images, v["filters"], 2, "SAME_UPPER", v["bias"], "NHWC")
        ids = flow.parallel_cast(ids, distribute=flow.distribute.broadcast())
        x = flow.reshape(flow.nn.relu(x), (5, -1)) + flow.gather(v["table"], ids)
        logits = flow.matmul(flow.nn.layer_norm(x), v["dense"])
        loss = flow.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
        sgd(0.05, momentum=0.9).minimize(loss)
        return loss

    flow.load_variables(start)
    v = {name: tf.Variable(array) for name, array in start.items()}
    optimizer = tf.keras.optimizers.SGD(0.05, momentum=0.9)
    for _ in range(3):
        with tf.GradientTape() as tape:
            x = (
                tf.nn.conv2d(images, tf.transpose(v["filters"], [1, 2, 3, 0]), 2, "SAME")
                + v["bias"]
            )
            x = tf.reshape(tf.nn.relu(x), (5, -1)) + tf.gather(v["table"] * 1, ids)
            logits = tf.keras.layers.LayerNormalization(epsilon=1e-5)(x) @ v["dense"]
            loss = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
            mean = tf.reduce_mean(loss)
        optimizer.apply(tape.gradient(mean, list(v.values())), list(v.values()))
        np.testing.assert_allclose(job(images, ids, labels), loss, rtol=1e-4, atol=1e-5)
    for name, variable in v.items():
        np.testing.assert_allclose(
            flow.get_all_variables()[name].numpy(), variable, rtol=1e-4, atol=1e-5
        )


def test_a_gradient_returns_across_placements():
    flow.config.gpu_device_num(4)

    @flow.global_function(type="train")
    def job(x: Placeholder((3,))):
        with flow.scope.placement("gpu", "0:0-1"):
            y = x * flow.get_variable("v", (3,), distribute=flow.distribute.split(0))
        with flow.scope.placement("cpu", ["0:2-3"]):
            sgd(3.0).minimize(y * 2)

    job(np.array([1, 2, 3], np.float32))
    assert flow.get_all_variables()["v"].numpy().tolist() == [-2, -4, -6]


def test_random_variables_do_not_depend_on_their_split():
    flow.config.gpu_device_num(3)

    @flow.global_function()
    def job() -> list[flow.typing.Numpy]:
        options = {"initializer": flow.random_normal_initializer(), "random_seed": 5}
        ways = [flow.distribute.broadcast(), flow.distribute.split(0), flow.distribute.split(1)]
        return [flow.get_variable(str(way), (4, 5), distribute=way, **options) for way in ways]

    whole, by_row, by_column = job()
    assert whole.std() > 0.5
    assert whole.tobytes() == by_row.tobytes() == by_column.tobytes()


def test_an_argument_of_another_shape_is_refused():
    @flow.global_function()
    def job(x: Placeholder((2, 3))):
        return x

    with pytest.raises(RefflowError, match=r"job: x must be float32\[2,3\], not float32\[3,2\]"):
        job(np.ones((3, 2), np.float32))


@pytest.mark.parametrize(("batch_axis", "split_axis"), [(1, 1), (None, flow.INVALID_SPLIT_AXIS)])
def test_an_argument_is_split_along_its_batch_axis(batch_axis, split_axis):
    flow.config.gpu_device_num(2)

    @flow.global_function()
    def job(x: flow.typing.Numpy.Placeholder((1, 2), batch_axis=batch_axis)):
        assert x.split_axis == split_axis
        return x

    assert job(np.float32([[1, 2]])).get().tolist() == [[1, 2]]


def history(body, *arrays, listens, **options):
    """What four calls give. A job is compiled at its second, unless a tool listens."""
    flow.clear_default_session()
    flow.config.gpu_device_num(2)
    flow.manual_seed(0)
    seen = []
    job = job_of(partial(body, seen), *arrays, type="train", config=config_with(**options))
    with listening(Listener()) if listens else nullcontext():
        for shift in range(4):
            seen.append(job(*(x + shift for x in arrays)))
    return seen, {name: x.numpy() for name, x in flow.get_all_variables().items()}


@pytest.mark.parametrize("mixes_precision", [False, True])
def test_a_compiled_job_gives_the_bits_of_a_plain_one(mixes_precision):
    def body(seen, x):
        with flow.experimental.scope.config(checkpointing=True):
            inner = flow.layers.dense(x, 3, kernel_initializer=flow.random_normal_initializer())
            y = flow.nn.dropout(flow.layers.batch_normalization(inner), 0.5)
        with flow.scope.mirrored_view():
            y = y * flow.math.reduce_mean(y)
        y += flow.cast(flow.cast(inner * 4, flow.int32), flow.float32)
        flow.watch(y, lambda blob: seen.append(blob.numpy()))
        flow.watch_diff(inner, lambda gradient: seen.append(gradient.numpy()))
        flow.assign(calls := ones("calls", 1, trainable=False), calls + 1)
        scaling = flow.optimizer.loss_scale.dynamic_loss_scale(4, increment_period=1)
        sgd(0.01, loss_scale_policy=scaling).minimize(y * y)
        return y

    x = np.random.default_rng(0).standard_normal((4, 5), np.float32)
    plain, compiled = (
        history(body, x, listens=listens, enable_auto_mixed_precision=mixes_precision)
        for listens in (True, False)
    )
    np.testing.assert_equal(compiled, plain)
    assert (len(plain[0]), plain[1]["calls"]) == (12, 5)


def test_a_compiled_job_no_longer_calls_its_functions():
    shapes = []

    @traced
    def doubled(x):
        shapes.append(x.shape)
        return x + x

    @flow.global_function()
    def job(x: ListPlaceholder((4,))) -> flow.typing.ListNumpy:
        return doubled(x)

    for size in (2, 2, 2, 3, 2):
        assert job([np.ones(size)])[0].tolist() == [2] * size
    assert shapes == [(4,), (2,), (2,), (3,)]


def test_a_fault_in_a_compiled_job_names_the_function_and_the_line():
    job = job_of(lambda x: flow.math.mod(x, x), np.int32([1]))
    job(np.int32([1])), job(np.int32([1]))
    with pytest.raises(OpError, match=r"mod: integer division by zero.*test_jobs.py"):
        job(np.int32([0]))
