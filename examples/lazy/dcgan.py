"""DCGAN: two train jobs that share their variables, and each hold the other network fixed."""

import numpy as np

import refflow.lazy as flow

BATCH, NOISE, SIDE = 16, 4, 4
Placeholder = flow.typing.Numpy.Placeholder
START = flow.random_normal_initializer(stddev=0.1)
PATTERN = np.where(np.arange(SIDE) < SIDE // 2, 0.7, -0.7) * np.ones((1, SIDE, 1))


def generator(noise, trainable):
    with flow.scope.namespace("generator"):
        x = flow.layers.dense(noise, 32, kernel_initializer=START, trainable=trainable)
        x = flow.reshape(x, (BATCH, 8, 2, 2))
        x = flow.layers.batch_normalization(x, axis=1, momentum=0.5, trainable=trainable)
        filters = flow.get_variable("filters", (8, 1, 3, 3), initializer=START, trainable=trainable)
    shape = (BATCH, 1, SIDE, SIDE)
    return flow.math.tanh(
        flow.nn.conv2d_transpose(flow.nn.leaky_relu(x), filters, shape, 2, "SAME")
    )


def discriminator(images, trainable):
    options = {"kernel_initializer": START, "trainable": trainable}
    with flow.scope.namespace("discriminator"):
        x = flow.nn.leaky_relu(flow.layers.conv2d(images, 8, 3, 2, "SAME", **options))
        return flow.layers.dense(flow.flatten(x, 1), 1, **options)


def minimize(logits, labels):
    loss = flow.nn.sigmoid_cross_entropy_with_logits(labels, logits)
    rate = flow.optimizer.PiecewiseConstantScheduler([], [0.005])
    flow.optimizer.Adam(rate, beta1=0.5, do_bias_correction=True).minimize(loss)


def train(steps=40):
    """How far the generated images are from the pattern of the real ones, at each step."""
    flow.clear_default_session()
    flow.manual_seed(0)

    @flow.global_function(type="train")
    def train_generator(noise: Placeholder((BATCH, NOISE))) -> flow.typing.Numpy:
        fakes = generator(noise, trainable=True)
        logits = discriminator(fakes, trainable=False)
        minimize(logits, flow.ones_like(logits))
        return fakes

    @flow.global_function(type="train")
    def train_discriminator(
        noise: Placeholder((BATCH, NOISE)), reals: Placeholder((BATCH, 1, SIDE, SIDE))
    ) -> None:
        logits = discriminator(flow.concat([reals, generator(noise, False)]), trainable=True)
        minimize(logits, flow.concat([flow.ones((BATCH, 1)), flow.zeros((BATCH, 1))]))

    random = np.random.default_rng(0)
    history = []
    for _ in range(steps):
        noise = random.standard_normal((BATCH, NOISE))
        train_discriminator(noise, PATTERN + 0.1 * random.standard_normal((BATCH, 1, SIDE, SIDE)))
        history.append(float(np.abs(train_generator(noise) - PATTERN).mean()))
    return history


if __name__ == "__main__":
    history = train()
    print(f"distance {history[0]:.4f} -> {history[-1]:.4f}")
