"""Decodes and prepares images on the host. An image is an array of height, width and channels."""

import io
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from refflow.core.dtypes import Array, DType
from refflow.core.errors import FormatError, require
from refflow.core.value import Shape

MAX_PIXELS = 2**27

HORIZONTAL, VERTICAL = 1, 2
"""The bits of a flip code."""

Size = tuple[int, int]
"""A width and a height."""


def channels_of(color_space: str) -> int:
    require(color_space in ("BGR", "RGB", "GRAY"), f"{color_space!r} is not BGR, RGB or GRAY")
    return 1 if color_space == "GRAY" else 3


def decode(data: bytes, color_space: str, where: str = "the buffer") -> Array:
    from PIL import Image, ImageOps, UnidentifiedImageError

    mode = "L" if channels_of(color_space) == 1 else "RGB"
    try:
        with Image.open(io.BytesIO(data), formats=["JPEG", "PNG", "BMP", "WEBP", "PPM"]) as file:
            if file.width * file.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            upright = ImageOps.exif_transpose(file)
            if upright.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
                upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
            image = np.atleast_3d(np.asarray(upright.convert(mode)))
    except Image.DecompressionBombError:
        raise FormatError(f"{where} holds an image of more than {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise FormatError(f"{where} holds no JPEG, PNG, BMP, WebP or PPM image") from None
    except Exception as error:  # Pillow's decoders raise many kinds for damage
        raise FormatError(f"{where} does not hold a whole image: {error}") from None
    return image[..., ::-1] if color_space == "BGR" else image


def decode_buffer(data: Array, color_space: str, dtype: DType) -> Array:
    return decode(data.tobytes(), color_space).astype(dtype.numpy)


def encode_png(image: Array) -> bytes:
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image).save(file, "PNG")
    return file.getvalue()


def random_crop(
    image: Array,
    source: random.Random,
    area: Sequence[float] | None = None,
    aspect_ratio: Sequence[float] | None = None,
    attempts: int = 10,
) -> Array:
    """A window whose share of the area and whose width over height lie in the given ranges."""
    area, aspect_ratio = area or (0.08, 1.0), aspect_ratio or (0.75, 1.333333)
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


@dataclass
class Cropping:
    """Crops, mirrors and normalises a batch."""

    size: Size
    position: tuple[float, float]
    """Where the window lies within the spare width and height, from 0 to 1."""
    mean: Sequence[float]
    std: Sequence[float]
    color_space: str
    layout: str

    def __post_init__(self) -> None:
        require(self.layout in ("NCHW", "NHWC"), f"the layout is NCHW or NHWC, not {self.layout!r}")
        require(all(0 <= x <= 1 for x in self.position), "a crop's position lies from 0 to 1")

    @property
    def shape(self) -> Shape:
        """Of each result."""
        (width, height), channels = self.size, channels_of(self.color_space)
        return (channels, height, width) if self.layout == "NCHW" else (height, width, channels)

    def __call__(self, images: Sequence[Array] | Array, mirrors: Array | None = None) -> Array:
        windows = [
            flip(self._window(image), HORIZONTAL if mirrors is not None and mirrors[number] else 0)
            for number, image in enumerate(images)
        ]
        batch = normalize(np.stack(windows), self.mean, self.std)
        return batch.transpose(0, 3, 1, 2) if self.layout == "NCHW" else batch

    def _window(self, image: Array) -> Array:
        (width, height), colors = self.size, self.color_space
        require(image.shape[2] == channels_of(colors), f"an image of {image.shape} is not {colors}")
        spare_y, spare_x = image.shape[0] - height, image.shape[1] - width
        require(min(spare_x, spare_y) >= 0, f"an image of {image.shape} is smaller than the crop")
        left, top = np.multiply(self.position, (spare_x, spare_y), dtype=np.float32).astype(int)
        return image[top : top + height, left : left + width]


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
