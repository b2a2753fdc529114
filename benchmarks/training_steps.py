"""Times training steps in one library, and prints them as JSON. `speed.py` compares them.

python benchmarks/training_steps.py refflow.eager|oneflow|torch [eager|graph] [NAME ...]
"""

import importlib
import json
import statistics
import sys
import time

import numpy as np

flow = importlib.import_module(sys.argv[1])
nn = flow.nn
random = np.random.default_rng(0)


def floats(*shape):
    return flow.tensor(random.standard_normal(shape).astype(np.float32))


def labels(count, classes):
    return flow.tensor(random.integers(classes, size=count))


class Chain(nn.Module):
    def __init__(self, width, ops):
        super().__init__()
        self.weight, self.rounds = nn.Parameter(floats(width)), ops // 3

    def forward(self, x):
        for _ in range(self.rounds):
            x = flow.tanh(x * self.weight + 0.1)
        return x


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        batch, length, width = x.shape
        qkv = self.qkv(self.norms[0](x)).reshape(batch, length, 3, self.heads, -1)
        q, k, v = qkv.permute(2, 0, 3, 1, 4).unbind(0)
        weights = flow.softmax(flow.matmul(q, k.transpose(2, 3)) * q.shape[-1] ** -0.5, -1)
        x = x + self.out(flow.matmul(weights, v).transpose(1, 2).reshape(batch, length, width))
        return x + self.mlp(self.norms[1](x))


def tiny(width, ops):
    return Chain(width, ops), floats(2, width), labels(2, width), flow.optim.SGD


def mlp(batch, width):
    layers = [nn.Linear(784, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
    model = nn.Sequential(*layers, nn.Linear(width, 10))
    return model, floats(batch, 784), labels(batch, 10), flow.optim.Adam


def cnn(batch, channels, side):
    def stage(before, after):
        conv = nn.Conv2d(before, after, 3, padding=1)
        return [conv, nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2)]

    head = [nn.Flatten(), nn.Linear(2 * channels * (side // 4) ** 2, 10)]
    model = nn.Sequential(*stage(3, channels), *stage(channels, 2 * channels), *head)
    return model, floats(batch, 3, side, side), labels(batch, 10), flow.optim.SGD


def transformer(batch, length, width, words=1000):
    blocks = [Block(width, 4), Block(width, 4)]
    head = [nn.Linear(width, words), nn.Flatten(0, 1)]
    model = nn.Sequential(nn.Embedding(words, width), *blocks, *head)
    tokens = labels(batch * length, words)
    return model, tokens.reshape(batch, length), tokens, flow.optim.Adam


WORKLOADS = {
    "30 tiny ops": (tiny, 4, 30),
    "150 tiny ops": (tiny, 16, 150),
    "600 tiny ops": (tiny, 64, 600),
    "MLP, small": (mlp, 32, 128),
    "MLP, medium": (mlp, 256, 512),
    "MLP, large": (mlp, 512, 2048),
    "CNN, small": (cnn, 8, 8, 16),
    "CNN, medium": (cnn, 32, 16, 32),
    "CNN, large": (cnn, 32, 64, 32),
    "transformer, small": (transformer, 4, 16, 64),
    "transformer, medium": (transformer, 8, 64, 128),
    "transformer, large": (transformer, 8, 128, 384),
}


def eager_step(model, x, y, optimizer):
    loss_of = nn.CrossEntropyLoss()

    def step():
        optimizer.zero_grad()
        loss = loss_of(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def graph_step(model, x, y, optimizer):
    class Step(nn.Graph):
        def __init__(self):
            super().__init__()
            self.model, self.loss_of = model, nn.CrossEntropyLoss()
            self.add_optimizer(optimizer)

        def build(self, x, y):
            loss = self.loss_of(self.model(x), y)
            loss.backward()
            return loss

    graph = Step()
    return lambda: graph(x, y)


def build(name, mode="eager"):
    make, *sizes = WORKLOADS[name]
    model, x, y, optimizer = make(*sizes)
    stepper = {"eager": eager_step, "graph": graph_step}[mode]
    return stepper(model, x, y, optimizer(model.parameters(), lr=1e-3))


def seconds(step):
    """The median over about two seconds. Reading the loss waits for work that is queued."""
    for _ in range(2):
        step().item()
    times = []
    while len(times) < 5 or sum(times) < 2:
        start = time.perf_counter()
        step().item()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


if __name__ == "__main__":
    mode, *names = sys.argv[2:] or ["eager"]
    print(json.dumps({name: seconds(build(name, mode)) for name in names or WORKLOADS}))
