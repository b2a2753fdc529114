"""Convolutions, pools and pixel shuffles. Filters are laid out as their images are."""

from collections.abc import Callable, Sequence
from typing import Any

from refflow.core.errors import require
from refflow.core.value import Shape, Value
from refflow.lazy.framework.tracing import traced
from refflow.lazy.functions.padding import (
    Padding,
    Pads,
    Sizes,
    is_channels_last,
    per_axis,
    spatial,
    window_pads,
)
from refflow.ops.nn import convolution, pooling
from refflow.ops.shape import arranging

__all__ = [
    "PixelShuffle", "PixelShufflev2", "avg_pool1d", "avg_pool2d", "avg_pool3d", "compat_conv2d",
    "conv1d", "conv2d", "conv2d_transpose", "conv3d", "max_pool1d", "max_pool2d", "max_pool3d",
    "torch_conv2d_transpose",
]  # fmt: skip

Name = str | None


def _convolved(
    count: int,
    x: Value,
    filters: Value,
    bias: Value | None,
    strides: Sizes,
    padding: Padding,
    data_format: str,
    dilations: Sizes,
    groups: int,
) -> Value:
    require(x.ndim == filters.ndim == count + 2, f"the input and filters need {count + 2} axes")
    last = is_channels_last(data_format)
    steps, rates = per_axis(strides, count), per_axis(dilations, count)
    pads = window_pads(x, padding, spatial(filters.shape, last), steps, rates, last)
    attrs = {"strides": steps, "pads": pads, "dilations": rates, "groups": groups}
    return convolution.convolve(x, filters, bias, channels_last=last, **attrs)


@traced
def conv1d(
    input: Value,
    filters: Value,
    strides: Sizes,
    padding: Padding,
    data_format: str = "NCW",
    dilations: Sizes = None,
    groups: int = 1,
    name: Name = None,
) -> Value:
    return _convolved(1, input, filters, None, strides, padding, data_format, dilations, groups)


@traced
def conv2d(
    input: Value,
    filters: Value,
    strides: Sizes,
    padding: Padding,
    bias: Value | str | None = None,
    data_format: Any = "NCHW",
    dilations: Sizes = None,
    groups: int = 1,
    name: Name = None,
) -> Value:
    if isinstance(bias, str):  # before 0.4, the format and the dilations followed the padding
        dilations = dilations if data_format == "NCHW" else data_format
        bias, data_format = None, bias
    return _convolved(2, input, filters, bias, strides, padding, data_format, dilations, groups)


@traced
def conv3d(
    input: Value,
    filters: Value,
    strides: Sizes,
    padding: Padding,
    data_format: str = "NCDHW",
    dilations: Sizes = None,
    groups: int = 1,
    name: Name = None,
) -> Value:
    return _convolved(3, input, filters, None, strides, padding, data_format, dilations, groups)


def compat_conv2d(
    input: Any,
    filters: Any,
    strides: Sizes,
    padding: str,
    data_format: str = "NCHW",
    dilations: Sizes = None,
    groups: int = 1,
    name: Name = None,
) -> Any:
    """`conv2d`, with TensorFlow's meaning of "SAME"."""
    padding = "SAME_UPPER" if padding.upper() == "SAME" else padding
    return conv2d(input, filters, strides, padding, None, data_format, dilations, groups)


def _either(first: Value | None, second: Value | None) -> Value:
    given = [x for x in (first, second) if x is not None]
    require(len(given) == 1, "give one of value and input, and one of filter and filters")
    require(given[0].ndim == 4, "the input and the filters need four axes")
    return given[0]


