"""Lower triangles, alone and as attention fuses them."""

from collections.abc import Sequence
from typing import Any

from refflow.core.dtypes import Scalar
from refflow.core.errors import require
from refflow.core.value import Value, literal
from refflow.lazy.framework.blob import Blob
from refflow.lazy.framework.tracing import carrying, emit, random_key
from refflow.ops.nn import fused
from refflow.ops.shape import diagonals

__all__ = ["fused_scale_tril", "fused_scale_tril_softmax_dropout", "tril"]


@carrying
def tril(x: Value, diagonal: int = 0, fill_value: Scalar = 0, name: str | None = None) -> Value:
    return diagonals.tril(x, diagonal=diagonal, fill=fill_value)


@carrying
def fused_scale_tril(
    x: Value, diagonal: int = 0, fill_value: Scalar = 0, scale: Scalar = 1, name: str | None = None
) -> Value:
    factor = literal(scale, x.dtype).data
    return fused.fused_scale_tril(x, diagonal=diagonal, fill=fill_value, scale=factor)


def fused_scale_tril_softmax_dropout(
    x: Blob,
    diagonal: int = 0,
    fill_value: Scalar = 0,
    scale: Scalar = 1,
    rate: float = 0.0,
    noise_shape: Sequence[int] | None = None,
    seed: int | None = None,
    name: str | None = None,
) -> Any:
    """Unlike `nn.dropout`, it drops elements in predict jobs too, as it does in OneFlow."""
    require(noise_shape is None, "fused_scale_tril_softmax_dropout has no noise_shape")
    attrs = {"diagonal": diagonal, "fill": fill_value, "scale": scale, "rate": rate}
    op = fused.fused_scale_tril_softmax_dropout
    return emit(op.name, lambda *inputs: op(*inputs, **attrs)[0], [x, random_key(seed, x)])
