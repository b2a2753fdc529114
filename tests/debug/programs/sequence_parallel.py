"""Each rank has a stretch of the sequence, and a flat shard of the optimizer's state."""

import numpy as np
import oneflow as flow
from oneflow import nn
from parallel import gathered, makes, normal, summed

rank, world = flow.env.get_rank(), flow.env.get_world_size()
LENGTH, WIDTH = 8, 5


class Gather(flow.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return flow.cat(gathered(x))

    @staticmethod
    def backward(ctx, grad):
        if makes("split"):
            return grad.chunk(world)[rank]  # split
        own = flow.zeros(LENGTH // world, WIDTH)
        flow.comm.reduce_scatter(own, list(grad.chunk(world)))
        return own


flow.manual_seed(0)
places, norm, key = nn.Embedding(LENGTH, WIDTH), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH)
parameters = [*places.parameters(), *norm.parameters(), *key.parameters()]


def flat(tensors):
    joined = flow.cat([x.detach().flatten() for x in tensors])
    return flow.cat([joined, flow.zeros(-len(joined) % (3 * world))])


shard = nn.Parameter(flat(parameters).chunk(world)[rank].clone())
optimizer = flow.optim.SGD([shard], lr=0.2, momentum=0.9)
own = LENGTH // world
for step in range(3):
    positions = flow.arange(own) + rank * own
    if makes("positions"):
        positions = flow.arange(own)  # positions
    x = flow.tensor(np.split(normal(step, LENGTH, WIDTH), world)[rank])
    x = norm(x + places(positions))
    keys = Gather.apply(key(x))
    visible = flow.ones(own, LENGTH).tril(rank * own)
    if makes("causal"):
        visible = flow.ones(own, LENGTH).tril()  # causal
    weights = flow.softmax((x @ keys.T).masked_fill(visible == 0, -1e9), dim=1)
    loss = (weights @ keys).square().sum() / LENGTH
    for p in parameters:
        p.grad = None
    loss.backward()
    gradient = summed(flat(p.grad for p in parameters))
    shard.grad = gradient.chunk(world)[rank].clone()
    if makes("shard"):
        shard.grad = gradient.chunk(world)[0].clone()  # shard
    optimizer.step()
    whole = flow.cat(gathered(shard))
    if makes("stale"):
        whole = flat(parameters)  # stale
        whole[rank * len(shard) : (rank + 1) * len(shard)] = shard.detach()
    with flow.no_grad():
        at = 0
        for p in parameters:
            p.copy_(whole[at : at + p.numel()].reshape(p.shape))
            at += p.numel()
    total = summed(loss)
    if rank == 0:
        print("loss", total.item())
