"""Optimizers, schedules, accumulation, recomputation and mixed precision."""

import numpy as np
import pytest
import tensorflow as tf
from support.jobs import Placeholder, config_with, constant_rate, job_of, ones, run, sgd, variable

import refflow.lazy as flow
from refflow.core.errors import RefflowError
from refflow.runtime.listening import Listener, listening

optimizer, keras = flow.optimizer, tf.keras.optimizers
RATE = constant_rate(0.1)
START = np.random.default_rng(0).standard_normal((4, 3), np.float32)
BATCH = np.random.default_rng(1).standard_normal((6, 4), np.float32)


class Calls(Listener):
    def __init__(self):
        self.calls = []

    def called(self, call):
        self.calls.append(call)

    def of(self, name):
        return [call for call in self.calls if call.op.name == name]


def trained(minimize, config=None, steps=3, **options):
    def body(x):
        weight = flow.get_variable("weight", START.shape, **options)
        minimize(flow.math.square(flow.matmul(x, weight)))

    job = job_of(body, BATCH, type="train", config=config)
    flow.load_variables({"weight": START})
    for _ in range(steps):
        job(BATCH)
    return variable("weight")


def trained_by_keras(theirs, penalty=lambda weight: 0):
    weight = tf.Variable(START)
    for _ in range(3):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((BATCH @ weight) ** 2) + penalty(weight)
        theirs.apply([tape.gradient(loss, weight)], [weight])
    return weight.numpy()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (optimizer.SGD(RATE), keras.SGD(0.1, 0.9)),
        (optimizer.SGDW(RATE, momentum=0, weight_decay=0.5), keras.SGD(0.1, weight_decay=0.5)),
        (optimizer.SGDW(RATE, weight_decay=0.5, weight_decay_excludes="^w"), keras.SGD(0.1, 0.9)),
        (optimizer.SGD(RATE, loss_scale_factor=64), keras.SGD(0.1, 0.9)),
        (optimizer.Adam(RATE, 0.5, 0.9, do_bias_correction=True), keras.Adam(0.1, 0.5, 0.9, 1e-8)),
        (optimizer.LazyAdam(RATE), keras.Adam(0.1, epsilon=1e-8)),
        (
            optimizer.AdamW(RATE, do_bias_correction=True, weight_decay=0.5),
            keras.AdamW(0.1, 0.5, epsilon=1e-8),
        ),
        (optimizer.LAMB(RATE), keras.Lamb(0.1, epsilon=1e-6)),
        (optimizer.RMSProp(RATE, 0.9, 0.1), keras.RMSprop(0.1, 0.9, epsilon=0.1)),
        (optimizer.RMSProp(RATE, 0.9, 0.1, True), keras.RMSprop(0.1, 0.9, 0, 0.1, centered=True)),
        (
            sgd(0.1, grad_clipping=optimizer.grad_clipping.by_global_norm(0.25)),
            keras.SGD(0.1, global_clipnorm=0.25),
        ),
    ],
    ids=lambda one: type(one).__name__,
)
def test_an_optimizer_of_a_split_variable_follows_keras(ours, theirs):
    flow.config.gpu_device_num(3)
    found = trained(ours.minimize, distribute=flow.distribute.split(0))
    np.testing.assert_allclose(found, trained_by_keras(theirs), rtol=1e-4, atol=1e-5)


def test_lars_scales_its_step_by_the_norms():
    gradient = 2 * BATCH.T @ (BATCH @ START) / 18
    trust = 0.5 * np.linalg.norm(START) / np.linalg.norm(gradient)
    found = trained(optimizer.LARS(RATE, lars_coefficient=0.5).minimize, steps=1)
    np.testing.assert_allclose(found, START - 0.1 * trust * gradient, atol=1e-6)


