"""The losses that TensorFlow has kernels for. Keras's are formulas, as refflow's own are."""

from typing import Any

import tensorflow as tf

from conformance.backends.tf._table import Tensor, chained, summing, translates


@translates
@summing
def softmax_cross_entropy(logits: Tensor, probabilities: Tensor) -> Tensor:
    return tf.nn.softmax_cross_entropy_with_logits(probabilities, logits)


@translates
@summing
def sigmoid_cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    logits, target = tf.experimental.numpy.broadcast_arrays(logits, target)
    return tf.nn.sigmoid_cross_entropy_with_logits(target, logits)


@translates
@chained
def binary_cross_entropy_with_logits(
    logits: Tensor,
    target: Tensor,
    weight: Tensor = 1,
    positive_weight: Tensor = None,
    *,
    reduction: str,
) -> Tensor:
    if positive_weight is None:
        losses = tf.nn.sigmoid_cross_entropy_with_logits(target, logits)
    else:
        losses = tf.nn.weighted_cross_entropy_with_logits(target, logits, positive_weight)
    reduce = {"none": tf.identity, "sum": tf.reduce_sum, "mean": tf.reduce_mean}[reduction]
    return reduce(losses * weight)


@translates
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    times: Tensor,
    lengths: Tensor,
    *,
    blank: int,
    reduction: str,
    logit_gradient: bool,
    **_: Any,
) -> Tensor:
    is_normalised = tf.reduce_all(tf.abs(tf.reduce_logsumexp(log_probs, 2)) < 1e-6)
    if not (logit_gradient and is_normalised and reduction == "none"):
        raise NotImplementedError("it takes logits, and gives one loss per example")
    labels = tf.RaggedTensor.from_tensor(tf.cast(targets, tf.int32), lengths).to_sparse()
    return tf.nn.ctc_loss(labels, log_probs, None, tf.cast(times, tf.int32), blank_index=blank)


@translates
def ctc_greedy_decoder(
    log_probs: Tensor, input_lengths: Tensor, merge_repeated: bool
) -> tuple[Tensor, Tensor]:
    (labels,), cost = tf.nn.ctc_greedy_decoder(log_probs, input_lengths, merge_repeated)
    steps, batch, _ = log_probs.shape
    return tf.sparse.to_dense(tf.sparse.reset_shape(labels, [batch, steps])), cost


@translates
@summing
def sparse_softmax_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
