"""Convolution, pooling, resizing, sampling and normalisation."""

import math
from typing import Any

import numpy as np

from conformance.backends.ort._graph import (
    OLDEST_OPSET,
    OPS,
    code,
    constant,
    ints,
    is_double,
    node,
    translates,
)
from conformance.backends.ort.arrays import pad, reshape
from conformance.backends.tables import Ints, Tensor, Tensors, offered, require

_CEIL_MODE_MENDED = 22
"""The opset from which a last window that would start past the image is left out."""


def _ends(pads: list[Ints]) -> Ints:
    """All the pads before, then all those after."""
    return [both[end] for end in (0, 1) for both in pads]


@OPS.channels_first
def _convolved(x: Tensor, weight: Tensor, pads: list[Ints], groups: int, **steps: Ints) -> Tensor:
    require(min(steps["strides"]) > 0, "a stride is not positive")
    if min(_ends(pads)) < 0:
        x, pads = pad(x, pads, "constant", 0), [[0, 0]] * len(pads)
    return node("Conv", x, weight, pads=_ends(pads), group=groups, **steps)


OPS.update(dict.fromkeys(("conv1d", "conv2d", "conv3d"), _convolved))


@translates
@OPS.channels_first
def conv_transpose(
    x: Tensor, weight: Tensor, pads: list[Ints], output_padding: Ints, groups: int, **steps: Ints
) -> Tensor:
    fits = all(
        extra < stride for extra, stride in zip(output_padding, steps["strides"], strict=True)
    )
    offered(fits and min(_ends(pads)) >= 0, "it only crops, and adds less than a stride")
    options = {"pads": _ends(pads), "output_padding": output_padding, "group": groups}
    return node("ConvTranspose", x, weight, **options, **steps)


@translates
def deform_conv2d(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor = None,
    *,
    pads: list[Ints],
    groups: int,
    **steps: Ints,
) -> Tensor:
    movers = offset.shape[1] // (2 * math.prod(weight.shape[2:]))
    options = {"pads": _ends(pads), "group": groups, "offset_group": movers}
    return node("DeformConv", x, weight, offset, None, mask, **options, **steps)


def _pooled(op: str, x: Tensor, kernel: Ints, pads: list[Ints], **attrs: Any) -> Any:
    require(min(attrs["strides"]) > 0, "a stride is not positive")
    fits = all(max(both) < size for both, size in zip(pads, kernel, strict=True))
    offered(fits, "its padding is shorter than the kernel")
    since = _CEIL_MODE_MENDED if attrs["ceil_mode"] else OLDEST_OPSET
    return node(op, x, kernel_shape=kernel, pads=_ends(pads), since=since, **attrs)


@translates
@OPS.channels_first
def max_pool(x: Tensor, **attrs: Any) -> Tensor:
    return _pooled("MaxPool", x, **attrs)


@translates
@OPS.channels_first
def max_pool_indices(x: Tensor, **attrs: Any) -> Tensor:
    """ONNX counts the places through all the planes."""
    return node("Mod", _pooled("MaxPool", x, results=2, **attrs)[1], ints(math.prod(x.shape[2:])))


@translates
@OPS.channels_first
def avg_pool(x: Tensor, divisor: int | None, **attrs: Any) -> Tensor:
    offered(divisor is None, "it takes no divisor")
    return _pooled("AveragePool", x, **attrs)


@translates
def fold(x: Tensor, extents: Ints, kernel: Ints, pads: list[Ints], **steps: Ints) -> Tensor:
    return node("Col2Im", x, ints(extents), ints(kernel), pads=_ends(pads), **steps)


@translates
@OPS.channels_first
def resize(x: Tensor, extents: Ints, mode: str, align_corners: bool, scales: Any) -> Tensor:
    require(min(extents) > 0, "a size is not positive")
    offered(mode != "cubic" or x.ndim == 4, "it resizes only planes with cubics")
    places = (
        "asymmetric" if mode == "nearest" else "align_corners" if align_corners else "half_pixel"
    )
    options: dict[str, Any] = {
        "mode": mode,
        "coordinate_transformation_mode": places,
        "nearest_mode": "floor",
    }
    if not scales or align_corners:
        return node("Resize", x, None, None, ints([*x.shape[:2], *extents]), **options)
    y = node("Resize", x, None, constant([1, 1, *scales], "float32"), **options)
    offered(list(y.shape[2:]) == extents, "it takes the sizes or the scales, and derives the other")
    return y


