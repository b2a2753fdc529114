"""Resizes images on the host, with OpenCV's pixel centres and kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from refflow.core.dtypes import Array, DType
from refflow.core.errors import OpError, require
from refflow.io.images import MAX_PIXELS, Size, channels_of

_OLD_METHODS = {"Linear": "bilinear", "NN": "nearest_neighbor", "Cubic": "bicubic"}


def _taps(old: int, new: int, method: str) -> tuple[Array, Array]:
    """For each new pixel along one axis, a row of old pixels and a row of their weights."""
    scale, outputs = old / new, np.arange(new)[:, None]
    first = (outputs * (1 / (new / old))).astype(int)  # rounded as OpenCV rounds it
    if method in ("nearest_neighbor", "nn"):
        return first, np.ones(first.shape)
    if method == "area":
        taps, edge = first + np.arange(old // new + 2), outputs * scale
        return taps, (np.minimum(edge + scale, taps + 1) - np.maximum(edge, taps)).clip(0) / scale
    if method == "two_areas":  # the first pixel's share of the area, and the rest to the next
        rest = (outputs + 1 - (first + 1) * (new / old)).astype(np.float32).clip(0) % 1
        return first + np.arange(2), np.hstack([1 - rest, rest])
    centres = (outputs + 0.5) * scale - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    d = np.abs(taps - centres)
    if method == "bilinear":
        return taps[:, 1:3], 1 - d[:, 1:3]
    if method == "bicubic":
        near, far = (1.25 * d - 2.25) * d * d + 1, -0.75 * (d - 1) * (d - 2) ** 2
        return taps, np.where(d <= 1, near, far)
    raise OpError(f"{method!r} is not auto, bilinear, nearest_neighbor, bicubic or area")


def _along(image: Array, axis: int, new: int, method: str) -> Array:
    from scipy.sparse import csr_array

    rows = image.swapaxes(0, axis)
    taps, weights = _taps(len(rows), new, method)
    starts = np.arange(new + 1) * taps.shape[1]
    entries = weights.astype(np.float32).ravel(), taps.clip(0, len(rows) - 1).ravel(), starts
    result: Array = csr_array(entries, (new, len(rows))) @ rows.reshape(len(rows), -1)
    return result.reshape(new, *rows.shape[1:]).swapaxes(0, axis)


def resize(image: Array, size: Size, method: str = "auto") -> Array:
    """`auto` averages areas to shrink, and is bilinear otherwise."""
    (width, height), (old_height, old_width) = size, image.shape[:2]
    require(
        min(size) > 0 and width * height <= MAX_PIXELS,
        f"an image has from 1 to {MAX_PIXELS:,} pixels, so it cannot become {width} x {height}",
    )
    if method == "auto":
        method = "bilinear" if width * height >= old_width * old_height else "area"
    if method == "area" and (width > old_width or height > old_height):
        method = "two_areas"
    steps = [(0, height), (1, width)]
    result = image
    # In this order, what lies between the steps is no larger than the image or the result.
    for axis, new in steps if height * old_width <= width * old_height else reversed(steps):
        result = _along(result, axis, new, method)
    if image.dtype == np.uint8:
        result = np.floor(result + 0.5).clip(0, 255)
    return result.astype(image.dtype, order="C")


@dataclass
class Resizing:
    """How a batch is resized. The fields are OneFlow's options, older ones included."""

    target_size: Any
    min_size: int | None = None
    max_size: int | None = None
    keep_aspect_ratio: bool = False
    resize_side: str = "shorter"
    channels: int = 3
    interpolation_type: str = "auto"
    color_space: str | None = None
    interp_type: str | None = None
    resize_shorter: int = 0
    resize_x: int = 0
    resize_y: int = 0
    dtype: DType | None = None

    def __post_init__(self) -> None:
        if self.color_space:
            self.channels = channels_of(self.color_space.upper())
        if self.interp_type:
            self.interpolation_type = _OLD_METHODS.get(self.interp_type, self.interp_type)
        if self.resize_shorter:
            self.target_size, self.resize_side = self.resize_shorter, "shorter"
            self.keep_aspect_ratio = True
        elif self.resize_x and self.resize_y:
            self.target_size, self.keep_aspect_ratio = (self.resize_x, self.resize_y), False
        require(self.resize_side in ("shorter", "longer"), "resize_side is 'shorter' or 'longer'")
        require(
            np.shape(self.target_size) == (() if self.keep_aspect_ratio else (2,)),
            f"the target is (width, height), or one size if the aspect is kept: {self.target_size}",
        )
        if self.keep_aspect_ratio:
            least = self.min_size if self.resize_side == "shorter" else 0
            fits = (least or 0) <= self.target_size <= (self.max_size or self.target_size)
            require(fits, f"the target {self.target_size} lies outside min_size and max_size")

    @property
    def shape(self) -> tuple[int, ...]:
        """Of each result, unless the aspect is kept."""
        return *self.target_size[::-1], self.channels

    def __call__(self, batch: Sequence[Array] | Array) -> list[Any]:
        """The images, their scales and, if the aspect is kept, their widths and heights."""
        sizes = [self._size_for(image) for image in batch]
        images = [resize(*pair, self.interpolation_type) for pair in zip(batch, sizes, strict=True)]
        scales = np.divide(sizes, [image.shape[1::-1] for image in batch])
        if self.keep_aspect_ratio:
            fits = self.dtype is None or all(x.dtype == self.dtype.numpy for x in images)
            require(fits, f"images whose aspect is kept also keep their dtype, not {self.dtype}")
            return [images, scales, sizes]
        if self.dtype is None or self.dtype.numpy == np.uint8:
            images = [x if x.dtype == np.uint8 else np.rint(x).clip(0, 255) for x in images]
        return [images, scales]

    def _size_for(self, image: Array) -> Size:
        """With the aspect kept, the chosen side meets the target unless a limit intervenes."""
        (height, width, channels), target = image.shape, self.target_size
        if not self.keep_aspect_ratio:
            require(channels == self.channels, f"it expects {self.channels} channels")
            return target[0], target[1]
        ratio = min(height, width) / max(height, width)
        if self.resize_side == "longer":
            short, long = round(target * ratio), target
            if self.min_size and short < self.min_size:
                short, long = self.min_size, round(self.min_size / ratio)
        else:
            short, long = target, round(target / ratio)
            if self.max_size and 0 < self.max_size < long:
                short, long = round(self.max_size * ratio), self.max_size
        return (short, long) if width < height else (long, short)
