"""BERT's pre-training: masked words and the next sentence, data-parallel, with AdamW."""

import math

import numpy as np

import refflow.lazy as flow

BATCH, LENGTH, MASKED, VOCABULARY, WIDTH, HEADS = 16, 8, 2, 5, 16, 2
MASK = 0
START = flow.truncated_normal(0.1)


def ids(*shape):
    return flow.typing.Numpy.Placeholder((BATCH, *shape), flow.int32)


def dense(name, x, units=WIDTH, activation=None):
    return flow.layers.dense(x, units, activation, kernel_initializer=START, name=name)


def normalized(name, x):
    return flow.layers.layer_norm(x, begin_norm_axis=-1, name=name)


def encoder_layer(x):
    def heads(name):
        return flow.transpose(
            flow.reshape(dense(name, x), (BATCH, LENGTH, HEADS, -1)), (0, 2, 1, 3)
        )

    scale = 1 / math.sqrt(WIDTH // HEADS)
    scores = flow.matmul(heads("query"), heads("key"), transpose_b=True, alpha=scale)
    context = flow.matmul(flow.nn.dropout(flow.nn.softmax(scores), 0.1), heads("value"))
    context = flow.reshape(flow.transpose(context, (0, 2, 1, 3)), (BATCH, LENGTH, WIDTH))
    x = normalized("attended", x + dense("mixed", context))
    return normalized("output", x + dense("down", dense("up", x, 2 * WIDTH, flow.math.gelu)))


def loss(tokens, segments, places, words, follows):
    table = flow.get_variable("words", (VOCABULARY, WIDTH), initializer=START)
    x = flow.gather(table, tokens)
    x += flow.gather(flow.get_variable("segments", (2, WIDTH), initializer=START), segments)
    x += flow.get_variable("places", (LENGTH, WIDTH), initializer=START)
    x = encoder_layer(normalized("embedded", x))

    hidden = normalized("guess", dense("transform", flow.gather(x, places, batch_dims=1)))
    guesses = flow.matmul(hidden, table, transpose_b=True)
    first = flow.squeeze(flow.slice(x, (None, 0, None), (None, 1, None)), [1])
    verdicts = dense("follows", dense("pooled", first, activation=flow.math.tanh), 2)
    return sum(
        flow.math.reduce_mean(flow.nn.sparse_softmax_cross_entropy_with_logits(*pair))
        for pair in ((words, guesses), (follows, verdicts))
    )


def batch(random):
    """A sentence repeats one word, and the sentence that follows it repeats the same."""
    first = random.integers(1, VOCABULARY, size=BATCH)
    second = np.where(random.random(BATCH) < 0.5, first, random.integers(1, VOCABULARY, size=BATCH))
    segments = np.broadcast_to(np.arange(LENGTH) >= LENGTH // 2, (BATCH, LENGTH))
    tokens = np.where(segments, second[:, None], first[:, None])
    places = random.integers(1, LENGTH // 2, size=(BATCH, MASKED)) + np.array([0, LENGTH // 2])
    words = np.take_along_axis(tokens, places, 1)
    np.put_along_axis(tokens, places, MASK, 1)
    return tokens, segments, places, words, first == second


def train(devices=2, steps=40, mixed_precision=False):
    flow.clear_default_session()
    flow.config.gpu_device_num(devices)
    flow.manual_seed(0)
    config = flow.FunctionConfig()
    config.enable_auto_mixed_precision(mixed_precision)
    scaling = flow.optimizer.loss_scale.dynamic_loss_scale(2**16) if mixed_precision else None

    @flow.global_function("train", config)
    def step(
        tokens: ids(LENGTH),
        segments: ids(LENGTH),
        places: ids(MASKED),
        words: ids(MASKED),
        follows: ids(),
    ) -> flow.typing.Numpy:
        total = loss(tokens, segments, places, words, follows)
        warmup = flow.optimizer.warmup.linear(3, 0.1)
        rate = flow.optimizer.PolynomialScheduler(0.015, 100, warmup=warmup)
        adam = flow.optimizer.AdamW(
            rate, do_bias_correction=True, weight_decay=0.01, loss_scale_policy=scaling
        )
        adam.minimize(total)
        return total

    random = np.random.default_rng(0)
    return [step(*batch(random)).item() for _ in range(steps)]


if __name__ == "__main__":
    history = train()
    print(f"loss {history[0]:.4f} -> {history[-1]:.4f}")
