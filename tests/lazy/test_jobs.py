import numpy as np
import pytest
from support.jobs import Placeholder, sgd

import refflow.lazy as flow
from refflow.core.errors import RefflowError
from refflow.dist.world import world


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
