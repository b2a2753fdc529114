"""Global tensors on a mesh, trained by an nn.Graph, with a few steps done on local pieces."""

import numpy as np
import oneflow as flow
from oneflow import nn
from parallel import makes, normal

rank, world = flow.env.get_rank(), flow.env.get_world_size()
ranks = flow.placement("cpu", list(range(world)))
B, P, S = flow.sbp.broadcast, flow.sbp.partial_sum, flow.sbp.split
BATCH = 8


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(4, 8).to_global(ranks, B)
        whole = normal(0, 8, 8)
        own = flow.tensor(np.split(whole, world, 1)[rank]).to_global(ranks, S(1))
        if makes("axis"):
            own = own.to_local().reshape(-1, 8).to_global(ranks, S(0))  # axis
        self.second = nn.Parameter(own)
        shift = flow.tensor(normal(1, 8)).to_global(ranks, B)
        if makes("copies summed"):
            shift = flow.tensor(normal(1, 8)).to_global(ranks, P)  # copies summed
        self.shift = shift

    def forward(self, x):
        hidden = flow.tanh(self.first(x) + self.shift)
        if makes("statistics"):
            hidden = nn.functional.batch_norm(hidden, None, None, training=True)  # statistics
        return hidden @ self.second


class Step(nn.Graph):
    def __init__(self, model, optimizer):
        super().__init__()
        self.model = model
        self.add_optimizer(optimizer)

    def build(self, x, y):
        errors = (self.model(x) - y).square().sum()
        count = len(x)
        if makes("count"):
            count = BATCH // world  # count
        loss = errors / count
        loss.backward()
        return loss


model = Model()
step = Step(model, flow.optim.SGD(model.parameters(), lr=0.05))
for turn in range(2):
    rows = np.split(normal(2 + turn, BATCH, 4), world)[rank]
    if makes("interleaved"):
        rows = normal(2 + turn, BATCH, 4)[rank::world]  # interleaved
    if makes("first rows"):
        rows = normal(2 + turn, BATCH, 4)[: BATCH // world]  # first rows
    x = flow.tensor(rows).to_global(ranks, S(0))
    loss = step(x, flow.tensor(normal(5 + turn, BATCH, 8), placement=ranks, sbp=S(0)))
    value = loss.numpy()
    if rank == 0:
        print("loss", value)

weight = model.first.weight
weight.grad = None
if makes("replicated penalty"):
    weight.to_local().square().sum().backward()  # replicated penalty
else:
    weight.square().sum().backward()
size = weight.grad.abs().sum().item()
if rank == 0:
    print("penalty's gradient", size)
