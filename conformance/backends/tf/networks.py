"""Activations, softmax and its loss."""

import tensorflow as tf

from conformance.backends.tf._table import OPS, Tensor, translates

OPS.update(relu=tf.nn.relu, softmax=tf.nn.softmax, log_softmax=tf.nn.log_softmax)


@translates
def sparse_softmax_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
