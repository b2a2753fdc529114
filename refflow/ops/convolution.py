"""Convolution, as matrix products over sliding windows."""

import math
from typing import Any

from refflow.core.cases import Case, Cases, Extent, uniform
from refflow.core.errors import require
from refflow.core.op import composite
from refflow.core.sharding import WHOLE, B, P, Signature, linear, never_chosen, splits
from refflow.core.value import TensorType, Value
from refflow.ops.shaping import move_axis, reshape
from refflow.ops.slicing import padded
from refflow.ops.windows import Sizes, windows

Pads = tuple[tuple[int, int], ...]


def same_pads(
    extents: Sizes, kernel: Sizes, strides: Sizes, dilations: Sizes, *, extra_before: bool
) -> Pads:
    """The padding that gives ceil(extent / stride) windows. An odd element goes on one side."""
    pads = []
    for extent, size, stride, dilation in zip(extents, kernel, strides, dilations, strict=True):
        total = max((-(-extent // stride) - 1) * stride + (size - 1) * dilation + 1 - extent, 0)
        before = (total + extra_before) // 2
        pads.append((before, total - before))
    return tuple(pads)


@composite(widens=True)
def conv2d(
    x: Value,
    weight: Value,
    *,
    strides: Sizes = (1, 1),
    pads: Pads = ((0, 0), (0, 0)),
    dilations: Sizes = (1, 1),
    groups: int = 1,
    channels_last: bool = False,
) -> Value:
    """Cross-correlates x[N, C, H, W], padded with zeros, with weight[O, C / groups, KH, KW].

    Each group of output channels sees its own group of input channels. With `channels_last`,
    the channel axis comes last in x, in the weight and in the result.
    """
    require(x.ndim == weight.ndim == 4, "the input and the weight need four dimensions")
    if channels_last:
        x, weight = move_axis(x, -1, 1), move_axis(weight, -1, 1)
    batch, channels = x.shape[:2]
    filters, depth, *kernel = weight.shape
    require(groups > 0 and filters % groups == 0, "the groups must divide the output channels")
    require(channels == depth * groups, f"the weight takes {depth * groups} input channels")
    x = padded(x, ((0, 0), (0, 0), *pads))
    patches = windows(x, kernel=tuple(kernel), strides=strides, dilations=dilations)
    places, taps = patches.shape[-len(kernel) :], depth * math.prod(kernel)
    columns = reshape(patches, shape=(batch, groups, taps, math.prod(places)))
    rows = reshape(weight, shape=(groups, filters // groups, taps))
    y = reshape(rows @ columns, shape=(batch, filters, *places))
    return move_axis(y, 1, -1) if channels_last else y


@conv2d.sharding
def _(
    x: TensorType, weight: TensorType, *, groups: int, channels_last: bool, **_: Any
) -> list[Signature]:
    def dims(first: str, channel: str) -> str:
        space = WHOLE * (x.ndim - 2)
        return first + (space + channel if channels_last else channel + space)

    c, o = ("c", "o") if groups == 1 else (WHOLE, WHOLE)
    by_batch, *by_channel = splits([dims("n", c), dims(o, c)], dims("n", o))
    return [by_batch, *never_chosen(by_channel + linear(P, B) + linear(B, P))]


@conv2d.cases
def _(n: Extent) -> Cases:
    x = uniform(n(3), 2, 4, 5)
    yield Case("plain", x, uniform(3, 2, 2, 3))
    yield Case("strided-padded", x, uniform(2, 2, 3, 3), strides=(2, 3), pads=((1, 0), (1, 2)))
    yield Case("dilated", x, uniform(2, 2, 2, 2), dilations=(2, 3))
    grouped = uniform(n(2), 3, 4, 4), uniform(6, 2, 2, 2)
    yield Case("groups2-nhwc", *grouped, groups=2, channels_last=True)
    yield Case("other-channels", x, uniform(2, 3, 2, 2)).refused()
    yield Case("0d-weight", x, uniform()).refused()
