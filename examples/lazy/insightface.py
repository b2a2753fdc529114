"""InsightFace: a data-parallel backbone under a classifier that is split by class.

With `samples`, each step uses only so many classes (partial FC). Each device then draws its own
share of them, so the losses depend on the number of devices.
"""

import numpy as np

import refflow.lazy as flow

BATCH, SIDE, CLASSES, WIDTH = 8, 6, 48, 16
Placeholder = flow.typing.Numpy.Placeholder
split, broadcast = flow.distribute.split, flow.distribute.broadcast()


def backbone(images):
    x = flow.layers.conv2d(images, 4, 3, padding="SAME", name="conv")
    x = flow.layers.prelu(x, flow.constant_initializer(0.25), shared_axes=[2, 3])
    start, penalty = flow.glorot_normal_initializer(), flow.regularizers.l2(5e-4)
    return flow.layers.dense(
        flow.flatten(x, 1), WIDTH, kernel_initializer=start, kernel_regularizer=penalty
    )


def losses(embeddings, labels, samples):
    start = flow.random_normal_initializer(stddev=0.1)
    centres = flow.get_variable("centres", (CLASSES, WIDTH), initializer=start, distribute=split(0))
    labels = flow.parallel_cast(labels, distribute=broadcast)
    if samples:
        labels, _, centres = flow.distributed_partial_fc_sample(centres, labels, samples)
    faces = flow.parallel_cast(flow.math.l2_normalize(embeddings, axis=1), distribute=broadcast)
    cosines = flow.matmul(faces, flow.math.l2_normalize(centres, axis=1), transpose_b=True)
    logits = 8 * flow.combined_margin_loss(cosines, labels, m2=0.2)
    return flow.nn.sparse_softmax_cross_entropy_with_logits(
        labels, logits.with_distribute(split(1))
    )


def train(devices=4, steps=30, samples=None):
    flow.clear_default_session()
    flow.config.gpu_device_num(devices)
    flow.manual_seed(0)

    @flow.global_function(type="train")
    def step(
        images: Placeholder((BATCH, 1, SIDE, SIDE)), labels: Placeholder((BATCH,), flow.int32)
    ) -> flow.typing.Numpy:
        loss = losses(backbone(images), labels, samples)
        rate = flow.optimizer.PiecewiseScalingScheduler(0.05, [25], 0.1)
        flow.optimizer.SGD(rate, momentum=0.9).minimize(loss)
        return loss

    random = np.random.default_rng(0)
    people = random.standard_normal((CLASSES, 1, SIDE, SIDE))
    history = []
    for _ in range(steps):
        labels = 4 * random.integers(CLASSES // 4, size=BATCH)
        photos = people[labels] + 0.1 * random.standard_normal((BATCH, 1, SIDE, SIDE))
        history.append(float(step(photos, labels).mean()))
    return history


if __name__ == "__main__":
    for samples in (None, 32):
        history = train(samples=samples)
        print(f"{samples or 'all'} classes: loss {history[0]:.4f} -> {history[-1]:.4f}")
