"""Decodes and prepares images on the host. An image is an array of height, width and channels."""

import io
import math
import random
from collections.abc import Sequence

import numpy as np

from refflow.core.dtypes import Array, DType
from refflow.core.errors import FormatError, OpError, require
from refflow.core.value import Shape

HORIZONTAL, VERTICAL = 1, 2
"""The bits of a flip code."""

Size = tuple[int, int]
"""A width and a height."""


def channels_of(color_space: str) -> int:
    require(color_space in ("BGR", "RGB", "GRAY"), f"{color_space!r} is not BGR, RGB or GRAY")
    return 1 if color_space == "GRAY" else 3


def decode(data: bytes, color_space: str, where: str = "the buffer") -> Array:
    from PIL import Image, ImageOps

    mode = "L" if channels_of(color_space) == 1 else "RGB"
    try:
        with Image.open(io.BytesIO(data), formats=["JPEG", "PNG", "BMP", "WEBP", "PPM"]) as file:
            image = np.atleast_3d(np.asarray(ImageOps.exif_transpose(file).convert(mode)))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise FormatError(f"{where} does not hold a whole image: {error}") from None
    return image[..., ::-1] if color_space == "BGR" else image


def encode_png(image: Array) -> bytes:
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image).save(file, "PNG")
    return file.getvalue()


def _weights(old: int, new: int, method: str) -> Array:
    """The [new, old] matrix that resamples one axis, with OpenCV's pixel centres and kernels."""
    scale, outputs = old / new, np.arange(new)[:, None]
    if method == "area":
        pixels, first = np.arange(old), outputs * scale
        overlap = np.minimum(first + scale, pixels + 1) - np.maximum(first, pixels)
        return np.asarray(overlap.clip(0) / scale)
    if (
        method == "two_areas"
    ):  # the first source pixel's share of the area, and the rest to the next
        left = outputs * old // new
        share = np.minimum((left + 1) / scale - outputs, 1)
        pixels = np.arange(old)
        return np.asarray(
            (pixels == left) * share + (pixels == (left + 1).clip(0, old - 1)) * (1 - share)
        )
    if method in ("nearest_neighbor", "nn"):
        return np.take(np.eye(old), np.arange(new) * old // new, axis=0)
    centres = (outputs + 0.5) * scale - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    d = np.abs(taps - centres)
    if method == "bilinear":
        kernel = (1 - d).clip(0)
    elif method == "bicubic":
        kernel = np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (d - 1) * (d - 2) ** 2)
    else:
        raise OpError(f"{method!r} is not auto, bilinear, nearest_neighbor, bicubic or area")
    weights = np.zeros((new, old))
    np.add.at(weights, (outputs, taps.clip(0, old - 1)), kernel)
    return weights


def resize(image: Array, size: Size, method: str = "auto") -> Array:
    """`auto` averages areas to shrink, and is bilinear otherwise."""
    (width, height), (old_height, old_width) = size, image.shape[:2]
    require(min(size) > 0, f"an image cannot be resized to {width} x {height}")
    if method == "auto":
        method = "bilinear" if width * height >= old_width * old_height else "area"
    if method == "area" and (width > old_width or height > old_height):
        method = "two_areas"
    rows = _weights(old_height, height, method).astype(np.float32)
    columns = _weights(old_width, width, method).astype(np.float32)
    result: Array = columns @ np.tensordot(rows, image, 1)
    if image.dtype == np.uint8:
        result = np.floor(result + 0.5).clip(0, 255)
    return result.astype(image.dtype)


def size_keeping_aspect(
    image: Array, target: int, min_size: int = 0, max_size: int = 0, longer: bool = False
) -> Size:
    """The size at which the shorter (or longer) side is `target`, unless a limit intervenes."""
    height, width = image.shape[:2]
    ratio = min(height, width) / max(height, width)
    if longer:
        short, long = round(target * ratio), target
        if short < min_size:
            short, long = min_size, round(min_size / ratio)
    else:
        short, long = target, round(target / ratio)
        if 0 < max_size < long:
            short, long = round(max_size * ratio), max_size
    return (short, long) if width < height else (long, short)


