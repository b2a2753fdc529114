"""Steps of a transformer that OneFlow runs as one kernel. These are plain functions of ops."""

from refflow.core.dtypes import bool_
from refflow.core.errors import require
from refflow.core.value import Value, literal
from refflow.ops.elementwise.activations import gelu_tanh
from refflow.ops.logic import where
from refflow.ops.nn.softmax import softmax
from refflow.ops.shape.shaping import as_dtype


def masked_softmax(
    x: Value, mask: Value, bias: Value | None = None, *, fill: float, scale: float
) -> Value:
    """The softmax along the last axis of (x + bias) * scale, with `fill` where the mask is zero."""
    scaled = (x if bias is None else x + bias) * scale
    scores = where(as_dtype(mask, bool_), scaled, literal(fill, x.dtype))
    require(scores.shape == x.shape, "the mask and the bias must broadcast to x")
    return softmax(scores)


def gated_gelu(x: Value, multiplier: Value) -> Value:
    """The tanh form of GELU, times the multiplier."""
    return gelu_tanh(x) * multiplier
