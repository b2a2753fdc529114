"""What the programs here share. `FAULT` names the mistake to make, which a comment marks."""

import os

import numpy as np
import oneflow as flow

rank, world = flow.env.get_rank(), flow.env.get_world_size()


def makes(mistake):
    return os.environ.get("FAULT") == mistake


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32) / 2


def summed(x):
    x = x.detach().clone()
    flow.comm.all_reduce(x)
    return x


def gathered(x):
    pieces = [flow.zeros_like(x) for _ in range(world)]
    flow.comm.all_gather(pieces, x.detach().contiguous())
    return pieces
