"""The calls of real models, at a small batch.

Widths are the models' own. Llama's are those of its 1B model, whose weights the reference can hold.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from refflow.core.cases import Case, Draw, distinct, given, indices, signed, uniform
from refflow.core.dtypes import bool_, float32, int32, int64, uint8
from refflow.core.op import Op
from refflow.ops.nn.windows import window_counts

Layers = Iterator[tuple[str, Case]]


def _positive(*shape: int) -> Draw:
    return uniform(*shape, low=0.25, high=2)


def _weight(*shape: int) -> Draw:
    return uniform(*shape, low=-0.125, high=0.125)


def _square(kernel: int, stride: int, pad: int) -> dict[str, Any]:
    return {"kernel": (kernel,) * 2, "strides": (stride,) * 2, "pads": ((pad, pad),) * 2}


def _conv(
    name: str, side: int, ins: int, outs: int, kernel: int, stride: int = 1, groups: int = 1
) -> tuple[str, Case]:
    geometry = _square(kernel, stride, kernel // 2 * (kernel % 2))
    weight = _weight(outs, ins // groups, *geometry.pop("kernel"))
    x = uniform(1 if side > 28 else 2, ins, side, side)
    return "conv2d", Case(name, x, weight, groups=groups, **geometry)


def _batch_norm(name: str, *shape: int) -> Layers:
    x, each = uniform(*shape), uniform(shape[1])
    yield "batch_norm_training", Case(name, x, each, each, axis=1, epsilon=1e-5)
    yield "batch_norm", Case(name, x, each, _positive(shape[1]), each, each, axis=1, epsilon=1e-5)


def _linear(name: str, rows: tuple[int, ...], ins: int, outs: int) -> tuple[str, Case]:
    return "linear", Case(name, uniform(*rows, ins), _weight(outs, ins), uniform(outs))


def _attention(
    name: str, heads: int, queries: int, keys: int, causal: str = "none", groups: int = 1
) -> Layers:
    scores = uniform(1, heads, queries, keys, low=-8, high=8)
    query, key = uniform(1, heads, queries, 64), uniform(1, heads, 64, keys)
    yield "matmul", Case(f"{name}-scores", query, key)
    yield "softmax", Case(f"{name}-scores", scores, axis=-1)
    yield "matmul", Case(f"{name}-values", _weight(*scores.shape), uniform(1, heads, keys, 64))
    cached = uniform(1, heads // groups, keys, 64)
    yield "attention", Case(name, query, cached, cached, causal=causal)
    yield "transpose", Case(f"{name}-heads", uniform(1, keys, heads, 64), perm=(0, 2, 1, 3))


def _classes(name: str, rows: int, classes: int) -> Layers:
    logits, labels = uniform(rows, classes, low=-8, high=8), indices(rows, below=classes)
    for op in ("cross_entropy", "sparse_softmax_cross_entropy"):
        yield op, Case(name, logits, labels)
    yield "log_softmax", Case(name, logits, axis=-1)
    yield "argmax", Case(name, distinct(rows, classes), axis=-1)
    yield "top_k", Case(name, distinct(rows, classes), k=50 if classes > 1000 else 5, axis=-1)


def _resnet50() -> Layers:
    yield _conv("resnet50-stem", 224, 3, 64, 7, 2)
    yield _conv("resnet50-3x3-64", 56, 64, 64, 3)
    yield _conv("resnet50-3x3-halving", 56, 128, 128, 3, 2)
    yield _conv("resnet50-3x3-256", 14, 256, 256, 3)
    yield _conv("resnet50-3x3-512", 7, 512, 512, 3)
    yield _conv("resnet50-1x1-widening", 28, 128, 512, 1)
    yield _conv("resnet50-shortcut", 14, 1024, 2048, 1, 2)
    yield from _batch_norm("resnet50-64", 2, 64, 56, 56)
    yield from _batch_norm("resnet50-2048", 2, 2048, 7, 7)
    stem = distinct(1, 64, 112, 112)
    yield "max_pool", Case("resnet50-stem", stem, dilations=(1, 1), **_square(3, 2, 1))
    yield "adaptive_avg_pool", Case("resnet50", uniform(2, 2048, 7, 7), extents=(1, 1))
    yield "avg_pool", Case("resnet50", uniform(2, 2048, 7, 7), **_square(7, 1, 0))
    yield "relu", Case("resnet50", signed(2, 256, 28, 28))
    yield _linear("resnet50-head", (8,), 2048, 1000)
    yield from _classes("resnet50", 32, 1000)
    weight = uniform(256, 256, 3, 3)
    update = Case("resnet50", *[weight] * 3, 0.1, beta=0.9, weight_decay=1e-4)
    yield "momentum_update", update.values_only()


def _mobilenet() -> Layers:
    yield _conv("mobilenet-stem", 224, 3, 32, 3, 2)
    yield _conv("mobilenet-depthwise", 28, 192, 192, 3, groups=192)
    yield _conv("mobilenet-depthwise-halving", 56, 144, 144, 3, 2, groups=144)
    yield _conv("mobilenet-depthwise-5x5", 7, 960, 960, 5, groups=960)
    same = {"groups": 672, "strides": (2, 2), "pads": ((1, 2), (1, 2))}
    x, weight = uniform(2, 672, 14, 14), _weight(672, 1, 5, 5)
    yield "conv2d", Case("mobilenet-depthwise-same", x, weight, **same)
    yield _conv("mobilenet-projection", 56, 144, 24, 1)
    yield from _batch_norm("mobilenet", 2, 96, 14, 14)
    maps = uniform(2, 672, 14, 14, low=-8, high=8)
    yield "hardtanh", Case("mobilenet", maps, low=0.0, high=6.0)
    yield "hardswish", Case("mobilenet", maps)
    yield "multiply", Case("mobilenet-gate", maps, uniform(2, 672, 1, 1))
    yield "reduce_mean", Case("mobilenet", maps, axes=(2, 3), keepdims=True)


def _vit() -> Layers:
    yield _conv("vit-patches", 224, 3, 768, 16, 16)
    yield from _attention("vit", 12, 197, 197)
    yield "concat", Case("vit-class-token", uniform(2, 1, 768), uniform(2, 196, 768), axis=1)
    yield "add", Case("vit-positions", uniform(2, 197, 768), uniform(1, 197, 768))


def _bert() -> Layers:
    hidden, each = uniform(2, 128, 768), uniform(768)
    yield _linear("bert-projection", (2, 128), 768, 768)
    yield from _attention("bert", 12, 128, 128)
    yield "layer_norm", Case("bert", hidden, each, each, begin_axis=2, epsilon=1e-12)
    yield "gelu", Case("bert", uniform(1, 128, 3072, low=-6, high=6))
    yield "bias_add", Case("bert", hidden, each, axis=-1)
    yield "add", Case("bert-mask", uniform(2, 12, 128, 128), uniform(2, 1, 1, 128))
    yield "gather", Case("bert-positions", _weight(512, 768), indices(2, 128, below=512), axis=0)
    yield from _classes("bert", 8, 30522)
    weight, steps = uniform(768, 768), (1e-4, 0.1, 0.001)
    update = Case("bert", *[weight] * 3, _positive(768, 768), *steps, weight_decay=0.01)
    yield "adam_update", update.values_only()


def _gpt2() -> Layers:
    yield "matmul", Case("gpt2-contraction", uniform(1, 128, 3072), _weight(3072, 768))
    yield from _attention("gpt2", 1, 1024, 1024, "top_left")
    yield "gelu_tanh", Case("gpt2", uniform(1, 128, 3072, low=-12, high=12))
    yield "tril", Case("gpt2", uniform(1, 1024, 1024))
    yield "split", Case("gpt2", uniform(1, 128, 2304), sizes=(768,) * 3, axis=-1)
    yield from _classes("gpt2", 8, 50257)
    yield "sort", Case("gpt2-sampling", distinct(2, 50257), axis=-1, descending=True)
    yield "cumsum", Case("gpt2-sampling", uniform(2, 50257, low=0, high=4e-5), axis=-1)


def _llama() -> Layers:
    yield "matmul", Case("llama-decoding", uniform(1, 1, 2048), _weight(2048, 2048))
    yield "matmul", Case("llama-contraction", uniform(16, 8192), _weight(8192, 256))
    yield from _attention("llama-decoding", 8, 1, 2049, "bottom_right", groups=4)
    yield "rms_norm", Case("llama", uniform(1, 64, 2048), uniform(2048), begin_axis=2, epsilon=1e-5)
    yield "silu", Case("llama", uniform(1, 32, 8192, low=-12, high=12))
    yield "concat", Case("llama-cache", uniform(1, 8, 1024, 64), uniform(1, 8, 1, 64), axis=2)
    yield "repeat_interleave", Case("llama-heads", uniform(1, 8, 256, 64), repeats=4, axis=1)
    yield from _classes("llama", 4, 128256)


def _serving() -> Layers:
    """A language model with a long context, quantized weights and many requests at once."""
    chunk, cached = uniform(1, 2, 128, 64), uniform(1, 2, 300, 64)
    yield "attention", Case("prefill-chunk", chunk, cached, cached, causal="bottom_right")
    prompts, padding = uniform(2, 4, 65, 64), uniform(2, 1, 1, 65, low=-1).of(bool_)
    for name, groups in (("padded-batch", 4), ("padded-groups", 2), ("padded-multi-query", 1)):
        shared = uniform(2, groups, 65, 64)
        yield "attention", Case(name, prompts, shared, shared, padding)
    x, positions = uniform(4, 32, 64), indices(32, 1, below=131_072)
    yield "rotary_embedding_at", Case("long-context", x, positions, base=500_000.0)
    requests, cached = np.arange(161), uniform(1280, 2, 32)
    spans = (given(x, int32) for x in (requests, 8 * requests, 1 + requests[1:] * 5 % 7))
    decoding = uniform(160, 2, 32), cached, cached, *spans
    yield "packed_attention", Case("requests", *decoding, max_queries=1, max_keys=8)
    levels, steps = indices(64, 512, below=256).of(uint8), uniform(64, 32, low=0.06, high=0.25)
    yield "groupwise_linear", Case("groups-of-32", uniform(32, 1024), levels, steps, bits=4)
    codes = (indices(*x, low=0x28, below=0x48).of(uint8) for x in ((16, 7168), (7168, 128)))
    blocks = Case("blocks-of-128", *codes, _positive(16, 56), _positive(56, 1))
    yield "scaled_matmul", blocks.values_only()
    chances, key = uniform(2, 32_000, low=0, high=6e-5), indices(below=2**40)
    yield "multinomial", Case("tokens", chances, key, count=512, replacement=True).values_only()


def _dlrm() -> Layers:
    lookups = indices(512, 26, below=100_003)
    yield "gather", Case("dlrm-table", _weight(100_003, 16), lookups, axis=0)
    yield _linear("dlrm-dense", (512,), 13, 512)
    yield _linear("dlrm-top", (512,), 479, 1024)
    yield _linear("dlrm-output", (2048,), 256, 1)
    yield "matmul", Case("dlrm-interaction", uniform(128, 27, 128), uniform(128, 128, 27))
    clicks = uniform(8192, 1, low=-8, high=8), uniform(8192, 1, low=0, high=1)
    yield "binary_cross_entropy_with_logits", Case("dlrm", *clicks)


def _unet() -> Layers:
    """Stable Diffusion's, and the border of a style network."""
    maps, each = uniform(1, 320, 32, 32), uniform(320)
    yield "group_norm", Case("unet", maps, each, each, groups=32)
    yield "instance_norm", Case("unet", uniform(1, 64, 64, 64), uniform(64), uniform(64))
    yield "resize", Case("unet-decoder", uniform(1, 4, 256, 256), extents=(512, 512))
    yield "transpose", Case("unet-tokens", uniform(2, 320, 1024), perm=(0, 2, 1))
    yield "pad", Case("unet", uniform(1, 3, 256, 256), pads=((40, 40),) * 2, mode="reflect")
    doubling = {"strides": (2, 2), "pads": ((1, 1),) * 2, "dilations": (1, 1)}
    x, weight = uniform(1, 128, 16, 16), _weight(128, 64, 4, 4)
    yield "conv_transpose", Case("unet", x, weight, output_padding=(0, 0), **doubling)


