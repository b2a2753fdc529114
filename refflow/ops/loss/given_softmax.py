"""Gradients of losses from a softmax that the caller has kept, as formulas in other ops."""

from refflow.core.errors import require
from refflow.core.value import Value
from refflow.ops.shape.shaping import reshape


def logits_gradient(dy: Value, labels: Value, softmax: Value) -> Value:
    """That of the cross entropy, where each row of labels sums to one."""
    require(softmax.ndim >= 2, "the softmax has two or more dimensions")
    require(labels.shape == softmax.shape, "the labels and the softmax differ in shape")
    require(dy.shape == softmax.shape[:-1], "dy has one element for each row")
    return reshape(dy, shape=(*dy.shape, 1)) * (softmax - labels)
