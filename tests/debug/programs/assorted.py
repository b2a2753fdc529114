"""Short computations, each with one mistake. With a mistake named, only its function runs."""
# ruff: noqa: SIM108  (each mistake needs a line of its own)

import os

import numpy as np
import oneflow as flow
from oneflow import nn
from parallel import gathered, makes, normal, summed

rank, world = flow.env.get_rank(), flow.env.get_world_size()
everyone = flow.placement("cpu", list(range(world)))
B, P, S = flow.sbp.broadcast, flow.sbp.partial_sum, flow.sbp.split


def own(array, axis=0):
    return flow.tensor(np.array_split(array, world, axis)[rank])


def greedy():
    logits = flow.tensor(normal(0, 5, 3)) @ own(normal(1, 3, 12), 1)
    best, index = logits.max(dim=1)
    if makes("greedy"):
        word = index  # greedy
    else:
        word = index + rank * logits.shape[1]
    winner = flow.stack(gathered(best)).argmax(0, keepdim=True)
    return flow.gather(flow.stack(gathered(word)), 0, winner).flatten().tolist()


def slopes():
    heads = 8 // world
    if makes("slopes"):
        steepness = [2.0 ** -(8 * (h + 1) / heads) for h in range(heads)]  # slopes
    else:
        steepness = [2.0 ** -(rank * heads + h + 1) for h in range(heads)]
    scores = own(normal(2, 8, 4)) + flow.tensor(steepness).unsqueeze(1) * flow.arange(4)
    return [summed(scores.softmax(1).square().sum()).item()]


