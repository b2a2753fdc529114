"""Probabilities and their logarithms, as formulas in other ops. Outcomes lie on the last axis."""

from refflow.core.value import Value
from refflow.ops._shapes import broadcast_shapes
from refflow.ops.elementwise.arithmetic import clip
from refflow.ops.elementwise.elementary import exp, log
from refflow.ops.nn.softmax import logsumexp
from refflow.ops.reductions import reduce_sum
from refflow.ops.shape.arranging import stack
from refflow.ops.shape.shaping import broadcast_to


def log_add_exp(a: Value, b: Value) -> Value:
    shape = broadcast_shapes(a.shape, b.shape)
    both = stack(broadcast_to(a, shape=shape), broadcast_to(b, shape=shape), axis=0)
    return logsumexp(both, axes=(0,))


def from_weights(weights: Value) -> tuple[Value, Value]:
    """The probabilities and their logarithms, which stay finite."""
    chances = weights / reduce_sum(weights, axes=(-1,), keepdims=True)
    return chances, log(clip(chances, low=float(chances.dtype.limits.tiny)))


def from_logits(logits: Value) -> tuple[Value, Value]:
    """The probabilities and their logarithms."""
    logarithms = logits - logsumexp(logits, axes=(-1,), keepdims=True)
    return exp(logarithms), logarithms


def entropy(chances: Value, logarithms: Value) -> Value:
    """An impossible outcome adds nothing."""
    finite = clip(logarithms, low=float(logarithms.dtype.limits.min))
    return -reduce_sum(finite * chances, axes=(-1,))