def _deeplab() -> Layers:
    scores, labels = uniform(2, 21, 65, 65, low=-8, high=8), indices(2, 65, 65, below=21)
    yield "cross_entropy", Case("deeplab", scores, labels, _positive(21), ignore_index=255)
    yield "log_softmax", Case("deeplab", scores, axis=1)
    yield "argmax", Case("deeplab", distinct(*scores.shape), axis=1)
    masks = scores, uniform(*scores.shape, low=0, high=1), _positive(2, 1, 65, 65)
    weighted = Case("deeplab", *masks, _positive(21, 1, 1)).values_only()
    yield "binary_cross_entropy_with_logits", weighted
    yield "resize", Case("deeplab", uniform(1, 21, 33, 33), extents=(129, 129), mode="linear")
    yield "resize", Case("deeplab-pooled", uniform(1, 8, 2, 2), extents=(65, 65), mode="linear")
    atrous = {"dilations": (12, 12), "pads": ((12, 12),) * 2}
    yield "conv2d", Case("deeplab-atrous", uniform(1, 64, 33, 33), _weight(64, 64, 3, 3), **atrous)


def _speech() -> Layers:
    """Conformer's convolution and loss, and layers of WaveNet, Mamba and HiFi-GAN."""
    frames, taps = uniform(2, 144, 200), _weight(144, 1, 31)
    yield "conv1d", Case("conformer-depthwise", frames, taps, groups=144, pads=((15, 15),))
    causal = {"dilations": (64,), "pads": ((64, 0),)}
    yield "conv1d", Case("wavenet", uniform(1, 32, 4000), _weight(32, 32, 2), **causal)
    state = {"groups": 32, "pads": ((3, 0),)}
    yield "conv1d", Case("mamba", uniform(1, 32, 4096), _weight(32, 1, 4), **state)
    eightfold = {"strides": (8,), "pads": ((4, 4),), "dilations": (1,), "output_padding": (0,)}
    yield "conv_transpose", Case("vocoder", uniform(1, 64, 50), _weight(64, 32, 16), **eightfold)
    lengths = given([260, 183], int64), given([140, 131], int64)
    spoken = uniform(260, 2, 29, low=-1.8, high=0), indices(2, 140, low=1, below=29), *lengths
    yield "ctc_loss", Case("conformer", *spoken, reduction="none").only(float32).at_kink()


def _filter_gradient(layer: Case) -> Case:
    """A library offers it as an op too, and its sizes cannot be guessed from a toy's."""
    x, weight = (own.shape for own in layer.operands if isinstance(own, Draw))
    plain = {"strides": (1, 1), "pads": ((0, 0), (0, 0)), "dilations": (1, 1)}
    attrs: dict[str, Any] = plain | layer.attrs | {"kernel": weight[2:]}
    padded = tuple(size + sum(pads) for size, pads in zip(x[2:], attrs["pads"], strict=True))
    counts = window_counts(padded, weight[2:], attrs["strides"], attrs["dilations"])
    return Case(layer.name, uniform(*x), uniform(x[0], weight[0], *counts), **attrs).values_only()


@cache
def _layers() -> dict[str, list[Case]]:
    found = defaultdict(list)
    vision = _resnet50, _mobilenet, _vit, _unet, _deeplab
    for model in (*vision, _bert, _gpt2, _llama, _serving, _speech, _dlrm):
        for name, case in model():
            found[name].append(case)
    found["conv_filter_gradient"] = list(map(_filter_gradient, found["conv2d"]))
    return found


def layers_of(op: Op[Any]) -> list[Case]:
    return _layers().get(op.name, [])