def test_a_regularizer_adds_its_gradient():
    found = trained(sgd(0.1).minimize, regularizer=flow.regularizers.l1_l2(0.1, 0.2))
    expected = trained_by_keras(keras.SGD(0.1), lambda w: 0.1 * tf.reduce_sum(abs(w) + w * w))
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (optimizer.CosineScheduler(2, 6, 0.1), keras.schedules.CosineDecay(2.0, 6, 0.1)),
        (optimizer.ExponentialScheduler(2, 3, 0.5), keras.schedules.ExponentialDecay(2.0, 3, 0.5)),
        (
            optimizer.InverseTimeScheduler(2, 3, 0.5, True),
            keras.schedules.InverseTimeDecay(2.0, 3, 0.5, True),
        ),
        (
            optimizer.PolynomialScheduler(2, 4, 0.1, 2),
            keras.schedules.PolynomialDecay(2.0, 4, 0.1, 2),
        ),
        (
            optimizer.PiecewiseScalingScheduler(2, [2, 5], [0.5, 0.1]),
            keras.schedules.PiecewiseConstantDecay([2, 5], [2.0, 1.0, 0.2]),
        ),
        (
            optimizer.LinearCosineScheduler(2, 6),
            lambda step: tf.compat.v1.train.linear_cosine_decay(2.0, step, 6)(),
        ),
        (
            optimizer.NaturalExpScheduler(2, 3, 0.5),
            lambda step: tf.compat.v1.train.natural_exp_decay(2.0, step, 3, 0.5)(),
        ),
    ],
)
def test_a_schedule_follows_tensorflow(ours, theirs):
    rates = [[ours.rate(step), float(theirs(step))] for step in range(9)]
    np.testing.assert_allclose(*np.transpose(rates), rtol=1e-5)


def test_the_older_spelling_trains_with_a_warm_up():
    config = flow.FunctionConfig()
    config.train.primary_lr(1.0)
    config.train.secondary_lr(2.0)
    warmup = {"linear_conf": {"warmup_batches": 2, "start_multiplier": 0.5}}
    config.train.model_update_conf({"naive_conf": {}, "warmup_conf": warmup})

    @flow.global_function(config)
    def job():
        flow.losses.add_loss(ones("w", 1) + ones("b", 1, model_name="bias"))

    flow.train.CheckPoint().init()
    for _ in range(3):
        job()
    assert (variable("w"), variable("b")) == (1 - 2.25, 1 - 4.5)


def test_optimizers_combine_and_a_blob_can_be_the_rate():
    def body(rate):
        loss = ones("a", 1) + ones("b", 1) + ones("left", 1)
        fed = optimizer.SGD(optimizer.CustomScheduler(rate.logical_blob_name), variables=["b"])
        optimizer.CombinedOptimizer([sgd(0.5, variables=["a"]), fed]).minimize(loss)

    run(body, np.float32([3]), type="train")
    assert [variable(name).item() for name in ("a", "b", "left")] == [0.5, -2, 1]


def test_a_sparse_variable_keeps_the_rows_that_a_step_does_not_read():
    config = config_with(indexed_slices_optimizer_conf={"include_op_names": {"op_name": ["table"]}})

    def body(ids):
        sgd(1.0, momentum=0.5).minimize(flow.gather(ones("table", 3, 1), ids))

    job = job_of(body, [0], type="train", config=config)
    for row in (0, 1, 0):
        job([row])
    assert variable("table").ravel().tolist() == [-1.5, 0, 1]


