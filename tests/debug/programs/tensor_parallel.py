"""A vocabulary, an attention layer and a loss, split as Megatron-LM splits them."""
# ruff: noqa: SIM108  (each mistake needs a line of its own)

import numpy as np
import oneflow as flow
from oneflow import nn
from parallel import gathered, makes, normal, summed

rank, world = flow.env.get_rank(), flow.env.get_world_size()
WORDS, WIDTH, HEADS = 16, 8, 4


class Enter(flow.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        if makes("enter"):
            return grad  # enter
        return summed(grad)


class Leave(flow.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return summed(x)

    @staticmethod
    def backward(ctx, grad):
        if makes("leave"):
            return summed(grad)  # leave
        return grad


class Gather(flow.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        if makes("reversed"):
            return flow.cat(gathered(x)[::-1], dim=-1)  # reversed
        if makes("axis"):
            return flow.cat(gathered(x), dim=0).reshape(*x.shape[:-1], -1)  # axis
        return flow.cat(gathered(x), dim=-1)

    @staticmethod
    def backward(ctx, grad):
        if makes("first chunk"):
            return grad.chunk(world, dim=-1)[0]  # first chunk
        return grad.chunk(world, dim=-1)[rank]


def piece(array, axis):
    return nn.Parameter(flow.tensor(np.split(array, world, axis)[rank]))


table = piece(normal(0, WORDS, WIDTH), 0)
fused = normal(1, WIDTH, 3, WIDTH)
own = np.split(fused, world, 2)[rank].reshape(WIDTH, -1)
if makes("fused"):
    own = np.split(fused.reshape(WIDTH, -1), world, 1)[rank]  # fused
qkv = nn.Parameter(flow.tensor(own))
out = piece(normal(2, WIDTH, WIDTH), 0)
if makes("strided"):
    out = nn.Parameter(flow.tensor(normal(2, WIDTH, WIDTH)[rank::world]))  # strided
bias = nn.Parameter(flow.tensor(normal(3, WIDTH)))
mixer, head = piece(normal(4, WIDTH, WIDTH), 1), piece(normal(5, WIDTH, WORDS), 1)
split = [table, qkv, out, mixer, head]
optimizer = flow.optim.Adam([*split, bias], lr=0.01)
size = WORDS // world


def local_ids(ids):
    first = rank * size
    if makes("offset"):
        first = 0  # offset
    inside = (ids >= first) & (ids < first + size)
    return (ids - first) * inside, inside


def embed(ids):
    local, inside = local_ids(ids)
    rows = nn.functional.embedding(local, table)
    if makes("mask"):
        return Leave.apply(rows)  # mask
    return Leave.apply(rows * inside.unsqueeze(-1))


def attend(x):
    heads = HEADS // world
    q, k, v = (y.reshape(6, heads, -1).transpose(0, 1) for y in (Enter.apply(x) @ qkv).chunk(3, -1))
    scale = (WIDTH // HEADS) ** -0.5
    if makes("head size"):
        scale = (WIDTH // heads) ** -0.5  # head size
    mixed = flow.softmax(q @ k.transpose(1, 2) * scale, dim=-1) @ v
    partial = mixed.transpose(0, 1).reshape(6, -1) @ out
    if makes("bias"):
        return Leave.apply(partial + bias)  # bias
    if makes("unreduced"):
        total = partial  # unreduced
    else:
        total = Leave.apply(partial)
    return total + bias


def cross_entropy(logits, targets):
    largest = flow.stack(gathered(logits.amax(1))).amax(0)
    if makes("maximum"):
        largest = logits.amax(1).detach()  # maximum
    shifted = logits - largest.unsqueeze(1)
    total = Leave.apply(shifted.exp().sum(1))
    if makes("denominator"):
        total = shifted.exp().sum(1)  # denominator
    local, inside = local_ids(targets)
    picked = Leave.apply(flow.gather(shifted, 1, local.unsqueeze(1)).squeeze(1) * inside)
    return (total.log() - picked).mean()


for step in range(2):
    ids, targets = flow.tensor(np.random.default_rng(step).integers(0, WORDS, (2, 6)))
    x = embed(ids)
    x = nn.functional.layer_norm(x + attend(x), (WIDTH,))
    x = Gather.apply(flow.tanh(Enter.apply(x) @ mixer))
    loss = cross_entropy(Enter.apply(x) @ head, targets)
    optimizer.zero_grad()
    loss.backward()
    squares = sum(p.grad.square().sum() for p in split)
    if makes("norm"):
        squares = summed(squares + bias.grad.square().sum())  # norm
    else:
        squares = summed(squares) + bias.grad.square().sum()
    factor = min(1.0, 0.5 / squares.sqrt().item())
    for p in [*split, bias]:
        p.grad *= factor
    optimizer.step()
    if rank == 0:
        print("loss", loss.item())
