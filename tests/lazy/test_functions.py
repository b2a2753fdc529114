"""How the functions and layers read their arguments. The ops' own tests cover the arithmetic."""

import numpy as np
import pytest
import tensorflow as tf
from support.jobs import job_of, ones, run, sgd, variable

import refflow.lazy as flow
from refflow.core.errors import OpError, RefflowError

random = np.random.default_rng(0)
IMAGES = random.standard_normal((4, 5, 6, 3), np.float32)
FILTERS = random.standard_normal((3, 2, 3, 3), np.float32)
MATRIX = random.standard_normal((4, 6), np.float32)
LABELS = np.int32([5, 0, 2, 2])
nn, math = flow.nn, flow.math

AGAINST_TENSORFLOW = {
    "conv": (
        lambda x, w: nn.compat_conv2d(x, w, 2, "SAME", "NHWC"),
        lambda x, w: tf.nn.conv2d(x, tf.transpose(w, (1, 2, 3, 0)), 2, "SAME"),
        IMAGES,
        FILTERS,
    ),
    "conv-same-pads-before": (
        lambda x, w: nn.conv2d(x, w, 1, "SAME", data_format="NHWC"),
        lambda x, w: tf.nn.conv2d(
            x, tf.transpose(w, (1, 2, 3, 0)), 1, [[0, 0], [1, 0], [1, 1], [0, 0]]
        ),
        IMAGES,
        FILTERS,
    ),
    "conv-transpose": (
        lambda x, w: nn.conv2d_transpose(x, w, (4, 10, 11, 3), 2, "SAME", "NHWC"),
        lambda x, w: tf.nn.conv2d_transpose(x, tf.transpose(w, (1, 2, 3, 0)), (4, 10, 11, 3), 2),
        IMAGES,
        FILTERS,
    ),
    "avg-pool": (
        lambda x: nn.avg_pool2d(x, 3, 2, "SAME_UPPER", "NHWC"),
        lambda x: tf.nn.avg_pool2d(x, 3, 2, "SAME"),
        IMAGES,
    ),
    "max-pool-1d": (
        lambda x: nn.max_pool1d(x, 2, 2, "SAME_UPPER"),
        lambda x: tf.nn.max_pool1d(x, 2, 2, "SAME"),
        IMAGES[..., 0],
    ),
    "upsample": (
        lambda x: flow.layers.upsample_2d(x, (2, 3), data_format="NHWC", interpolation="bilinear"),
        lambda x: tf.image.resize(x, (10, 18)),
        IMAGES,
    ),
    "group-norm": (
        lambda x: nn.GroupNorm(x, 1, affine=False),
        lambda x: tf.keras.layers.LayerNormalization([1, 2, 3], 1e-5)(x),
        IMAGES,
    ),
    "reflect": (
        lambda x: flow.reflection_pad2d(x, [1, 2, 0, 3]),
        lambda x: tf.pad(x, [[0, 0], [0, 0], [0, 3], [1, 2]], "REFLECT"),
        IMAGES,
    ),
    "slice": (
        lambda x: flow.slice_v2(x, [(None, None, -2), (-5, 4, None)]),
        lambda x: x[::-2, -5:4],
        MATRIX,
    ),
    "batch-gather": (
        lambda x, i: flow.gather(x, i, batch_dims=1),
        lambda x, i: tf.gather(x, i, batch_dims=1),
        MATRIX,
        LABELS[:, None],
    ),
    "segments": (
        lambda x, i: math.unsorted_segment_sum(x, i, 7),
        lambda x, i: tf.math.unsorted_segment_sum(x, i, 7) * 1,
        MATRIX,
        LABELS,
    ),
    "std": (lambda x: math.reduce_std(x, 0), lambda x: tf.math.reduce_std(x, 0), MATRIX),
    "full-reduction": (math.reduce_logsumexp, lambda x: tf.reduce_logsumexp(x)[None], MATRIX),
    "polyval": (lambda x: math.polyval([2, 1, 3], x), lambda x: 2 * x * x + x + 3, MATRIX),
    "numbers": (lambda x: 1 - 2 / x / np.float32(4), lambda x: 1 - 0.5 / x, MATRIX),
    "arc-loss": (
        lambda x, i: flow.arc_loss(math.tanh(x), i, margin=0.5),
        lambda x, i: tf.cos(tf.acos(tf.tanh(x)) + 0.5 * tf.one_hot(i, 6)),
        MATRIX,
        LABELS,
    ),
    "positive-weight": (
        lambda x: nn.BCEWithLogitsLoss(x, flow.ones((4, 6)) / 4, None, flow.ones((6,)) * 3, "none"),
        lambda x: tf.nn.weighted_cross_entropy_with_logits(tf.fill((4, 6), 0.25), x, 3),
        MATRIX,
    ),
}