@translates
def affine_grid(theta: Tensor, extents: Ints, align_corners: bool) -> Tensor:
    return node(
        "AffineGrid", theta, ints([theta.shape[0], 1, *extents]), align_corners=align_corners
    )


@translates
def grid_sample(x: Tensor, grid: Tensor, mode: str, padding: str, align_corners: bool) -> Tensor:
    offered(
        x.ndim == 4 or (x.ndim == 5 and mode != "cubic"), "it samples planes, and volumes linearly"
    )
    return node("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=align_corners)


@translates
def roi_align(
    x: Tensor,
    boxes: Tensor,
    index: Tensor,
    extents: Ints,
    scale: float,
    samples: int,
    adapts: bool,
    aligned: bool,
) -> Tensor:
    return node(
        "RoiAlign",
        x,
        boxes,
        node("Cast", index, to=code("int64")),
        output_height=extents[0],
        output_width=extents[1],
        spatial_scale=float(scale),
        sampling_ratio=0 if adapts else samples,
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
    )


def _parameters(x: Tensor, shape: Any, affine: Tensors) -> Tensors:
    """Its normalisations need a scale, and most of them a bias."""
    neutral = constant(np.ones(shape), x.dtype), constant(np.zeros(shape), x.dtype)
    return (*affine, *neutral[len(affine) :])


def _normalized(op: str, x: Tensor, *affine: Tensor, epsilon: float, **attrs: int) -> Tensor:
    """Its statistics are float32, unless it is told otherwise."""
    stash = code("float64" if is_double(x) else "float32")
    return node(op, x, *affine, epsilon=float(epsilon), stash_type=stash, **attrs)


@translates
def layer_norm(x: Tensor, *affine: Tensor, begin_axis: int, epsilon: float) -> Tensor:
    affine = _parameters(x, x.shape[begin_axis:], affine)
    return _normalized("LayerNormalization", x, *affine, axis=begin_axis, epsilon=epsilon)


@translates
def rms_norm(x: Tensor, *gamma: Tensor, begin_axis: int, epsilon: float) -> Tensor:
    scale = _parameters(x, x.shape[begin_axis:], gamma)[0]
    return _normalized("RMSNormalization", x, scale, axis=begin_axis, epsilon=epsilon)


@translates
def group_norm(x: Tensor, *affine: Tensor, groups: int, epsilon: float) -> Tensor:
    affine = _parameters(x, x.shape[1], affine)
    return _normalized("GroupNormalization", x, *affine, num_groups=groups, epsilon=epsilon)


@translates
def instance_norm(x: Tensor, *affine: Tensor, epsilon: float) -> Tensor:
    return node(
        "InstanceNormalization", x, *_parameters(x, x.shape[1], affine), epsilon=float(epsilon)
    )


@translates
def batch_norm(
    x: Tensor, mean: Tensor, variance: Tensor, *affine: Tensor, axis: int, epsilon: float
) -> Tensor:
    if x.ndim == 1:  # to ONNX a vector is a batch with one channel
        row = reshape(x, [1, *x.shape])
        y = batch_norm(row, mean, variance, *affine, axis=range(1)[axis] + 1, epsilon=epsilon)
        return reshape(y, list(x.shape))
    operands = OPS.moved(x, axis, 1), *_parameters(x, x.shape[axis], affine), mean, variance
    return OPS.moved(node("BatchNormalization", *operands, epsilon=float(epsilon)), 1, axis)


@translates
def batch_norm_training(x: Tensor, *affine: Tensor, axis: int, epsilon: float) -> Tensors:
    """With a momentum of zero, the moving statistics become the batch's. Its variance is biased."""
    size = x.shape[axis]
    # It updates them in place, after merging equal constants, so they differ from all others.
    moving = (constant(np.full(size, start), x.dtype) for start in (2, 3))
    operands = OPS.moved(x, axis, 1), *_parameters(x, size, affine), *moving
    options = {"epsilon": float(epsilon), "momentum": 0.0, "training_mode": 1}
    y, mean, variance = node("BatchNormalization", *operands, results=3, **options)
    count = math.prod(x.shape) // max(size, 1)
    return OPS.moved(y, 1, axis), mean, variance + variance / max(count - 1, 1)
