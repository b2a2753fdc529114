"""Images read at other places."""

import math
from collections.abc import Sequence
from typing import Any

from refflow.core.errors import require
from refflow.eager.base.inspection import on_host
from refflow.eager.base.sizes import as_ints
from refflow.eager.functions.indexing import refuse_in_graph
from refflow.eager.nn.functional._arguments import Ints, per_axis
from refflow.eager.tensors import Tensor, call
from refflow.ops.nn import adaptive_pooling, grid_sampling, layer_formulas, regions, resizing

_MODES = {
    "nearest": ("nearest", (1, 2, 3)),
    "area": ("area", (1, 2, 3)),
    "linear": ("linear", (1,)),
    "bilinear": ("linear", (2,)),
    "bicubic": ("cubic", (2,)),
    "trilinear": ("linear", (3,)),
}


def interpolate(
    input: Tensor,
    size: Ints = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Tensor:
    if mode not in _MODES:
        raise ValueError(f"the mode is one of {', '.join(_MODES)}, not {mode!r}")
    (kind, counts), count = _MODES[mode], input.ndim - 2
    if count not in counts:
        raise NotImplementedError(f"{mode} mode does not take {input.ndim}D input")
    if (size is None) == (scale_factor is None):
        raise ValueError("give either size or scale_factor")
    if align_corners is not None and kind in ("nearest", "area"):
        raise ValueError(f"{mode} mode takes no align_corners")
    scales = None
    if size is None:
        listed = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * count
        if len(listed) != count:
            raise ValueError(f"{input.ndim}D input needs {count} scale factors, not {listed}")
        scales = tuple(map(float, listed))
        size = [math.floor(own * by) for own, by in zip(input.shape[2:], scales, strict=True)]
    extents = per_axis(size, count)
    if kind == "area":
        return call(adaptive_pooling.adaptive_avg_pool, input, extents=extents)
    return call(
        resizing.resize,
        input,
        extents=extents,
        mode=kind,
        align_corners=bool(align_corners),
        scales=None if recompute_scale_factor else scales,
    )


def upsample(*args: Any, **kwargs: Any) -> Any:
    """`interpolate`. In OneFlow it is the layer, so without a tensor it gives a function of one."""
    if isinstance(args[0] if args else kwargs.get("input"), Tensor):
        return interpolate(*args, **kwargs)
    return lambda input: interpolate(input, *args, **kwargs)


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool = False) -> Tensor:
    batch, _, *extents = as_ints(size)
    require(theta.shape[:1] == (batch,), f"size {size} is for another batch than {theta.shape}")
    attrs = {"extents": tuple(extents), "align_corners": bool(align_corners)}
    return call(grid_sampling.affine_grid, theta, **attrs)


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Tensor:
    require(mode in ("nearest", "bilinear", "bicubic"), f"grid_sample has no mode {mode!r}")
    attrs = {"padding": padding_mode, "align_corners": bool(align_corners)}
    return call(grid_sampling.grid_sample, input, grid, mode=_MODES[mode][0], **attrs)


def roi_align(
    x: Tensor,
    rois: Tensor,
    spatial_scale: float,
    pooled_h: int,
    pooled_w: int,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    """Without a positive `sampling_ratio`, the longest bin sets how much is computed."""
    require(rois.shape[1:] == (5,), "each row of rois is an image's number and four edges")
    index, boxes = rois[:, 0].long(), rois[:, 1:].detach().to(x.dtype)
    extents, adapts = (pooled_h, pooled_w), sampling_ratio <= 0
    if adapts:
        refuse_in_graph("roi_align without a sampling_ratio")
        sampling_ratio = layer_formulas.samples_per_bin(on_host(boxes), spatial_scale, extents)
    attrs = {"scale": float(spatial_scale), "samples": sampling_ratio, "aligned": bool(aligned)}
    return call(regions.roi_align, x, boxes, index, extents=extents, adapts=adapts, **attrs)
