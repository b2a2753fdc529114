"""Padding, and the padding arguments of convolutions and pools."""

from collections.abc import Sequence
from typing import Any

from refflow.core.dtypes import Scalar
from refflow.core.errors import OpError, require
from refflow.core.value import Shape, Value
from refflow.lazy.framework.tracing import carrying, traced
from refflow.ops.nn.convolution import same_pads
from refflow.ops.shape import padding as ops

__all__ = [
    "constant_pad2d", "pad", "pad_grad", "reflection_pad2d", "replication_pad2d", "same_padding",
    "zero_pad2d",
]  # fmt: skip

Pads = tuple[tuple[int, int], ...]
Padding = str | Sequence[int | Sequence[int]]
Sizes = int | Sequence[int] | None


def is_channels_last(data_format: str) -> bool:
    letters = data_format.upper()
    if not letters.startswith("N") or "C" not in (letters[1:2], letters[-1]):
        raise OpError(f"data_format is 'NC...' or 'N...C', not {data_format!r}")
    return not letters.startswith("NC")


def spatial(items: Sequence[Any], channels_last: bool) -> tuple[Any, ...]:
    return tuple(items[1:-1] if channels_last else items[2:])


def per_axis(sizes: Sizes, count: int) -> Shape:
    given = tuple(map(int, sizes)) if isinstance(sizes, Sequence) else (int(sizes or 1),)
    require(len(given) in (1, count), f"{sizes} gives neither one size nor {count}")
    return given * (count // len(given))


def _pairs(paddings: Sequence[Any], count: int) -> Pads:
    pairs = [pad if isinstance(pad, Sequence) else (pad, pad) for pad in paddings]
    fits = len(pairs) == count and all(len(pair) == 2 for pair in pairs)
    require(fits, f"the padding needs (before, after) for each of {count} axes, not {paddings}")
    return tuple((int(before), int(after)) for before, after in pairs)


def window_pads(
    x: Value, padding: Padding, kernel: Shape, strides: Shape, dilations: Shape, channels_last: bool
) -> Pads:
    """Unlike in TensorFlow, "SAME" puts an odd element before the data."""
    if not isinstance(padding, str):
        pairs = _pairs(padding, x.ndim)
        outer = pairs[0], pairs[-1 if channels_last else 1]
        require(outer == ((0, 0), (0, 0)), "the batch and the channels cannot be padded")
        return spatial(pairs, channels_last)
    if padding.upper() == "VALID":
        return ((0, 0),) * len(kernel)
    if padding.upper() not in ("SAME", "SAME_LOWER", "SAME_UPPER"):
        raise OpError(f"padding is VALID, SAME, SAME_LOWER, SAME_UPPER or a list, not {padding!r}")
    extents, is_lower = spatial(x.shape, channels_last), padding.upper() != "SAME_UPPER"
    return same_pads(extents, kernel, strides, dilations, extra_before=is_lower)


@carrying
def pad(
    x: Value, paddings: Sequence[Any], constant_value: Scalar = 0, name: str | None = None
) -> Value:
    return ops.pad(x, pads=_pairs(paddings, x.ndim), fill=constant_value)


@traced
def pad_grad(
    x: Value, paddings: Sequence[Any], constant_value: Scalar = 0, name: str | None = None
) -> Value:
    return ops.pad(x, pads=tuple((-before, -after) for before, after in _pairs(paddings, x.ndim)))


@traced
def same_padding(
    x: Value,
    padding: str,
    data_format: str,
    kernel_size: Sequence[int],
    strides: Sequence[int],
    dilation_rate: Sequence[int],
    name: str | None = None,
) -> Value:
    kernel, steps, rates = (per_axis(s, x.ndim - 2) for s in (kernel_size, strides, dilation_rate))
    channels_last = is_channels_last(data_format)
    pads = window_pads(x, padding, kernel, steps, rates, channels_last)
    return ops.pad(x, pads=(*pads, (0, 0)) if channels_last else pads)


def _padded_2d(x: Value, padding: Sizes, **options: Any) -> Value:
    require(x.ndim == 4, "it takes a batch of images")
    left, right, top, bottom = (padding,) * 4 if isinstance(padding, int) else per_axis(padding, 4)
    return ops.pad(x, pads=((top, bottom), (left, right)), **options)


@traced
def reflection_pad2d(x: Value, padding: Sizes, name: str | None = None) -> Value:
    return _padded_2d(x, padding, mode="reflect")


@traced
def replication_pad2d(x: Value, padding: Sizes, name: str | None = None) -> Value:
    return _padded_2d(x, padding, mode="replicate")


@traced
def constant_pad2d(
    x: Value, padding: Sizes, constant_value: Scalar = 0, name: str | None = None
) -> Value:
    return _padded_2d(x, padding, fill=constant_value)


@traced
def zero_pad2d(x: Value, padding: Sizes, name: str | None = None) -> Value:
    return _padded_2d(x, padding)