def groups():
    q, keys = own(normal(3, 8, 3)), flow.tensor(normal(4, 4, 3))
    first = rank * len(q)
    if makes("groups"):
        mine = keys[[h % 4 if world > 1 else h // 2 for h in range(len(q))]]  # groups
    else:
        mine = keys[[(first + h) // 2 for h in range(len(q))]]
    return [summed((q * mine).sum(1).tanh().sum()).item()]


def merge():
    shard = own(normal(5, 4, 8), 1)
    if makes("merge"):
        whole = np.concatenate([x.numpy() for x in gathered(shard)]).reshape(4, 8)  # merge
    else:
        whole = np.concatenate([x.numpy() for x in gathered(shard)], axis=1)
    return (flow.tensor(whole) @ flow.tensor(normal(6, 8))).tolist()


def largest():
    peak = own(normal(7, 8, 3)).abs().max()
    if makes("largest"):
        peak = summed(peak)  # largest
    else:
        peak = flow.stack(gathered(peak)).max()
    return [summed((own(normal(7, 8, 3)) / peak).square().sum()).item()]


def summand():
    loss = flow.tensor(normal(8, 8, 3), placement=everyone, sbp=S(0)).square().sum()
    if makes("summand"):
        value = loss.to_local().item()  # summand
    else:
        value = loss.item()
    return [value]


def predictions():
    scores, truth = normal(9, 8), flow.tensor(normal(10, 8))
    pieces = gathered(flow.tensor(scores[rank::world]).tanh())
    if makes("predictions"):
        joined = flow.cat(pieces)  # predictions
    else:
        joined = flow.stack(pieces, dim=1).flatten()
    return [(joined - truth).square().mean().item()]


def remainder():
    table = normal(11, 10, 3)
    if makes("remainder"):
        size = len(table) // world  # remainder
    else:
        size = -(-len(table) // world)
    rows = flow.tensor(table[rank * size : (rank + 1) * size])
    return [summed(rows.square().sum()).item() / len(table)]


def buffers():
    running = flow.zeros(3)
    for step in range(2):
        x = own(normal(step, 8, 3))
        if makes("buffers"):
            center = x.mean(0)  # buffers
        else:
            center = summed(x.mean(0)) / world
        running = 0.9 * running + 0.1 * center
    return (flow.tensor(normal(12, 3)) - running).tolist()


def capacity():
    x = own(normal(13, 16))
    everything = flow.cat(gathered(x))
    if makes("capacity"):
        limit = len(x) // 2  # capacity
    else:
        limit = len(everything) // 2
    return [everything.topk(limit).values.sum().item()]


def shuffle():
    if makes("shuffle"):
        random = np.random.default_rng(rank)  # shuffle
    else:
        random = np.random.default_rng(0)
    order = random.permutation(12)
    x = flow.tensor(normal(14, 12, 2)[order[rank::world]])
    return [summed(x.exp().sum()).item()]


def decay():
    weight = nn.Parameter(flow.tensor(normal(15, 3, 2)))
    optimizer = flow.optim.SGD([weight], lr=0.1)
    for step in range(2):
        optimizer.zero_grad()
        (own(normal(step, 8, 3)) @ weight).square().sum().backward()
        with flow.no_grad():
            if makes("decay"):
                weight.grad += 0.5 * weight  # decay
            flow.comm.all_reduce(weight.grad)
            if not makes("decay"):
                weight.grad += 0.5 * weight
        optimizer.step()
    return weight.flatten().tolist()


def warmup():
    weight = nn.Parameter(flow.tensor(normal(16, 3)))
    optimizer = flow.optim.SGD([weight], lr=0.1)
    seen = 0
    for step in range(3):
        x = own(normal(step, 8, 3))
        if makes("warmup"):
            seen += len(x)  # warmup
        else:
            seen += len(x) * world
        for group in optimizer.param_groups:
            group["lr"] = 0.1 * min(1.0, seen / 32)
        optimizer.zero_grad()
        (x @ weight).square().sum().backward()
        flow.comm.all_reduce(weight.grad)
        optimizer.step()
    return weight.tolist()


def discarded():
    weight = nn.Parameter(flow.tensor(normal(17, 3)))
    optimizer = flow.optim.SGD([weight], lr=0.1)
    (own(normal(0, 8, 3)) @ weight).square().sum().backward()
    if makes("discarded"):
        buffer = weight.grad.clone()  # discarded
    else:
        buffer = weight.grad.view(-1)
    flow.comm.all_reduce(buffer)
    optimizer.step()
    return weight.tolist()


def halo():
    x = own(normal(18, 8))
    edges = gathered(x[-1:])
    if makes("halo"):
        before = flow.zeros(1)  # halo
    else:
        before = edges[rank - 1] if rank else flow.zeros(1)
    padded = flow.cat([before, x])
    return [summed((padded[1:] * padded[:-1]).sum()).item()]


def detached():
    weight = nn.Parameter(flow.tensor(normal(19, 3, 2)))
    optimizer = flow.optim.SGD([weight], lr=0.1)
    y = own(normal(0, 8, 3)) @ weight
    others = gathered(y)
    others[rank] = y
    loss = (flow.cat(others) @ flow.cat(others).T).exp().mean()
    if makes("detached"):
        loss = loss / world  # detached
    loss.backward()
    flow.comm.all_reduce(weight.grad)
    optimizer.step()
    return weight.flatten().tolist()


def rotary():
    x = own(normal(20, 8, 2))
    if makes("rotary"):
        angles = np.arange(len(x))[:, None] * np.float32([1, 0.1])  # rotary
    else:
        angles = (rank * len(x) + np.arange(len(x)))[:, None] * np.float32([1, 0.1])
    turn = flow.tensor(np.cos(angles), dtype=flow.float32)
    return [summed((x * turn).sum()).item()]


PARTS = [greedy, slopes, groups, merge, largest, summand, predictions, remainder, buffers, capacity]
for part in [*PARTS, shuffle, decay, warmup, discarded, halo, detached, rotary]:
    if os.environ.get("FAULT", "") in ("", part.__name__):
        numbers = part()
        if rank == 0:
            print(part.__name__, *numbers)
