"""A Wasserstein GAN with a gradient penalty learns to draw bright squares.

refflow run examples/eager/gan.py
"""

import numpy as np
import oneflow as flow
from oneflow import nn

NOISE, SIDE = 8, 8


def generator():
    return nn.Sequential(
        nn.ConvTranspose2d(NOISE, 16, 4, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.ConvTranspose2d(16, 1, 4, stride=2, padding=1),
        nn.Sigmoid(),
    )


def critic():
    return nn.Sequential(
        nn.Conv2d(1, 8, 4, stride=2, padding=1),
        nn.LeakyReLU(0.2),
        nn.Conv2d(8, 16, 4, stride=2, padding=1),
        nn.LeakyReLU(0.2),
        nn.Flatten(),
        nn.Linear(16 * 2 * 2, 1, bias=False),
    )


def squares(rng, count):
    images = np.zeros((count, 1, SIDE, SIDE), np.float32)
    for image, (top, left) in zip(images, rng.integers(1, 4, (count, 2)), strict=True):
        image[0, top : top + 4, left : left + 4] = 1
    return flow.tensor(images)


def gradient_penalty(judge, real, fake, share):
    """How far the critic's slope is from one, between each real image and a false one."""
    between = (share * real + (1 - share) * fake).requires_grad_(True)
    scores = judge(between)
    (slope,) = flow.autograd.grad(scores, between, flow.ones_like(scores), True, True)
    return ((slope.flatten(1).norm(2, dim=1) - 1) ** 2).mean()


def train(artist, judge, steps, batch=16):
    """Yields the critic's estimate of the distance between the distributions, and its penalty."""
    rng = np.random.default_rng(0)
    for_artist = flow.optim.Adam(artist.parameters(), lr=2e-3, betas=(0.5, 0.9))
    for_judge = flow.optim.Adam(judge.parameters(), lr=2e-3, betas=(0.5, 0.9))
    for _ in range(steps):
        real = squares(rng, batch)
        fake = artist(flow.tensor(rng.standard_normal((batch, NOISE, 1, 1), np.float32)))
        share = flow.tensor(rng.random((batch, 1, 1, 1), np.float32))

        distance = judge(real).mean() - judge(fake.detach()).mean()
        penalty = gradient_penalty(judge, real, fake.detach(), share)
        for_judge.zero_grad()
        (10 * penalty - distance).backward()
        for_judge.step()

        for_artist.zero_grad()
        (-judge(fake).mean()).backward()
        for_artist.step()
        yield distance.item(), penalty.item()


if __name__ == "__main__":
    flow.manual_seed(0)
    for step, (distance, penalty) in enumerate(train(generator(), critic(), 201)):
        if step % 40 == 0:
            print(f"step {step:3}: distance {distance:.3f}, penalty {penalty:.3f}")
