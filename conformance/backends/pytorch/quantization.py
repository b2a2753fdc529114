"""Quantisation through PyTorch's affine kernels, with one scale for each row."""

from typing import Any

from conformance.backends.pytorch._table import Tensor, torch, translates
from conformance.backends.tables import offered


def _faked(
    x: Tensor, scale: Tensor, zero_point: Tensor, bits: int, scheme: str, formula: str
) -> tuple[Tensor, Tensor, Tensor]:
    """The rows on their nearest levels, and each row's step between levels and level of zero."""
    rows = x.detach().reshape(scale.shape[0], -1).float()
    scale = (2 ** scale.trunc() if formula == "cambricon" else scale).detach().float()
    is_affine = (scheme, formula) == ("affine", "google")
    zero = zero_point.detach().round() * is_affine
    low = 0 if is_affine else -(2 ** (bits - 1))
    high = low + 2**bits - 1
    offered(((low <= zero) & (zero <= high)).all(), "its zero point is one of the levels")
    return (
        torch.fake_quantize_per_channel_affine(rows, scale, zero.int(), 0, low, high),
        scale,
        zero,
    )


@translates
def fake_quantize(x: Tensor, scale: Tensor, zero_point: Tensor, **attrs: Any) -> Tensor:
    """PyTorch's own surrogate stops the gradient of what is clipped."""
    y, *_ = _faked(x, scale, zero_point, **attrs)
    return y.reshape(x.shape).to(x.dtype) + (x - x.detach())


@translates
def quantize(x: Tensor, scale: Tensor, zero_point: Tensor, **attrs: Any) -> Tensor:
    y, step, zero = _faked(x, scale, zero_point, **attrs)
    levels = torch.round(y / step[:, None]) + zero[:, None]
    return levels.reshape(x.shape).to(x.dtype)
