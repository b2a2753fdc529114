"""Brings convolutions and pooling to the form that `engines/layers/` computes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from refflow.core.dtypes import Array
from refflow.core.op import Attrs, Op
from refflow.core.value import Shape, Value
from refflow.engines.layers import convolution as kernels
from refflow.engines.layers import pooling
from refflow.engines.layers.images import Window
from refflow.ops.nn import convolution as ops
from refflow.ops.nn.pooling import max_pool, max_pool_indices
from refflow.runtime.whole_ops.way import Types, Way, as_result, blank, widened

_LARGE = 2**15
"""Elements of both operands and the result."""
_FEW_PLACES = 2**12


def _is_large(types: Types, attrs: Attrs) -> bool:
    sizes = [x.size for x in types]
    return types[0].dtype.is_floating_point and all(sizes) and sum(sizes) >= _LARGE


def _gathers_less(types: Types, attrs: Attrs) -> bool:
    """Copying the windows of many channels takes longer than adding those of a few back.

    So does copying windows that are nearly all padding, as those of a long kernel over a short
    image are.
    """
    if not _is_large(types, attrs):
        return False
    at = -1 if attrs["channels_last"] else 1
    x, _, y = types
    given, places = (own.size // own.shape[at] for own in (x, y))
    is_mostly_padding = places > max(8 * given * math.prod(attrs["strides"]), _FEW_PLACES)
    return x.shape[at] <= 8 * y.shape[at] and not is_mostly_padding


def _channels_first(ndim: int, attrs: Attrs) -> Sequence[int]:
    return (0, ndim - 1, *range(1, ndim - 1)) if attrs["channels_last"] else range(ndim)


def _window(kernel: Shape, attrs: Attrs) -> Window:
    before = tuple(pad for pad, _ in attrs["pads"])
    return Window(kernel, attrs["strides"], attrs["dilations"], before)


def _convolution(
    fill: Callable[[Array, Array, Array, Window, int], None],
    filters_at: int,
    suits: Callable[[Types, Attrs], bool] = _is_large,
) -> Way:
    """`filters_at` is their position among the operands and the result."""

    def run(inputs: Sequence[Value], types: Types, attrs: Attrs) -> Value | None:
        plain = _channels_first(types[0].ndim, attrs)
        orders = [plain if at == filters_at else (plain[1], 0, *plain[2:]) for at in range(3)]
        arrays = [*map(widened, inputs), blank(types[2], orders[2])]
        a, b, target = map(np.transpose, arrays, orders)
        window = _window((a, b, target)[filters_at].shape[2:], attrs)
        # It pads where the formula does not, and an infinite weight would spoil those zeros.
        if fill is kernels.image_gradient and not np.isfinite(b).all():
            return None
        fill(a, b, target, window, attrs["groups"])
        return as_result(arrays[2], types[2])

    return Way(suits, run)


def _pooling(fill: Callable[[Array, Window, Array], bool]) -> Way:
    def suits(types: Types, attrs: Attrs) -> bool:
        """Each tap takes a few calls."""
        return _is_large(types, attrs) and types[1].size >= 64 * math.prod(attrs["kernel"])

    def run(inputs: Sequence[Value], types: Types, attrs: Attrs) -> Value | None:
        x = widened(inputs[0])
        batch, channels, *space = _channels_first(x.ndim, attrs)
        is_by_channel = x.strides[channels] > x.strides[batch]
        order = (channels, batch, *space) if is_by_channel else (batch, channels, *space)
        result = blank(types[1], order)
        is_done = fill(x.transpose(order), _window(attrs["kernel"], attrs), result.transpose(order))
        return as_result(result, types[1]) if is_done else None

    return Way(suits, run)


WAYS: dict[Op[Any], Way] = {
    **dict.fromkeys([ops.conv1d, ops.conv2d, ops.conv3d], _convolution(kernels.convolve, 1)),
    max_pool: _pooling(pooling.largest),
    max_pool_indices: _pooling(pooling.first_largest),
    ops.conv_transpose: _convolution(kernels.image_gradient, 1, _gathers_less),
    ops.conv_filter_gradient: _convolution(kernels.filter_gradient, 2),
}
