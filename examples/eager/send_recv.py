"""A model in two halves on two ranks: activations are sent forward, and their gradients back.

refflow run -n 2 examples/eager/send_recv.py
"""

import numpy as np
import oneflow as flow
from oneflow import nn

STEPS, RATE = 5, 0.2


def problem():
    """The inputs, the targets, and each half's first weights."""
    rng = np.random.default_rng(0)
    shapes = (16, 4), (16, 2), (8, 4), (2, 8)
    return [flow.tensor(rng.standard_normal(shape, np.float32) / 2) for shape in shapes]


def first_half(x, weight):
    optimizer = flow.optim.SGD([weight], lr=RATE)
    for _ in range(STEPS):
        hidden = flow.tanh(nn.functional.linear(x, weight))
        flow.comm.send(hidden.detach(), dst=1)
        optimizer.zero_grad()
        hidden.backward(flow.comm.recv(src=1))
        optimizer.step()


def second_half(target, weight):
    optimizer = flow.optim.SGD([weight], lr=RATE)
    for _ in range(STEPS):
        hidden = flow.comm.recv(src=0).requires_grad_(True)
        loss = nn.functional.mse_loss(nn.functional.linear(hidden, weight), target)
        optimizer.zero_grad()
        loss.backward()
        flow.comm.send(hidden.grad, dst=0)
        optimizer.step()
        print(f"{loss.item():.6f}")


def both_halves(x, target, first, second):
    """The same on one rank, with which `refflow debug` compares the two."""
    optimizer = flow.optim.SGD([first, second], lr=RATE)
    for _ in range(STEPS):
        hidden = flow.tanh(nn.functional.linear(x, first))
        loss = nn.functional.mse_loss(nn.functional.linear(hidden, second), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"{loss.item():.6f}")


if __name__ == "__main__":
    x, target, first, second = problem()
    if flow.env.get_world_size() == 1:
        both_halves(x, target, nn.Parameter(first), nn.Parameter(second))
    elif flow.env.get_rank() == 0:
        first_half(x, nn.Parameter(first))
    elif flow.env.get_rank() == 1:
        second_half(target, nn.Parameter(second))
