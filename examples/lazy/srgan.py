"""A super-resolution GAN: a residual generator that doubles an image, and its critic."""

import numpy as np

import refflow.lazy as flow

BATCH, SIDE = 4, 4
Small = flow.typing.Numpy.Placeholder((BATCH, 1, SIDE, SIDE))
Large = flow.typing.Numpy.Placeholder((BATCH, 1, 2 * SIDE, 2 * SIDE))
mean = flow.math.reduce_mean


def generator(small, trainable):
    def conv(name, x, channels):
        return flow.layers.conv2d(x, channels, 3, padding="SAME", trainable=trainable, name=name)

    with flow.scope.namespace("generator"):
        x = conv("first", small, 8)
        slopes = flow.constant_initializer(0.25)
        inner = flow.layers.prelu(conv("inner", x, 8), slopes, None, [2, 3], trainable)
        return flow.nn.PixelShuffle(conv("last", x + inner, 4), 2)


def realness(fakes, reals, trainable):
    """The critic's mean belief in the generated images, and in the real ones."""
    with flow.scope.namespace("critic"):
        x = flow.layers.conv2d(flow.concat([fakes, reals]), 4, 3, 2, trainable=trainable)
        x = flow.nn.avg_pool2d(flow.nn.leaky_relu(x), 3, 1, "VALID")
        beliefs = flow.math.sigmoid(flow.layers.conv2d(x, 1, trainable=trainable, name="verdict"))
    return [mean(flow.slice_v2(beliefs, [(start, start + BATCH, 1)])) for start in (0, BATCH)]


def total_variation(images):
    whole = (None, None, None)
    rows = [flow.slice_v2(images, [whole, whole, span]) for span in ((1, None, 1), (None, -1, 1))]
    return mean(flow.math.squared_difference(*rows))


def adam():
    rate = flow.optimizer.PiecewiseConstantScheduler([], [0.01])
    return flow.optimizer.Adam(rate, beta1=0.5, do_bias_correction=True)


def train(devices=2, steps=20):
    """The generator's mean squared error at each step."""
    flow.clear_default_session()
    flow.config.gpu_device_num(devices)
    flow.manual_seed(0)

    @flow.global_function(type="train")
    def train_generator(small: Small, large: Large) -> flow.typing.Numpy:
        fakes = generator(small, trainable=True)
        error, (belief, _) = flow.nn.MSELoss(fakes, large), realness(fakes, large, trainable=False)
        adam().minimize(error + 0.001 * (1 - belief) + 1e-4 * total_variation(fakes))
        return error

    @flow.global_function(type="train")
    def train_critic(small: Small, large: Large) -> None:
        in_fakes, in_reals = realness(generator(small, trainable=False), large, trainable=True)
        adam().minimize(1 - in_reals + in_fakes)

    random, places = np.random.default_rng(0), np.arange(2 * SIDE) / 2
    history = []
    for _ in range(steps):
        phases = random.uniform(0, 6, (2, BATCH, 1, 1, 1))
        large = np.sin(places + phases[0]) * np.sin(places[:, None] + phases[1])
        small = large.reshape(BATCH, 1, SIDE, 2, SIDE, 2).mean((3, 5))
        train_critic(small, large)
        history.append(train_generator(small, large).item())
    return history


if __name__ == "__main__":
    history = train()
    print(f"error {history[0]:.4f} -> {history[-1]:.4f}")
