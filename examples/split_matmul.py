"""Trains a layer whose weights are split by column, so that its matmul gives partial sums.

refflow run --api lazy examples/split_matmul.py --devices 4         # simulated
refflow run --api lazy -n 4 examples/split_matmul.py --devices 4    # on MPI ranks
"""

import argparse

import numpy as np
import oneflow as flow
import oneflow.typing as tp

# No size is a multiple of 3 or of 4, so the shards are uneven.
ROWS, INNER, COLUMNS = 10, 7, 5

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--devices", type=int, default=4)
parser.add_argument("--steps", type=int, default=20)
parser.add_argument("--save", help="write the data, losses and weights to this .npz file")
options = parser.parse_args()

flow.config.gpu_device_num(options.devices)
seen = {}


def keep(name):
    return lambda blob: seen.update({name: blob.numpy()})


@flow.global_function(type="train")
def step(
    x: tp.Numpy.Placeholder((ROWS, INNER)),
    projection: tp.Numpy.Placeholder((INNER, COLUMNS)),
    offset: tp.Numpy.Placeholder((COLUMNS,)),
) -> tp.Numpy:
    by_column, whole = flow.distribute.split(1), flow.distribute.broadcast()
    gain = flow.get_variable(
        "gain", (ROWS, INNER), initializer=flow.ones_initializer(), distribute=by_column
    )
    scaled = gain * flow.parallel_cast(x, distribute=by_column)  # S(0) -> S(1)
    partial = flow.matmul(scaled, projection)  # S(1) x S(0) gives P
    y = flow.parallel_cast(partial, distribute=whole, gradient_distribute=whole)  # P -> B
    y = flow.nn.bias_add(y, flow.parallel_cast(offset, distribute=whole))  # S(0) -> B
    flow.watch(y, keep("y"))
    flow.watch_diff(scaled, keep("scaled_gradient"))

    loss = flow.math.square(y)
    schedule = flow.optimizer.PiecewiseConstantScheduler([], [0.2])
    flow.optimizer.SGD(schedule, momentum=0).minimize(loss)
    return loss


random = np.random.default_rng(0)
shapes = {"x": (ROWS, INNER), "projection": (INNER, COLUMNS), "offset": (COLUMNS,)}
data = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
losses = np.stack([step(*data.values()) for _ in range(options.steps)])
gain = flow.get_all_variables()["gain"].numpy()

if flow.distributed.get_rank() == 0:
    print(f"mean loss: {losses[0].mean():.4f} at first, {losses[-1].mean():.4f} at last")
    if options.save:
        np.savez(options.save, losses=losses, gain=gain, **data, **seen)