def random_crop(
    image: Array,
    source: random.Random,
    area: Sequence[float] = (0.08, 1.0),
    aspect_ratio: Sequence[float] = (0.75, 1.333333),
    attempts: int = 10,
) -> Array:
    """A window whose share of the area and whose width over height lie in the given ranges."""
    require(0 < area[0] <= area[1], f"{area} is not a range of areas")
    require(0 < aspect_ratio[0] <= aspect_ratio[1], f"{aspect_ratio} is not a range of ratios")
    (height, width), (narrowest, widest) = image.shape[:2], aspect_ratio
    for _ in range(attempts):
        pixels = source.uniform(*area) * height * width
        ratio = math.exp(source.uniform(math.log(narrowest), math.log(widest)))
        w, h = max(round(math.sqrt(pixels * ratio)), 1), max(round(math.sqrt(pixels / ratio)), 1)
        if w <= width and h <= height and narrowest <= w / h <= widest:
            break
    else:
        w, h = min(width, int(height * widest)), min(height, int(width / narrowest))
        shrink = math.sqrt(min(1, area[1] * height * width / max(w * h, 1)))
        w, h = max(int(w * shrink), 1), max(int(h * shrink), 1)
    top, left = source.randint(0, height - h), source.randint(0, width - w)
    return image[top : top + h, left : left + w]


def normalize(image: Array, mean: Sequence[float], std: Sequence[float]) -> Array:
    channels = image.shape[-1]
    require({len(mean), len(std)} <= {1, channels}, f"mean and std need 1 or {channels} values")
    result: Array = (image - np.array(mean, np.float32)) / np.array(std, np.float32)
    return result


def crop_mirror_normalize(
    images: Sequence[Array] | Array,
    mirrors: Sequence[int] | Array | None,
    size: Size,
    position: tuple[float, float],
    mean: Sequence[float],
    std: Sequence[float],
    layout: str,
) -> Array:
    """A float32 batch. `position` places the window within the spare width and height."""
    require(layout in ("NCHW", "NHWC"), f"the layout is NCHW or NHWC, not {layout!r}")
    require(all(0 <= share <= 1 for share in position), "a crop's position lies from 0 to 1")
    (width, height), windows = size, []
    for number, image in enumerate(images):
        spare_y, spare_x = image.shape[0] - height, image.shape[1] - width
        require(min(spare_x, spare_y) >= 0, f"an image of {image.shape} is smaller than the crop")
        left, top = int(spare_x * position[0]), int(spare_y * position[1])
        window = image[top : top + height, left : left + width]
        windows.append(window[:, ::-1] if mirrors is not None and mirrors[number] else window)
    batch = normalize(np.stack(windows), mean, std)
    return batch.transpose(0, 3, 1, 2) if layout == "NCHW" else batch


def flip(image: Array, code: int) -> Array:
    require(0 <= code <= 3, f"a flip code lies from 0 to 3, and {code} does not")
    return image[:: -1 if code & VERTICAL else 1, :: -1 if code & HORIZONTAL else 1]


def batch_align(
    images: Sequence[Array] | Array, shape: Shape, dtype: DType, alignment: int, shrink: bool
) -> Array:
    """The images padded with zeros to `shape`, or to the least aligned size that holds them."""
    require(alignment > 0, "the alignment must be positive")
    needed = [-(-max(x.shape[axis] for x in images) // alignment) * alignment for axis in (0, 1)]
    fits = needed[0] <= shape[0] and needed[1] <= shape[1]
    require(fits, f"the aligned images take {needed}, which {shape} does not hold")
    batch = np.zeros((len(images), *(needed if shrink else shape[:2]), shape[2]), dtype.numpy)
    for row, image in zip(batch, images, strict=True):
        require(image.shape[2] == shape[2], f"an image of {image.shape} has other channels")
        row[: image.shape[0], : image.shape[1]] = image
    return batch


def flip_points(points: Array, size: Sequence[int] | Array, code: int) -> Array:
    """Rows of (x, y), mirrored within an image."""
    flipped = np.array([code & HORIZONTAL, code & VERTICAL], bool)
    return np.where(flipped, np.asarray(size) - points, points).astype(points.dtype)


def flip_boxes(boxes: Array, size: Sequence[int] | Array, code: int) -> Array:
    """Rows of (left, top, right, bottom), whose edges are pixel numbers."""
    first, last = (flip_points(c, np.asarray(size) - 1, code) for c in np.hsplit(boxes, 2))
    return np.hstack([np.minimum(first, last), np.maximum(first, last)])


def scale_points(points: Array, scale: Sequence[float] | Array) -> Array:
    """Rows of alternating x and y, such as boxes or the corners of a polygon."""
    scaled: Array = points * np.tile(scale, points.shape[-1] // 2)
    return scaled.astype(points.dtype)
