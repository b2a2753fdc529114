"""A small AlexNet fed from OFRecord files, which accumulates gradients over pieces of a batch."""

import tempfile
from pathlib import Path

import numpy as np

import refflow.lazy as flow
from refflow.io.images import encode_png
from refflow.io.ofrecord import write_records

BATCH, SIDE, CLASSES, PARTS = 8, 12, 3, 2


def write_data_set(folder):
    """An image's class is its brightest colour."""
    random = np.random.default_rng(0)
    for part in range(PARTS):
        rows = []
        for label in random.integers(CLASSES, size=20, dtype=np.int32):
            image = random.integers(128, size=(16, 20, 3)) + 127 * (np.arange(3) == label)
            rows.append({"encoded": encode_png(image.astype(np.uint8)), "class/label": label})
        write_records(Path(folder, f"part-{part}"), rows)


def read_batch(folder):
    with flow.scope.placement("cpu", "0:0"):
        records = flow.data.ofrecord_reader(
            folder, BATCH, PARTS, random_shuffle=True, shuffle_buffer_size=16
        )
        labels = flow.data.OFRecordRawDecoder(records, "class/label", (), flow.int32)
        images = flow.data.OFRecordImageDecoderRandomCrop(records, "encoded", "RGB")
        images, _, _ = flow.image.resize(images, (SIDE, SIDE))
        mirrors = flow.random.coin_flip(BATCH)
        return flow.image.crop_mirror_normalize(
            images, mirrors, "RGB", mean=[128], std=[64]
        ), labels


def logits(x, pieces):
    def weight(name, *shape):
        """`repeat` gives each piece the variable, and sums the pieces' gradients."""
        start = flow.kaiming_initializer(shape, nonlinearity="relu")
        return flow.repeat(flow.get_variable(name, shape, initializer=start), pieces)

    for name, channels in (("conv1", 4), ("conv2", 8)):
        x = flow.nn.conv2d(x, weight(name, channels, x.shape[1], 3, 3), 1, "SAME")
        x = flow.nn.max_pool2d(flow.nn.relu(x), 3, 2, "VALID")
    x = flow.flatten(x, 1)
    x = flow.nn.relu(flow.matmul(x, weight("fc1", 16, x.shape[1]), transpose_b=True))
    return flow.matmul(x, weight("fc2", CLASSES, 16), transpose_b=True)


def train(devices=2, steps=15, pieces=2):
    flow.clear_default_session()
    flow.config.gpu_device_num(devices)
    flow.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        write_data_set(folder)

        @flow.global_function(type="train")
        def step() -> flow.typing.Numpy:
            images, labels = (flow.unpack(blob, pieces) for blob in read_batch(folder))
            losses = flow.nn.sparse_softmax_cross_entropy_with_logits(
                labels, logits(images, pieces)
            )
            losses = flow.pack(losses, pieces)
            flow.optimizer.SGD(flow.optimizer.PiecewiseConstantScheduler([], [0.01])).minimize(
                losses
            )
            return losses

        return [float(step().mean()) for _ in range(steps)]


if __name__ == "__main__":
    history = train()
    print(f"loss {history[0]:.4f} -> {history[-1]:.4f}")
