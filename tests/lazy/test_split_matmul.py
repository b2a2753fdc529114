"""The example of a split matmul: on any number of devices, on MPI, and against TensorFlow."""

import numpy as np
import pytest
from support.commands import ROOT, succeeds

STEPS = 5


def train(folder, devices, *options):
    path = folder / f"{devices}-{len(options)}.npz"
    arguments = ["--devices", devices, "--steps", STEPS, "--save", path]
    succeeds("run", "--api", "lazy", *options, ROOT / "examples/split_matmul.py", *arguments)
    return dict(np.load(path))


def in_tensorflow(x, projection, offset, **_):
    import tensorflow as tf

    gain, losses = tf.Variable(tf.ones_like(x)), []
    for _ in range(STEPS):
        with tf.GradientTape(persistent=True) as tape:
            scaled = gain * x
            y = tf.nn.bias_add(scaled @ projection, offset)
            loss = tf.square(y)
            mean = tf.reduce_mean(loss)
        losses.append(loss)
        gain.assign_sub(0.2 * tape.gradient(mean, gain))
    watched = {"y": y, "scaled_gradient": tape.gradient(loss, scaled)}
    return {"losses": tf.stack(losses), "gain": gain, **watched}


@pytest.mark.parametrize("devices", [1, 3, 4])
def test_losses_weights_and_watches_match_tensorflow(tmp_path, devices):
    got = train(tmp_path, devices)
    assert got["losses"][-1].mean() < got["losses"][0].mean() * 0.7
    for name, wanted in in_tensorflow(**got).items():
        np.testing.assert_allclose(got[name], wanted.numpy(), rtol=1e-5, atol=1e-5, err_msg=name)


def test_mpi_ranks_give_the_bits_of_simulated_ones(tmp_path):
    simulated, on_mpi = train(tmp_path, 4), train(tmp_path, 4, "-n", 4)
    assert {k: v.tobytes() for k, v in on_mpi.items()} == {
        k: v.tobytes() for k, v in simulated.items()
    }