@pytest.mark.parametrize("name", AGAINST_TENSORFLOW)
def test_a_function_and_its_gradient_follow_tensorflow(name):
    ours, theirs, first, *rest = AGAINST_TENSORFLOW[name]
    flow.config.gpu_device_num(2)
    with tf.GradientTape() as tape:
        tape.watch(x := tf.constant(first))
        expected = theirs(x, *rest)
    cotangent, gradients = random.standard_normal(expected.shape, np.float32), []

    def body(dy, x, *others):
        x *= ones("one", 1)
        flow.watch_diff(x, gradients.append)
        y = ours(x, *others)
        sgd(0).minimize(y * dy)
        return y

    found = run(body, cotangent, first, *rest, type="train")
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5, strict=True)
    wanted = tf.convert_to_tensor(tape.gradient(expected, x, tf.constant(cotangent)))
    np.testing.assert_allclose(gradients[0].numpy(), wanted, rtol=1e-3, atol=1e-5)


def test_results_have_oneflows_dtypes():
    def body(x, i):
        return [x > 0, math.reduce_any(i), flow.argsort(x), flow.one_hot(i, 6), i / 2, i * 2.9]

    results = run(body, MATRIX, LABELS)
    assert [x.dtype.name for x in results] == ["int8"] * 2 + ["int32"] * 4
    assert (results[4].tolist(), results[5].tolist()) == ([2, 0, 1, 1], [10, 0, 4, 4])


@pytest.mark.parametrize(("device", "groups", "correction"), [("gpu", 2, 1), ("cpu", 1, 0)])
def test_batch_normalization_takes_its_statistics_as_oneflow_does(device, groups, correction):
    getattr(flow.config, f"{device}_device_num")(2)

    def body(x):
        y = flow.layers.batch_normalization(x, momentum=0.5, epsilon=0.1)
        if flow.current_global_function_desc().IsTrainable():
            sgd(0).minimize(y)
        return y

    train, predict = job_of(body, MATRIX, type="train"), job_of(body, MATRIX)
    parts = np.split(MATRIX, groups)
    expected = np.concatenate([(x - x.mean(0)) / np.sqrt(x.var(0) + 0.1) for x in parts])
    np.testing.assert_allclose(train(MATRIX), expected, atol=1e-5)
    mean, variance = parts[0].mean(0) / 2, (1 + parts[0].var(0, ddof=correction)) / 2
    np.testing.assert_allclose(
        predict(MATRIX), (MATRIX - mean) / np.sqrt(variance + 0.1), atol=1e-5
    )


def test_the_gradient_layers_agree_with_tensorflow():
    gamma, dy = MATRIX[0], MATRIX[::-1].copy()
    with tf.GradientTape() as tape:
        tape.watch(inputs := [tf.constant(x) for x in (MATRIX, 0 * gamma, gamma)])
        y = tf.nn.batch_normalization(
            inputs[0], *tf.nn.moments(inputs[0], 1, keepdims=True), *inputs[1:], 0
        )

    def body(x, gamma, dy):
        mean, variance = nn.moments(x, [1])
        normalized = nn.layer_norm(x, epsilon=0)
        inner, *parameters = flow.layers.layer_norm_param_grad(dy, normalized, gamma)
        return flow.layers.layer_norm_grad(inner, x, mean, math.rsqrt(variance)), *parameters

    for found, expected in zip(
        run(body, MATRIX, gamma, dy), tape.gradient(y, inputs, tf.constant(dy)), strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("initializer", "std", "limit"),
    [
        (flow.glorot_uniform_initializer("NCHW"), (2 / (180 + 360)) ** 0.5, 3**0.5),
        (flow.glorot_normal_initializer("NHWC"), (2 / (180 + 2400)) ** 0.5, 6),
        (flow.variance_scaling_initializer(2.0), (2 / 180) ** 0.5, 2 / 0.8796),
        (flow.kaiming_initializer((40, 20, 3, 3), mode="fan_out"), (2 / 360) ** 0.5, 6),
        (flow.truncated_normal(0.5), 0.5 * 0.8796, 2 / 0.8796),
    ],
)
def test_an_initializer_has_its_spread(initializer, std, limit):
    values = run(
        lambda: flow.get_variable("w", (40, 20, 3, 3), initializer=initializer, random_seed=1)
    )
    assert values.std() == pytest.approx(std, rel=0.03)
    assert abs(values).max() <= limit * std


