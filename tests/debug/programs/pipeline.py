"""Four layers over the ranks, with micro-batches, and a first and last layer that are tied."""
# ruff: noqa: SIM108  (each mistake needs a line of its own)

import oneflow as flow
from oneflow import nn
from parallel import makes, normal, summed

rank, world = flow.env.get_rank(), flow.env.get_world_size()
LAYERS, MICRO = 4, 3
mine = range(rank * LAYERS // world, (rank + 1) * LAYERS // world)
weights = {at: nn.Parameter(flow.tensor(normal(at % 3, 4, 4))) for at in mine}
optimizer = flow.optim.SGD(weights.values(), lr=0.3)
is_first, is_last = rank == 0, rank == world - 1

for step in range(2):
    inputs = flow.tensor(normal(10 + step, MICRO, 2, 4))
    targets = flow.tensor(normal(20 + step, MICRO, 2, 4))
    optimizer.zero_grad()
    saved, total = [], flow.zeros(())
    for micro in range(MICRO):
        x = inputs[micro] if is_first else flow.comm.recv(rank - 1).requires_grad_()
        y = x
        for at, weight in weights.items():
            depth = at + 1
            if makes("depth"):
                depth = at - mine.start + 1  # depth
            y = y + flow.tanh(y @ weight) / depth
        if is_last:
            y = (y - targets[micro]).square().mean()
            if makes("stages"):
                y = y / (MICRO * world)  # stages
            else:
                y = y / MICRO
            total += y.detach()
        elif makes("input sent"):
            flow.comm.send(x.detach(), rank + 1)  # input sent
        else:
            flow.comm.send(y.detach(), rank + 1)
        saved.append((x, y))
    for _ in range(MICRO):
        if makes("order") and not is_last:
            x, y = saved.pop()  # order
        else:
            x, y = saved.pop(0)
        y.backward(None if is_last else flow.comm.recv(rank + 1))
        if not is_first:
            flow.comm.send(x.grad, rank - 1)
    tied = [weights[at].grad for at in (0, 3) if at in weights]
    both = sum(tied, flow.zeros(4, 4))
    if makes("tied"):
        shared = both  # tied
    else:
        shared = summed(both)
    for gradient in tied:
        gradient.copy_(shared)
    optimizer.step()
    total = summed(total)
    if is_first:
        print("loss", total.item())
