"""Times a step of a well-known model, and prints the seconds and the peak megabytes as JSON.

python benchmarks/real_models.py refflow.eager|torch float32|amp|inference NAME

The layers have their published widths. The transformers have four layers in place of twelve. Under
`amp`, both libraries autocast to bfloat16. `speed.py` compares them.
"""

import json
import resource
import sys
from functools import partial

import numpy as np
from training_steps import eager_step, floats, flow, labels, nn, seconds

F = nn.functional
LAYERS = 4


class Residual(nn.Module):
    def __init__(self, *layers, shortcut=None):
        super().__init__()
        self.body, self.shortcut = nn.Sequential(*layers), shortcut or nn.Identity()

    def forward(self, x):
        return self.body(x) + self.shortcut(x)


def conv_norm(before, after, size, stride=1, groups=1):
    conv = nn.Conv2d(before, after, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(after))


def classifier(layers, width, batch):
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 1000))
    optimizer = partial(flow.optim.SGD, momentum=0.9, weight_decay=1e-4)
    return model, floats(batch, 3, 224, 224), labels(batch, 1000), optimizer


def resnet50(batch=4):
    relu = partial(nn.ReLU, inplace=True)
    layers, before = [conv_norm(3, 64, 7, 2), relu(), nn.MaxPool2d(3, 2, 1)], 64
    for width, count, first_stride in (64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2):
        for stride in [first_stride] + [1] * (count - 1):
            after = 4 * width
            body = [conv_norm(before, width, 1), relu(), conv_norm(width, width, 3, stride), relu()]
            shortcut = conv_norm(before, after, 1, stride) if before != after else None
            layers += [Residual(*body, conv_norm(width, after, 1), shortcut=shortcut), relu()]
            before = after
    return classifier(layers, before, batch)


def mobilenet_v2(batch=8):
    relu6 = partial(nn.ReLU6, inplace=True)
    layers, before = [conv_norm(3, 32, 3, 2), relu6()], 32
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for after, count, first_stride in stages:
        for stride in [first_stride] + [1] * (count - 1):
            width = before if after == 16 else 6 * before
            body = [conv_norm(before, width, 1), relu6()] if width != before else []
            body += [conv_norm(width, width, 3, stride, width), relu6(), conv_norm(width, after, 1)]
            layers.append(Residual(*body) if before == after else nn.Sequential(*body))
            before = after
    return classifier([*layers, conv_norm(before, 1280, 1), relu6()], 1280, batch)


class Attention(nn.Module):
    """Written out, as flowvision and LiBai have it."""

    def __init__(self, width, heads, causal_length=0, bias=True):
        super().__init__()
        self.heads = heads
        self.qkv, self.out = nn.Linear(width, 3 * width, bias), nn.Linear(width, width, bias)
        future = np.triu(np.ones((causal_length, causal_length), bool), 1)
        self.register_buffer("future", flow.tensor(future) if causal_length else None)

    def positioned(self, x):
        return x

    def forward(self, x):
        batch, length, width = x.shape
        q, k, v = self.qkv(x).reshape(batch, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        scores = self.positioned(q) @ self.positioned(k).transpose(2, 3) * q.shape[-1] ** -0.5
        if self.future is not None:
            scores = scores.masked_fill(self.future, float("-inf"))
        return self.out((scores.softmax(-1) @ v).transpose(1, 2).reshape(batch, length, width))


def encoder(width, heads, causal_length=0, dropout=0.0):
    for _ in range(LAYERS):
        attention = Attention(width, heads, causal_length)
        yield Residual(nn.LayerNorm(width), attention, nn.Dropout(dropout))
        mlp = nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        yield Residual(nn.LayerNorm(width), *mlp, nn.Dropout(dropout))
    yield nn.LayerNorm(width)


class ViT(nn.Module):
    def __init__(self, width=768):
        super().__init__()
        self.patches = nn.Conv2d(3, width, 16, 16)
        self.token = nn.Parameter(floats(1, 1, width))
        self.positions = nn.Parameter(floats(197, width))
        self.blocks, self.head = nn.Sequential(*encoder(width, 12)), nn.Linear(width, 1000)

    def forward(self, images):
        x = self.patches(images).flatten(2).transpose(1, 2)
        x = flow.cat([self.token.expand(len(x), -1, -1), x], 1) + self.positions
        return self.head(self.blocks(x)[:, 0])


def vit(batch=4):
    return ViT(), floats(batch, 3, 224, 224), labels(batch, 1000), flow.optim.AdamW


class GPT2(nn.Module):
    def __init__(self, words, length, width=768):
        super().__init__()
        self.words = nn.Embedding(words, width)
        nn.init.normal_(self.words.weight, std=0.02)
        self.positions = nn.Parameter(floats(length, width) * 0.02)
        self.blocks = nn.Sequential(*encoder(width, 12, length, dropout=0.1))

    def forward(self, tokens):
        x = self.blocks(self.words(tokens) + self.positions)
        return F.linear(x, self.words.weight).flatten(0, 1)


def language_model(model, words, batch, length):
    tokens = labels(batch * length, words).reshape(batch, length)
    return model, tokens, labels(batch * length, words), flow.optim.AdamW


def gpt2(batch=2, length=256, words=50257):
    return language_model(GPT2(words, length), words, batch, length)


class RMSNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(flow.ones(width))

    def forward(self, x):
        return x * flow.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.weight


class RotaryAttention(Attention):
    def __init__(self, width, heads, length):
        super().__init__(width, heads, length, bias=False)
        rates = 10000 ** -np.linspace(0, 1, width // heads // 2, endpoint=False)
        angles = flow.tensor(np.outer(range(length), np.tile(rates, 2)).astype(np.float32))
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())

    def positioned(self, x):
        first, second = x.chunk(2, -1)
        return x * self.cos + flow.cat([-second, first], -1) * self.sin


class GatedMLP(nn.Module):
    def __init__(self, width, inner):
        super().__init__()
        self.gate, self.up = nn.Linear(width, inner, False), nn.Linear(width, inner, False)
        self.down = nn.Linear(inner, width, False)

    def forward(self, x):
        return self.down(F.silu(self.gate(x)) * self.up(x))


def llama(batch=2, length=256, words=32000, width=768):
    """The widths are those of the Llama with 160 million parameters."""
    layers = [nn.Embedding(words, width)]
    for _ in range(LAYERS):
        layers.append(Residual(RMSNorm(width), RotaryAttention(width, 12, length)))
        layers.append(Residual(RMSNorm(width), GatedMLP(width, 3072)))
    head = RMSNorm(width), nn.Linear(width, words, False), nn.Flatten(0, 1)
    return language_model(nn.Sequential(*layers, *head), words, batch, length)


MODELS = {"ResNet-50": resnet50, "MobileNetV2": mobilenet_v2, "ViT": vit}
MODELS |= {"GPT-2": gpt2, "Llama": llama}


def build(make, mode):
    model, x, y, optimizer = make()
    if mode == "inference":
        model.eval()
        return flow.no_grad()(lambda: model(x).sum())
    if mode == "amp":
        device = "cpu" if flow.__name__ == "torch" else "cuda"  # refflow's is simulated
        model, x, y = model.to(device), x.to(device), y.to(device)
        model.forward = flow.autocast(device, flow.bfloat16)(model.forward)
    return eager_step(model, x, y, optimizer(model.parameters(), lr=1e-4))


if __name__ == "__main__":
    mode, name = sys.argv[2:]
    median = seconds(build(MODELS[name], mode))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps([median, peak / (2**20 if sys.platform == "darwin" else 2**10)]))