def test_dropout_draws_anew_for_each_run_and_each_piece_but_only_in_training():
    def body(x):
        y = flow.pack(nn.dropout(flow.unpack(x, 2), 0.5, noise_shape=(1, 64)), 2)
        if flow.current_global_function_desc().IsTrainable():
            sgd(0).minimize(y * ones("w", 1))
        return y

    x = np.ones((4, 64), np.float32)
    train = job_of(body, x, type="train")
    rows = np.concatenate([train(x), train(x)])
    assert set(rows.flat) == {0, 2}
    assert (rows[::2] == rows[1::2]).all()
    assert len(np.unique(rows, axis=0)) == 4
    assert (run(body, x) == 1).all()


def test_state_passes_from_run_to_run():
    def body(keys):
        count = flow.get_variable("count", (1,))
        flow.assign(count, count + 1)
        _, stale = flow.experimental.ssp_variable_proxy(count, 2)
        return count, stale, flow.layers.categorical_ordinal_encoder(keys, 4)

    job = job_of(body, [0, 0])
    results = [np.concatenate(job(keys)).tolist() for keys in ([50, 7], [7, 7], [9, 50])]
    assert results == [[0, 0, 1, 2], [1, 0, 2, 2], [2, 1, 3, 1]]
    assert variable("count") == 3


def test_user_op_builder_finds_ops_by_name():
    def call(kind, attrs, **inputs):
        builder = flow.user_op_builder("mine").Op(kind).Output("out")
        for name, blob in inputs.items():
            builder.Input(name, [blob])
        for item in attrs.items():
            builder.Attr(*item)
        return builder.Build().InferAndTryRun().SoleOutputBlob()

    def body(x):
        with pytest.raises(RefflowError, match="no op named 'unheard_of'"):
            call("unheard_of", {}, x=x)
        with pytest.raises(RefflowError, match=r"cumsum: .*'axis'"):
            call("cumsum", {}, x=x)
        return call("matmul", {"transpose_b": True}, b=x, a=2 * x), call("cumsum", {"axis": 0}, x=x)

    product, sums = run(body, MATRIX)
    np.testing.assert_allclose(product, 2 * MATRIX @ MATRIX.T, atol=1e-5)
    np.testing.assert_allclose(sums, MATRIX.cumsum(0), atol=1e-6)


def test_a_number_that_integers_cannot_hold_is_not_truncated():
    def body(x):
        return x < 2.5, x == 2.5, x > 300, x / 0.5, x / 2.5, 7.5 / x

    found = run(body, np.int8([2, -7]))
    assert [x.tolist() for x in found] == [[1, 1], [0, 0], [0, 0], [4, -14], [0, -2], [3, -1]]
    with pytest.raises(OpError, match=r"cannot hold 0\.5"):
        run(lambda x: flow.math.pow(x, 0.5), np.int32([4]))


def test_integer_arguments_are_truncated_as_in_oneflow():
    def body():
        first = flow.constant_initializer(2.5, flow.int32)
        return flow.range(0, 2.5), flow.get_variable("w", (1,), flow.float32, first)

    assert [x.tolist() for x in run(body)] == [[0, 1], [2]]


def test_margin_losses_take_a_column_of_labels():
    def body(cosines, labels):
        rows = flow.get_variable("w", (4, 2), initializer=flow.ones_initializer())
        places, classes, _ = flow.distributed_partial_fc_sample(rows, labels, 2)
        return flow.combined_margin_loss(cosines, labels, m3=0.5), places, classes

    found = run(body, np.zeros((2, 4), np.float32), np.int32([[3], [1]]))
    np.testing.assert_allclose(found[0], [[0, 0, 0, -0.5], [0, -0.5, 0, 0]], atol=1e-6)
    assert (found[1].tolist(), found[2].tolist()) == ([[1], [0]], [[1], [3]])


def test_layers_without_names_share_no_variables_between_jobs():
    x = np.ones((1, 2, 3), np.float32)
    run(flow.nn.InstanceNorm1d, x)
    run(flow.nn.InstanceNorm1d, x)
    assert len(flow.get_all_variables()) == 4
