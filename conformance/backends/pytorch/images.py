"""Convolution, pooling, resizing and sampling. The kernels take the channels first."""

from collections.abc import Callable
from typing import Any

from conformance.backends.pytorch._table import (
    OPS,
    F,
    Ints,
    Tensor,
    summing,
    torch,
    translates,
)


def _with_channels_first(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return summing(OPS.channels_first(function))


def _for(x: Tensor, name: str) -> Any:
    return getattr(F, f"{name}{x.ndim - 2}d")


def _symmetric(pads: list[Ints]) -> Ints:
    if any(before != after for before, after in pads):
        raise NotImplementedError("it pads both ends alike")
    return [before for before, _ in pads]


def _convolved(
    x: Tensor, weight: Tensor, strides: Ints, pads: list[Ints], dilations: Ints, groups: int
) -> Tensor:
    padding = [before for before, _ in pads]
    if any(before != after for before, after in pads):
        x, padding = F.pad(x, [size for pad in reversed(pads) for size in pad]), [0] * len(pads)
    return _for(x, "conv")(x, weight, None, strides, padding, dilations, groups)


OPS.update(dict.fromkeys(("conv1d", "conv2d", "conv3d"), _with_channels_first(_convolved)))


@translates
@_with_channels_first
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    strides: Ints,
    pads: list[Ints],
    dilations: Ints,
    output_padding: Ints,
    groups: int,
) -> Tensor:
    common = list(map(min, pads))
    y = _for(x, "conv_transpose")(
        x, weight, None, strides, common, output_padding, groups, dilations
    )
    spans = zip(pads, common, y.shape[2:], strict=True)
    return y[(..., *(slice(a - cut, size - b + cut) for (a, b), cut, size in spans))]


@translates
@_with_channels_first
def conv_filter_gradient(x: Tensor, dy: Tensor, kernel: Ints, groups: int, **attrs: Any) -> Tensor:
    shape = [dy.shape[1], x.shape[1] // groups, *kernel]
    weight = torch.zeros(shape, dtype=x.dtype).requires_grad_()
    y = _convolved(x, weight, groups=groups, **attrs)
    return torch.autograd.grad(y, weight, dy, create_graph=True)[0]


def _max_pooled(
    x: Tensor, kernel: Ints, strides: Ints, pads: list[Ints], dilations: Ints, ceil_mode: bool
) -> Any:
    geometry = kernel, strides, _symmetric(pads), dilations
    return _for(x, "max_pool")(x, *geometry, ceil_mode=ceil_mode, return_indices=True)


def _adaptive_max_pooled(x: Tensor, extents: Ints) -> Any:
    return _for(x, "adaptive_max_pool")(x, extents, return_indices=True)


OPS.update(
    max_pool=_with_channels_first(lambda x, **attrs: _max_pooled(x, **attrs)[0]),
    max_pool_indices=_with_channels_first(lambda x, **attrs: _max_pooled(x, **attrs)[1]),
    adaptive_max_pool=summing(lambda x, extents: _adaptive_max_pooled(x, extents)[0]),
    adaptive_max_pool_indices=lambda x, extents: _adaptive_max_pooled(x, extents)[1],
    adaptive_avg_pool=summing(lambda x, extents: _for(x, "adaptive_avg_pool")(x, extents)),
)


@translates
def max_unpool(x: Tensor, index: Tensor, extents: Ints) -> Tensor:
    """The size is given outright. The kernel and the stride only have to agree with it."""
    kernel = [size - count + 1 for size, count in zip(extents, x.shape[2:], strict=True)]
    if min(kernel) < 1:
        raise NotImplementedError("no kernel gives a result that is shorter than the input")
    return _for(x, "max_unpool")(x, index, kernel, [1] * len(kernel), 0, extents)


@translates
@_with_channels_first
def avg_pool(
    x: Tensor,
    kernel: Ints,
    strides: Ints,
    pads: list[Ints],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None,
) -> Tensor:
    options = ceil_mode, count_include_pad, *([divisor] if divisor else [])
    return _for(x, "avg_pool")(x, kernel, strides, _symmetric(pads), *options)


@translates
@summing
def unfold(x: Tensor, kernel: Ints, strides: Ints, pads: list[Ints], dilations: Ints) -> Tensor:
    return F.unfold(x, kernel, dilations, _symmetric(pads), strides)


@translates
@summing
def fold(
    x: Tensor, extents: Ints, kernel: Ints, strides: Ints, pads: list[Ints], dilations: Ints
) -> Tensor:
    return F.fold(x, extents, kernel, dilations, _symmetric(pads), strides)


@translates
@_with_channels_first
def resize(x: Tensor, extents: Ints, mode: str, align_corners: bool, scales: Any) -> Tensor:
    if scales and extents != [int(n * s) for n, s in zip(x.shape[2:], scales, strict=True)]:
        raise NotImplementedError("it takes the sizes or the scales, and derives the other")
    if mode == "nearest":
        return F.interpolate(x, None if scales else extents, scales, mode)
    name = ("", "bi", "tri")[x.ndim - 3] + mode
    return F.interpolate(x, None if scales else extents, scales, name, align_corners)


@translates
@summing
def affine_grid(theta: Tensor, extents: Ints, align_corners: bool) -> Tensor:
    return F.affine_grid(theta, [theta.shape[0], 1, *extents], align_corners)


@translates
@summing
def grid_sample(x: Tensor, grid: Tensor, mode: str, padding: str, align_corners: bool) -> Tensor:
    if mode == "cubic" and x.ndim != 4:
        raise NotImplementedError("it samples only planes with cubics")
    return F.grid_sample(
        x, grid, mode if mode == "nearest" else f"bi{mode}", padding, align_corners
    )


@translates
@summing
def deform_conv2d(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor = None,
    *,
    strides: Ints,
    pads: list[Ints],
    dilations: Ints,
    groups: int,
) -> Tensor:
    """Only OneFlow has it. It reads the groups from the weight."""
    return F.deform_conv2d(x, offset, weight, None, strides, _symmetric(pads), dilations, mask)
