from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

import refflow.eager as flow


def train(library, model, x, labels):
    optimizer = library.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    losses = []
    for _ in range(30):
        optimizer.zero_grad()
        loss = library.nn.CrossEntropyLoss()(model(library.tensor(x)), library.tensor(labels))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def mlp(nn):
    return nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 8), nn.Tanh(), nn.Linear(8, 3))


def test_an_mlp_learns_as_in_pytorch():
    flow.manual_seed(0)
    x = np.random.default_rng(0).standard_normal((32, 4), np.float32)
    labels = x[:, :3].argmax(axis=1)
    ours, theirs = mlp(flow.nn), mlp(torch.nn)
    for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
        other.data = torch.tensor(mine.numpy())
    losses = train(flow, ours, x, labels)
    assert losses[-1] < losses[0] / 4
    np.testing.assert_allclose(losses, train(torch, theirs, x, labels), rtol=1e-4)


def test_autocast_holds_in_its_own_thread_alone():
    x = flow.ones(2, 2, device="cuda")

    def elsewhere():
        before = (x @ x).dtype
        with flow.autocast("cuda", flow.bfloat16):
            return before, (x @ x).dtype

    with flow.autocast("cuda"), ThreadPoolExecutor(1) as pool:
        assert pool.submit(elsewhere).result() == (flow.float32, flow.bfloat16)
        assert (x @ x).dtype is flow.float16