@traced
def conv2d_transpose(
    value: Value | None = None,
    filter: Value | None = None,
    output_shape: Sequence[int] = (),
    strides: Sizes = None,
    padding: str = "VALID",
    data_format: str = "NCHW",
    name: Name = None,
    input: Value | None = None,
    filters: Value | None = None,
    dilations: Sizes = None,
) -> Value:
    """The adjoint of `compat_conv2d` on images of `output_shape`."""
    x, weight, last = _either(value, input), _either(filter, filters), is_channels_last(data_format)
    require(len(output_shape) == 4, "output_shape needs four sizes")
    require(padding.upper() in ("SAME", "VALID"), f"padding is SAME or VALID, not {padding!r}")
    steps, rates = per_axis(strides, 2), per_axis(dilations, 2)
    kernel, extents = spatial(weight.shape, last), spatial(output_shape, last)
    pads: Pads = ((0, 0), (0, 0))
    if padding.upper() == "SAME":
        pads = convolution.same_pads(extents, kernel, steps, rates, extra_before=False)
    sizes = zip(extents, spatial(x.shape, last), kernel, steps, rates, pads, strict=True)
    spare = tuple(out + sum(pad) - (n - 1) * s - (k - 1) * d - 1 for out, n, k, s, d, pad in sizes)
    fits = all(0 <= extra < step for extra, step in zip(spare, steps, strict=True))
    channel = -1 if last else 1
    fits = fits and output_shape[channel] == weight.shape[channel]
    require(fits, f"no convolution of {tuple(output_shape)} gives the input")
    attrs = {"strides": steps, "pads": pads, "dilations": rates, "output_padding": spare}
    return convolution.conv_transpose(x, weight, channels_last=last, **attrs)


@traced
def torch_conv2d_transpose(
    value: Value | None = None,
    filter: Value | None = None,
    output_padding: Sequence[int] | None = None,
    strides: Sizes = None,
    padding_needed: Sequence[int] = (0, 0),
    data_format: str = "NCHW",
    name: Name = None,
    input: Value | None = None,
    filters: Value | None = None,
    dilations: Sizes = None,
) -> Value:
    """`padding_needed` counts both sides of an axis."""
    require(not any(pad % 2 for pad in padding_needed), "padding_needed must be even")
    return convolution.conv_transpose(
        _either(value, input),
        _either(filter, filters),
        strides=per_axis(strides, 2),
        pads=tuple((pad // 2, pad // 2) for pad in padding_needed),
        dilations=per_axis(dilations, 2),
        output_padding=tuple(output_padding or (0, 0)),
        channels_last=is_channels_last(data_format),
    )


def _pool(kind: str, count: int, default_format: str) -> Callable[..., Any]:
    def pool(
        input: Value,
        ksize: Sizes,
        strides: Sizes,
        padding: Padding,
        data_format: str = default_format,
        ceil_mode: bool = False,
        name: Name = None,
    ) -> Value:
        """Padding counts in no mean, and is never the largest."""
        require(input.ndim == count + 2, f"the input needs {count + 2} axes")
        last, ones = is_channels_last(data_format), (1,) * count
        kernel, steps = per_axis(ksize, count), per_axis(strides, count)
        pads = window_pads(input, padding, kernel, steps, ones, last)
        attrs: dict[str, Shape | Pads | bool] = {"kernel": kernel, "strides": steps, "pads": pads}
        attrs |= {"ceil_mode": ceil_mode and not isinstance(padding, str), "channels_last": last}
        if kind == "max":
            return pooling.max_pool(input, dilations=ones, **attrs)
        return pooling.avg_pool(input, count_include_pad=False, **attrs)

    pool.__name__ = pool.__qualname__ = f"{kind}_pool{count}d"
    return traced(pool)


max_pool1d, avg_pool1d = _pool("max", 1, "NWC"), _pool("avg", 1, "NCW")
max_pool2d, avg_pool2d = _pool("max", 2, "NCHW"), _pool("avg", 2, "NCHW")
max_pool3d, avg_pool3d = _pool("max", 3, "NCDHW"), _pool("avg", 3, "NCDHW")


@traced
def PixelShufflev2(
    input: Value, h_upscale_factor: int, w_upscale_factor: int, name: Name = None
) -> Value:
    return arranging.pixel_shuffle(input, factors=(h_upscale_factor, w_upscale_factor))


def PixelShuffle(input: Any, upscale_factor: int, name: Name = None) -> Any:
    return PixelShufflev2(input, upscale_factor, upscale_factor)
