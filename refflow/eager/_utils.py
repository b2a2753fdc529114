"""`oneflow._utils`, with which programs bucket their gradients."""

from collections.abc import Sequence

from refflow.eager.functions.joining import cat
from refflow.eager.functions.viewing import reshape, split
from refflow.eager.tensors import Tensor


def _flatten_dense_tensors(tensors: Sequence[Tensor]) -> Tensor:
    return cat([reshape(x, -1) for x in tensors])


def _unflatten_dense_tensors(flat: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
    parts = split(flat, [x.numel() for x in tensors])
    return [reshape(part, x.shape) for part, x in zip(parts, tensors, strict=True)]
