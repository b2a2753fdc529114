"""Four experts over the ranks. Tokens reach them, and return, by all-to-all."""

import numpy as np
import oneflow as flow
from oneflow import nn
from parallel import makes, normal, summed

rank, world = flow.env.get_rank(), flow.env.get_world_size()
EXPERTS, TOKENS, WIDTH = 4, 16, 3


def exchanged(x):
    received = [flow.zeros_like(x[0]) for _ in range(world)]
    flow.comm.all_to_all(received, [row.contiguous() for row in x])
    return flow.stack(received)


class Exchange(flow.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return exchanged(x)

    @staticmethod
    def backward(ctx, grad):
        if makes("backward"):
            return grad  # backward
        return exchanged(grad)


own = EXPERTS // world
seeds = range(rank * own, (rank + 1) * own)
if makes("same experts"):
    seeds = range(own)  # same experts
experts = [nn.Parameter(flow.tensor(normal(seed, WIDTH, WIDTH))) for seed in seeds]
gate = nn.Parameter(flow.tensor(normal(9, WIDTH, EXPERTS)))
optimizer = flow.optim.SGD([gate, *experts], lr=0.5)
for step in range(2):
    x = flow.tensor(np.split(normal(20 + step, TOKENS, WIDTH), world)[rank])
    chances = flow.softmax(x @ gate, dim=1)
    chosen = nn.functional.one_hot(chances.argmax(1), EXPERTS).float()
    sent = (chosen.T.unsqueeze(2) * x).reshape(world, own, -1, WIDTH)
    arrived = Exchange.apply(sent)
    done = flow.stack([flow.tanh(arrived[:, at] @ w) for at, w in enumerate(experts)], dim=1)
    back = Exchange.apply(done).reshape(EXPERTS, -1, WIDTH)
    y = (back * chances.T.unsqueeze(2)).sum(0)
    load = summed(chosen.sum(0)) / TOKENS
    if makes("balance"):
        load = chosen.mean(0)  # balance
    loss = ((y - x).square().sum() + (load * chances.sum(0)).sum()) / TOKENS
    optimizer.zero_grad()
    loss.backward()
    flow.comm.all_reduce(gate.grad)
    if makes("experts reduced"):
        for w in experts:
            flow.comm.all_reduce(w.grad)  # experts reduced
    optimizer.step()
    total = summed(loss)
    if rank == 0:
        print("loss", total.item())
