"""A two-block student learns to attend as every second block of a four-block teacher does.

refflow run examples/eager/distillation.py
"""

import numpy as np
import oneflow as flow
from attention import Stack
from oneflow import nn

VOCABULARY, HEADS, PAD = 12, 2, 0


def teacher():
    return Stack(VOCABULARY, width=16, heads=HEADS, depth=4).eval()


def student():
    return Stack(VOCABULARY, width=8, heads=HEADS, depth=2)


def attention_loss(own, taught, is_padding):
    """The rows of padding tokens are left out."""
    every = len(taught) // len(own)
    is_left_out = is_padding[:, None, :, None]
    loss = 0
    for ours, theirs in zip(own, taught[every - 1 :: every], strict=True):
        difference = flow.where(is_left_out, flow.zeros_like(ours), ours - theirs)
        loss = loss + nn.MSELoss(reduction="sum")(difference, flow.zeros_like(ours)) / len(ours)
    return loss


def distil(pupil, master, steps, batch=16, length=6):
    rng = np.random.default_rng(0)
    optimizer = flow.optim.SGD(pupil.parameters(), lr=0.3, momentum=0.9)
    for _ in range(steps):
        is_token = np.arange(length) < rng.integers(3, length + 1, (batch, 1))
        ids = flow.tensor(rng.integers(1, VOCABULARY, (batch, length)) * is_token)
        hidden = (ids == PAD)[:, None, None, :]
        with flow.no_grad():
            taught = master(ids, hidden)[1]
        loss = attention_loss(pupil(ids, hidden)[1], taught, ids == PAD)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


if __name__ == "__main__":
    flow.manual_seed(0)
    for step, loss in enumerate(distil(student(), teacher(), 201)):
        if step % 40 == 0:
            print(f"step {step:3}: loss {loss:.4f}")
