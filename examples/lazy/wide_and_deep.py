"""Wide & Deep with split embeddings: the wide table by rows, and the deep one by columns.

refflow run examples/lazy/wide_and_deep.py
refflow run -n 4 examples/lazy/wide_and_deep.py
"""

import numpy as np

import refflow.lazy as flow

BATCH, FIELDS, DENSE, VOCABULARY, WIDTH = 32, 3, 4, 24, 8
Placeholder = flow.typing.Numpy.Placeholder
split, broadcast = flow.distribute.split, flow.distribute.broadcast()


def embedded(name, ids, width, axis):
    """Every device looks all the ids up in its own part of the table."""
    table = flow.get_variable(
        name,
        (VOCABULARY, width),
        initializer=flow.random_uniform_initializer(-0.05, 0.05),
        distribute=split(axis),
    )
    return flow.gather(table, ids)


def scores(dense, ids):
    ids = flow.parallel_cast(ids, distribute=broadcast)
    wide = flow.math.reduce_sum(embedded("wide", ids, 1, axis=0), axis=1)
    wide = flow.parallel_cast(wide, distribute=split(0), gradient_distribute=broadcast)

    deep = embedded("deep", ids, WIDTH, axis=1)
    deep = flow.parallel_cast(deep, distribute=split(0), gradient_distribute=split(2))
    deep = flow.concat([flow.reshape(deep, (BATCH, -1)), dense], axis=1)
    start = flow.glorot_uniform_initializer()
    deep = flow.layers.dense(deep, 16, flow.math.relu, kernel_initializer=start, name="hidden")
    deep = flow.nn.dropout(deep, rate=0.1)
    return wide + flow.layers.dense(deep, 1, kernel_initializer=start, name="output")


def clicks(random):
    """A click follows from an odd first id, or from a large first dense feature."""
    dense = random.standard_normal((BATCH, DENSE), np.float32)
    ids = random.integers(VOCABULARY, size=(BATCH, FIELDS))
    return dense, ids, (ids[:, :1] % 2 == 1) | (dense[:, :1] > 1)


def train(devices=4, steps=30):
    flow.clear_default_session()
    flow.config.gpu_device_num(devices)
    flow.manual_seed(0)

    @flow.global_function(type="train")
    def step(
        dense: Placeholder((BATCH, DENSE)),
        ids: Placeholder((BATCH, FIELDS), flow.int32),
        labels: Placeholder((BATCH, 1)),
    ) -> flow.typing.Numpy:
        losses = flow.nn.sigmoid_cross_entropy_with_logits(labels, scores(dense, ids))
        rate = flow.optimizer.PiecewiseConstantScheduler([], [0.03])
        flow.optimizer.Adam(rate, do_bias_correction=True).minimize(losses)
        return flow.math.reduce_mean(losses)

    random = np.random.default_rng(0)
    return [step(*clicks(random)).item() for _ in range(steps)]


if __name__ == "__main__":
    losses = train()
    if flow.distributed.get_rank() == 0:
        print(f"loss {losses[0]:.4f} -> {losses[-1]:.4f}")
