"""YOLOv3's loss on one grid: generalised IoU for boxes, focal confidence, and classes."""

import numpy as np

import refflow.lazy as flow

BATCH, GRID, CLASSES = 4, 4, 2
ANCHOR = 1.5
Placeholder = flow.typing.Numpy.Placeholder


def fields(x, start, count):
    return flow.slice_v2(x, [(None, None, None)] * 3 + [(start, start + count, None)])


def area(sizes):
    return flow.math.reduce_prod(flow.math.relu(sizes), axis=-1, keepdims=True)


def generalized_iou(first, second):
    """Each box is its centre and its size."""
    lows = [centre - size / 2 for centre, size in (first, second)]
    highs = [centre + size / 2 for centre, size in (first, second)]
    overlap = area(flow.math.minimum(*highs) - flow.math.maximum(*lows))
    union = area(first[1]) + area(second[1]) - overlap
    hull = area(flow.math.maximum(*highs) - flow.math.minimum(*lows))
    return overlap / union - (hull - union) / hull


def loss(raw, labels):
    """Each cell has x, y, width and height in cells, a confidence, and a score for each class."""
    cells = flow.broadcast_like(flow.range(GRID, dtype=flow.float), flow.zeros((GRID, GRID)), [0])
    corners = flow.stack([cells, flow.transpose(cells, (1, 0))], axis=-1)
    box = corners + flow.math.sigmoid(fields(raw, 0, 2)), ANCHOR * flow.math.exp(fields(raw, 2, 2))
    is_object, confidence = fields(labels, 4, 1), fields(raw, 4, 1)

    boxes = is_object * (1 - generalized_iou(box, (fields(labels, 0, 2), fields(labels, 2, 2))))
    focus = flow.math.pow(is_object - flow.math.sigmoid(confidence), 2)
    confidences = focus * flow.nn.sigmoid_cross_entropy_with_logits(is_object, confidence)
    classes = is_object * flow.nn.sigmoid_cross_entropy_with_logits(
        fields(labels, 5, CLASSES), fields(raw, 5, CLASSES)
    )
    return sum(flow.math.reduce_sum(part, axis=[1, 2, 3]) for part in (boxes, confidences, classes))


def batch(random):
    """One object in each image. Its class sets its colour and its size."""
    images = 0.05 * random.standard_normal((BATCH, 2 * GRID, 2 * GRID, CLASSES))
    labels = np.zeros((BATCH, GRID, GRID, 5 + CLASSES))
    for image, label in zip(images, labels, strict=True):
        x, y, kind = random.integers([GRID, GRID, CLASSES])
        image[2 * y : 2 * y + 2, 2 * x : 2 * x + 2, kind] += 1
        label[y, x] = x + 0.5, y + 0.5, 1 + kind, 1 + kind, 1, *np.eye(CLASSES)[kind]
    return images, labels


def train(devices=2, steps=25):
    flow.clear_default_session()
    flow.config.gpu_device_num(devices)
    flow.manual_seed(0)

    @flow.global_function(type="train")
    def step(
        images: Placeholder((BATCH, 2 * GRID, 2 * GRID, CLASSES)),
        labels: Placeholder((BATCH, GRID, GRID, 5 + CLASSES)),
    ) -> flow.typing.Numpy:
        x = flow.layers.conv2d(images, 16, 2, 2, data_format="NHWC", activation=flow.nn.leaky_relu)
        losses = loss(flow.layers.conv2d(x, 5 + CLASSES, data_format="NHWC", name="head"), labels)
        rate = flow.optimizer.CosineScheduler(0.03, 50)
        flow.optimizer.Adam(rate, do_bias_correction=True).minimize(losses)
        return losses

    random = np.random.default_rng(0)
    return [float(step(*batch(random)).mean()) for _ in range(steps)]


if __name__ == "__main__":
    history = train()
    print(f"loss {history[0]:.4f} -> {history[-1]:.4f}")
