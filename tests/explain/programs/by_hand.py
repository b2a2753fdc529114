"""Data parallelism written by hand on local tensors, with a mistake if one is named."""

import sys

import numpy as np
import oneflow as flow

mistake = sys.argv[1] if sys.argv[1:] else ""
rank, ranks = flow.env.get_rank(), flow.env.get_world_size()
random = np.random.default_rng(0)
batch = random.normal(size=(5, 3)).astype(np.float32)
x = flow.tensor(np.array_split(batch, ranks)[rank])
weight = flow.ones(3, 1)

for _ in range(2):
    errors = x @ weight - 1
    if mistake == "mean-of-means":
        gradient = (x * errors).mean(0) / ranks
    else:
        gradient = (x * errors).sum(0) / len(batch)
    if mistake != "no-reduction":
        flow.comm.all_reduce(gradient)
    weight = weight - 0.001 * gradient.reshape(3, 1)
