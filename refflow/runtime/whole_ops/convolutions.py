"""Brings convolutions to the form that `engines/layers/` computes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from refflow.core.dtypes import Array
from refflow.core.op import Attrs, Op
from refflow.core.value import Value
from refflow.engines.layers import convolution as kernels
from refflow.engines.layers.images import Window
from refflow.ops.nn import convolution as ops
from refflow.runtime.whole_ops.way import Types, Way, as_result, blank, widened

_LARGE = 2**13
"""Elements of both operands and the result."""


def _is_large(types: Types, attrs: Attrs) -> bool:
    sizes = [x.size for x in types]
    return types[0].dtype.is_floating_point and all(sizes) and sum(sizes) >= _LARGE


def _gathers_less(types: Types, attrs: Attrs) -> bool:
    """Copying the windows of many channels takes longer than adding those of a few back."""
    at = -1 if attrs["channels_last"] else 1
    return _is_large(types, attrs) and types[0].shape[at] <= 8 * types[2].shape[at]


def _way(
    fill: Callable[[Array, Array, Array, Window, int], None],
    filters_at: int,
    suits: Callable[[Types, Attrs], bool] = _is_large,
) -> Way:
    """`filters_at` is their position among the operands and the result."""

    def run(inputs: Sequence[Value], types: Types, attrs: Attrs) -> Value | None:
        rank = types[0].ndim - 2
        plain = (0, rank + 1, *range(1, rank + 1)) if attrs["channels_last"] else range(rank + 2)
        orders = [plain if at == filters_at else (plain[1], 0, *plain[2:]) for at in range(3)]
        a, b = (widened(x).transpose(order) for x, order in zip(inputs, orders, strict=False))
        result = blank([types[2].shape[axis] for axis in orders[2]], a)
        kernel = (a, b, result)[filters_at].shape[2:]
        before = tuple(pad for pad, _ in attrs["pads"])
        window = Window(kernel, attrs["strides"], attrs["dilations"], before)
        # It pads where the formula does not, and an infinite weight would spoil those zeros.
        if fill is kernels.image_gradient and not np.isfinite(b).all():
            return None
        fill(a, b, result, window, attrs["groups"])
        return as_result(result.transpose(np.argsort(orders[2])), types[2])

    return Way(suits, run)


WAYS: dict[Op[Any], Way] = {
    **dict.fromkeys([ops.conv1d, ops.conv2d, ops.conv3d], _way(kernels.convolve, 1)),
    ops.conv_transpose: _way(kernels.image_gradient, 1, _gathers_less),
    ops.conv_filter_gradient: _way(kernels.filter_gradient, 2),
}
