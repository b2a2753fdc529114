"""Weights of 4 and 8 bits by shifts and masks, and float8 through PyTorch's own types."""

from typing import Any

from conformance.backends.pytorch._table import F, Tensor, as_dtype, chained, torch, translates
from conformance.backends.tables import FLOAT8


def _by_block(x: Tensor, *scales: Tensor) -> list[Tensor]:
    """Each axis becomes two: the blocks, and the elements of a block."""
    counts = scales[0].shape
    shape = [n for count, size in zip(counts, x.shape, strict=True) for n in (count, size // count)]
    return [x.reshape(shape), *(y.reshape([n for c in counts for n in (c, 1)]) for y in scales)]


@chained
def _scaled(scale: Tensor, levels: Tensor, *zero: Tensor) -> Tensor:
    blocks, scale, *zeros = _by_block(levels, scale, *zero)
    return sum(zeros, blocks * scale).reshape(levels.shape)


@translates
def groupwise_dequantize(levels: Tensor, scale: Tensor, *zero: Tensor, bits: int) -> Tensor:
    if bits == 4:
        levels = torch.stack([levels >> 4, levels << 4 >> 4], -1).flatten(-2)
    offset = 0 if zero or levels.dtype == torch.int8 else 2 ** (bits - 1) - 1
    return _scaled(scale, levels.int() - offset, *zero)


@translates
@chained
def groupwise_linear(x: Tensor, levels: Tensor, scale: Tensor, *others: Tensor, bits: int) -> Any:
    return F.linear(x, groupwise_dequantize(levels, scale, *others[1:], bits=bits), *others[:1])


@translates
def to_float8(x: Tensor, format: str, saturates: bool) -> Tensor:
    if format == "e4m3" and not saturates:
        raise NotImplementedError("its cast to e4m3 always saturates")
    dtype = as_dtype(FLOAT8[format])
    most = torch.finfo(dtype).max
    return (x.clamp(-most, most) if saturates else x).to(dtype).view(torch.uint8)


@translates
def from_float8(bits: Tensor, format: str, dtype: str) -> Tensor:
    return bits.view(as_dtype(FLOAT8[format])).to(as_dtype(dtype))


@translates
def scaled_matmul(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    *bias: Tensor,
    a_format: str,
    b_format: str,
    dtype: str,
) -> Tensor:
    """PyTorch's own op takes a scale in float32 for each tensor."""
    a, b = a.view(as_dtype(FLOAT8[a_format])), b.view(as_dtype(FLOAT8[b_format]))
    if a_scale.numel() == b_scale.numel() == 1 and a_scale.dtype == torch.float32:
        by_rows, by_columns = a.contiguous(), b.T.contiguous().T  # as its kernels need them
        y = torch._scaled_mm(by_rows, by_columns, a_scale, b_scale, out_dtype=torch.float32)
    else:
        y = _scaled(a_scale, a.to(a_scale.dtype)) @ _scaled(b_scale, b.to(b_scale.dtype))
    return sum(bias, y).to(as_dtype(dtype))
