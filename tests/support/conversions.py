"""Seeded pairs of layouts. As a program, it saves the shards that this rank gets from each."""

import sys

import numpy as np

from refflow.core import dtypes
from refflow.core.sharding import B, P, split
from refflow.dist.layout import Layout, Placement
from refflow.dist.world import world
from refflow.runtime.host import shards_of
from refflow.runtime.movement import box
from support.shards import as_global

RANKS = 8
MESHES = [(1,), (2,), (3,), (4,), (5,), (8,), (2, 2), (2, 3), (3, 2), (1, 4), (4, 2), (2, 2, 2)]
NUMERIC = [dtypes.float64, dtypes.float32, dtypes.int64, dtypes.int32]


def random_conversion(seed, kinds=NUMERIC):
    random = np.random.default_rng(seed)
    shape = tuple(int(n) for n in random.choice([0, 1, 2, 3, 5, 6, 7, 8, 9], random.integers(4)))

    def placement():
        mesh = MESHES[random.integers(len(MESHES))]
        ranks = random.choice(RANKS, np.prod(mesh), replace=False).tolist()
        return Placement.of(["cpu", "cuda"][random.integers(2)], ranks, mesh)

    def layout(placement):
        choices = [B, P, *map(split, range(len(shape)))]
        return Layout(
            placement, tuple(choices[random.integers(len(choices))] for _ in placement.mesh)
        )

    source = layout(placement())
    target = layout(source.placement if random.random() < 0.6 else placement())
    array = np.asarray(random.normal(size=shape) * 8).astype(kinds[seed % len(kinds)].numpy)
    return array, as_global(array, source, random), target


def shards_and_bytes(count):
    found = {}
    for seed in range(count):
        _, value, target = random_conversion(seed, dtypes.ALL)
        before = world().bytes_sent.copy()
        for rank, shard in shards_of(box(value, target)).items():
            found[f"shard {seed} {rank}"] = np.frombuffer(shard.tobytes(), np.uint8)
        for rank, sent in (world().bytes_sent - before).items():
            found[f"sent {seed} {rank}"] = np.array(sent)
    return found


if __name__ == "__main__":
    np.savez(f"{sys.argv[2]}/{world().rank}.npz", **shards_and_bytes(int(sys.argv[1])))