@pytest.mark.parametrize("way", ["repeat", "option"])
def test_accumulated_gradients_are_those_of_the_whole_batch(way):
    flow.config.gpu_device_num(2)
    config, pieces = flow.FunctionConfig(), 3 if way == "repeat" else 1
    config.train.num_gradient_accumulation_steps(3 // pieces)

    def body(x):
        weight = flow.repeat(flow.get_variable("weight", START.shape), pieces)
        rows = flow.reshape(flow.unpack(x, pieces), (6 // pieces, 4))
        y = flow.pack(flow.matmul(rows, weight), pieces)
        sgd(0.1).minimize(y * y)
        return y

    job = job_of(body, BATCH, type="train", config=config)
    flow.load_variables({"weight": START})
    with listening(heard := Calls()):
        np.testing.assert_allclose(job(BATCH), BATCH @ START, atol=1e-6)
    assert [call.inputs[0].shape for call in heard.of("matmul") if call.phase == "forward"] == [
        (2, 4)
    ] * 3
    job(BATCH), job(BATCH)
    np.testing.assert_allclose(variable("weight"), trained_by_keras(keras.SGD(0.1)), atol=1e-6)


def test_checkpointing_recomputes_with_the_same_mask_and_counts_a_batch_once():
    def outcome(checkpointing):
        flow.clear_default_session()
        flow.manual_seed(0)
        seen = []

        def body(x):
            with flow.experimental.scope.config(checkpointing=checkpointing):
                inner = flow.math.sin(x * ones("w", 4))
                y = flow.nn.dropout(flow.layers.batch_normalization(inner), 0.5)
            flow.watch_diff(inner, lambda gradient: seen.append(gradient.numpy()))
            sgd(1.0).minimize(y * y)

        with listening(heard := Calls()):
            run(body, BATCH, type="train")
        return len(heard.of("sin")), [*seen, variable("w"), variable("BatchNorm-moving_mean")]

    (once, kept), (twice, recomputed) = outcome(False), outcome(True)
    assert (once, twice) == (1, 2)
    np.testing.assert_equal(recomputed, kept)
    np.testing.assert_allclose(kept[2], 0.01 * np.sin(BATCH).mean(0), atol=1e-7)


def test_mixed_precision_multiplies_in_half_and_keeps_float_variables():
    def body(x):
        y = flow.math.relu(flow.matmul(x, ones("w", 4, 3)))
        assert y.dtype is flow.float32
        sgd(0.1).minimize(flow.math.exp(y))
        return y

    with listening(heard := Calls()):
        y = run(body, BATCH, type="train", config=config_with(enable_auto_mixed_precision=True))
    used = [heard.of(name)[0].inputs[0].dtype for name in ("matmul", "relu", "exp", "sgd_update")]
    assert used == [flow.float16, flow.float16, flow.float32, flow.float32]
    assert y.dtype == np.float32
    np.testing.assert_allclose(y[:, 0], BATCH.sum(1).clip(0), atol=4e-3)


def test_a_dynamic_loss_scale_skips_overflows_and_then_grows():
    policy = optimizer.loss_scale.dynamic_loss_scale(2**17, increment_period=2)

    @flow.global_function("train")
    def job(x: Placeholder((1,))):
        half = flow.cast(x * ones("w", 1), flow.float16)
        sgd(0.25, loss_scale_policy=policy).minimize(flow.cast(half, flow.float32))

    states = []
    for _ in range(4):
        job(np.ones(1))
        states.append((variable("w").item(), variable("System-Train-DynamicLossScale-LossScale")))
    assert states == [(1, 2**16), (1, 2**15), (0.75, 2**15), (0.5, 2**16)]


@pytest.mark.parametrize(
    ("kind", "body", "message"),
    [
        ("train", lambda: ones("w", 1), "never calls"),
        ("predict", lambda: flow.losses.add_loss(ones("w", 1)), "needs an optimizer"),
        ("train", lambda: sgd(1, variables=["v"]).minimize(ones("w", 1)), "no variable named v"),
        ("train", lambda: sgd(1).minimize([ones("w", 1), ones("v", 2)]), "differ in their number"),
    ],
)
def test_a_job_that_cannot_train_is_refused(kind, body, message):
    with pytest.raises(RefflowError, match=message):
        run(body, type=kind)


def test_a_gradient_passes_through_integers_truncated():
    def body(factors):
        doubled = 2 * flow.cast(ones("w", 2), flow.int32)
        sgd(2).minimize(flow.cast(doubled, flow.float) * factors)

    run(body, np.float32([0.9, 3.5]), type="train")
    assert variable("w").tolist() == [1, 1 - 2 * 3]


@pytest.mark.parametrize(
    "carrier",
    [
        lambda x: flow.squeeze(flow.expand_dims(x, 0), [0]),
        lambda x: flow.math.relu(flow.math.negative(-x)),
        lambda x: flow.math.reduce_sum(flow.stack([x]), 0),
        lambda x: flow.slice(flow.concat([x, x], 0), [0], [2]),
    ],
)
def test_functions_that_declare_it_carry_a_gradient_through_integers(carrier):
    def body(factors):
        whole = carrier(flow.cast(ones("w", 2), flow.int32))
        sgd(2).minimize(flow.cast(whole, flow.float) * factors)

    run(body, np.float32([0.9, 3.5]), type="train")
    assert variable("w").tolist() == [1, 1 - 3]


def test_a_model_trains_validates_and_saves(tmp_path):
    class Line(flow.Model):
        def forward(self, x):
            return x * ones("slope", 1)

        def training_step(self, batch, optimizer_idx):
            return flow.nn.MSELoss(self(batch[0]), batch[1])

        def validation_step(self, batch):
            return self(batch[0])

        def configure_optimizers(self):
            return sgd(0.25)

    class Points(flow.model.NumpyDataModule):
        def forward(self, step_idx=0, optimizer_idx=0):
            return np.float32([1]), np.float32([9])

    class Recorder(flow.model.Callback):
        def on_validation_step_end(self, outputs, step_idx):
            seen.append((step_idx, outputs.item()))

    seen, files = [], flow.model.CheckpointConfig()
    training, validation = flow.model.TrainingConfig(), flow.model.ValidationConfig()
    training.config_data(Points())
    validation.config_data(Points())
    validation.config_step_interval(2)
    files.config_save(tmp_path / "line", 3)
    Line().fit(training, validation, files, Recorder(), max_steps=4)
    assert seen == [(1, 7), (3, 8.5)]
    assert flow.checkpoint.get(tmp_path / "line-2")["slope"].numpy() == 8
