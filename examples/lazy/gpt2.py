"""GPT-2 on a 2 x 2 mesh: the batch is split along one mesh axis, and each layer along the other.

refflow run examples/lazy/gpt2.py
refflow run -n 4 examples/lazy/gpt2.py
"""

import math

import numpy as np

import refflow.lazy as flow

BATCH, LENGTH, VOCABULARY, WIDTH, HEADS, LAYERS = 4, 8, 16, 16, 2, 2
BY_BATCH = ["S(0)", "B"]


def parameter(name, shape, model_sbp="B", initializer=None):
    initializer = initializer or flow.random_normal_initializer(stddev=0.1)
    return flow.get_variable(name, shape, initializer=initializer, nd_sbp=["B", model_sbp])


def reduce_forward(x):
    """Sums the model axis's partial results."""
    return flow.hierarchical_parallel_cast(x, BY_BATCH, "manual", BY_BATCH)


def reduce_backward(x):
    """Changes nothing going forward, and sums the model axis's partial gradients."""
    return flow.hierarchical_parallel_cast(x, BY_BATCH, "restore")


def column_parallel(name, x, size):
    """[S(0), B] x [B, S(1)] -> [S(0), S(2)]"""
    with flow.scope.namespace(name):
        weight = parameter("weight", (x.shape[-1], size), "S(1)")
        bias = parameter("bias", (size,), "S(0)", flow.zeros_initializer())
    return flow.matmul(reduce_backward(x), weight), bias


def row_parallel(name, x):
    """[S(0), S(2)] x [B, S(0)] -> [S(0), P] -> [S(0), B]"""
    with flow.scope.namespace(name):
        weight = parameter("weight", (x.shape[-1], WIDTH), "S(0)")
        bias = parameter("bias", (WIDTH,), "B", flow.zeros_initializer())
    return flow.nn.fused_bias_add_dropout(reduce_forward(flow.matmul(x, weight)), bias, "NHC", 0.05)


def attention(x):
    """Each device has whole heads, so attention itself moves nothing."""
    size = WIDTH // HEADS
    mixed = flow.nn.bias_add(*column_parallel("qkv", x, 3 * WIDTH), "NHC")
    heads = flow.transpose(flow.reshape(mixed, (BATCH, LENGTH, HEADS, 3 * size)), (0, 2, 1, 3))
    query, key, value = (
        flow.slice(heads, (None, None, None, part * size), (None, None, None, size))
        for part in range(3)
    )
    weights = flow.nn.fused_scale_tril_softmax_dropout(
        flow.matmul(query, key, transpose_b=True), fill_value=-1e4, scale=1 / math.sqrt(size)
    )
    context = flow.transpose(flow.matmul(weights, value), (0, 2, 1, 3))
    return row_parallel("projection", flow.reshape(context, (BATCH, LENGTH, WIDTH)))


def block(x):
    x = x + attention(flow.layers.layer_norm(x, begin_norm_axis=-1, name="norm1"))
    normal = flow.layers.layer_norm(x, begin_norm_axis=-1, name="norm2")
    hidden = flow.nn.fused_bias_add_gelu(*column_parallel("up", normal, 4 * WIDTH), "NHC")
    return x + row_parallel("down", hidden)


def losses(tokens, targets, checkpointing):
    """The vocabulary is split too, and its logits are never gathered."""
    words = parameter("words", (VOCABULARY, WIDTH), "S(0)")
    x = reduce_forward(flow.gather(words, tokens)) + parameter("places", (LENGTH, WIDTH))
    for layer in range(LAYERS):
        recomputed = flow.experimental.scope.config(checkpointing=checkpointing)
        with flow.scope.namespace(f"h{layer}"), recomputed:
            x = block(x)
    x = flow.layers.layer_norm(x, begin_norm_axis=-1, name="norm")
    logits = flow.matmul(reduce_backward(x), words, transpose_b=True)
    return flow.nn.distributed_sparse_softmax_cross_entropy_with_logits(targets, logits)


def train(mesh=(2, 2), steps=12, checkpointing=False):
    devices = math.prod(mesh)
    flow.clear_default_session()
    flow.config.gpu_device_num(devices)
    flow.manual_seed(0)
    Tokens = flow.typing.Numpy.Placeholder((BATCH, LENGTH), flow.int64)

    @flow.global_function(type="train")
    def step(tokens: Tokens, targets: Tokens) -> flow.typing.Numpy:
        with flow.scope.placement("gpu", f"0:0-{devices - 1}", mesh):
            tokens = flow.hierarchical_parallel_cast(tokens, BY_BATCH)
            targets = flow.hierarchical_parallel_cast(targets, BY_BATCH)
            loss = losses(tokens, targets, checkpointing)
            flow.optimizer.AdamW(
                flow.optimizer.CosineScheduler(0.02, 100),
                do_bias_correction=True,
                weight_decay=0.01,
                weight_decay_excludes=["bias", "norm"],
                grad_clipping=flow.optimizer.grad_clipping.by_global_norm(1.0),
            ).minimize(loss)
            return flow.math.reduce_mean(loss)

    random = np.random.default_rng(0)
    history = []
    for _ in range(steps):  # each text counts in threes
        text = (
            random.integers(VOCABULARY, size=(BATCH, 1)) + 3 * np.arange(LENGTH + 1)
        ) % VOCABULARY
        history.append(step(text[:, :-1], text[:, 1:]).item())
    return history


if __name__ == "__main__":
    history = train()
    if flow.distributed.get_rank() == 0:
        print(f"loss {history[0]:.4f} -> {history[-1]:.4f}")
