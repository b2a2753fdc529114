"""`flow.image`: images in tensor buffers, on the host."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refflow.core.dtypes import Array, DType, float32, int8, int32, uint8
from refflow.core.errors import require
from refflow.core.value import TensorType
from refflow.io import images as pixels
from refflow.lazy.creation import constant
from refflow.lazy.framework.blob import Blob
from refflow.lazy.framework.buffers import tensor_buffer
from refflow.lazy.framework.host import each_item, host_random, of_dtype, on_host

_OLD_METHODS = {"Linear": "bilinear", "NN": "nearest_neighbor", "Cubic": "bicubic"}


def decode(
    images_bytes_buffer: Blob,
    dtype: DType = uint8,
    color_space: str = "BGR",
    name: str | None = None,
) -> Any:
    def decoded(data: Array) -> Array:
        return pixels.decode(data.tobytes(), color_space).astype(dtype.numpy)

    return each_item(
        "image_decode", decoded, of_dtype(images_bytes_buffer, tensor_buffer, "decode")
    )


def resize(
    image: Blob,
    target_size: Any = None,
    min_size: int | None = None,
    max_size: int | None = None,
    keep_aspect_ratio: bool = False,
    resize_side: str = "shorter",
    channels: int = 3,
    dtype: DType | None = None,
    interpolation_type: str = "auto",
    name: str | None = None,
    color_space: str | None = None,
    interp_type: str | None = None,
    resize_shorter: int = 0,
    resize_x: int = 0,
    resize_y: int = 0,
) -> Any:
    """The images, their scales and their sizes; or, in the older spelling, only the images."""
    channels = pixels.channels_of(color_space.upper()) if color_space else channels
    method = _OLD_METHODS.get(interp_type, interp_type) if interp_type else interpolation_type
    if resize_shorter:
        target_size, keep_aspect_ratio, resize_side = resize_shorter, True, "shorter"
    elif resize_x and resize_y:
        target_size, keep_aspect_ratio = (resize_x, resize_y), False
    if keep_aspect_ratio:
        resized, sizes, scales = target_resize(
            image, target_size, min_size, max_size, resize_side, method
        )
    else:
        sizes, (resized, scales) = None, _to_fixed(image, target_size, channels, dtype, method)
    is_old = color_space or interp_type or resize_shorter or resize_x
    return resized if is_old else (resized, scales, sizes)


def _scales(images: Array, sizes: Any) -> Any:
    return np.divide(sizes, [image.shape[1::-1] for image in images])


def _to_fixed(image: Blob, size: Any, channels: int, dtype: DType | None, method: str) -> Any:
    require(np.shape(size) == (2,), f"resize needs (width, height) as its target, not {size!r}")

    def resized(images: Array) -> list[Any]:
        require(all(x.shape[2] == channels for x in images), f"it expects {channels} channels")
        return [np.stack([pixels.resize(x, size, method) for x in images]), _scales(images, size)]

    count = of_dtype(image, tensor_buffer, "resize").shape[0]
    batch = TensorType((count, size[1], size[0], channels), dtype or uint8)
    return on_host("image_resize", resized, [image], [batch, TensorType((count, 2), float32)])


def target_resize(
    images: Blob,
    target_size: int,
    min_size: int | None = None,
    max_size: int | None = None,
    resize_side: str = "shorter",
    interpolation_type: str = "auto",
    name: str | None = None,
) -> Any:
    """The images with their aspect kept, their (width, height) and their scales."""
    require(isinstance(target_size, int), "to keep the aspect, target_size is one number")
    require(resize_side in ("shorter", "longer"), "resize_side is 'shorter' or 'longer'")
    limits = min_size or 0, max_size or 0, resize_side == "longer"

    def resized(batch: Array) -> list[Any]:
        sizes = [pixels.size_keeping_aspect(x, target_size, *limits) for x in batch]
        found = [
            pixels.resize(*pair, interpolation_type) for pair in zip(batch, sizes, strict=True)
        ]
        return [found, sizes, _scales(batch, sizes)]

    pairs = (of_dtype(images, tensor_buffer, "target_resize").shape[0], 2)
    types = [images.sample.type, TensorType(pairs, int32), TensorType(pairs, float32)]
    return tuple(on_host("image_target_resize", resized, [images], types))


def crop_mirror_normalize(
    input_blob: Blob,
    mirror_blob: Blob | None = None,
    color_space: str = "BGR",
    output_layout: str = "NCHW",
    crop_h: int = 0,
    crop_w: int = 0,
    crop_pos_y: float = 0.5,
    crop_pos_x: float = 0.5,
    mean: Sequence[float] = (0.0,),
    std: Sequence[float] = (1.0,),
    output_dtype: DType = float32,
    name: str | None = None,
) -> Any:
    if not (crop_h and crop_w):
        crop_h, crop_w = of_dtype(input_blob, uint8, "crop_mirror_normalize without a crop").shape[
            1:3
        ]

    def prepared(images: Array, mirrors: Array | None = None) -> list[Array]:
        window = (crop_w, crop_h), (crop_pos_x, crop_pos_y)
        batch = pixels.crop_mirror_normalize(images, mirrors, *window, mean, std, output_layout)
        require(batch.shape[1:] == shape, f"the images are not in {color_space}")
        return [batch]

    channels = pixels.channels_of(color_space)
    shape = (channels, crop_h, crop_w) if output_layout == "NCHW" else (crop_h, crop_w, channels)
    blobs = [input_blob] if mirror_blob is None else [input_blob, mirror_blob]
    type = TensorType((input_blob.shape[0], *shape), output_dtype)
    return on_host("crop_mirror_normalize", prepared, blobs, [type])[0]


def random_crop(
    input_blob: Blob,
    num_attempts: int = 10,
    seed: int | None = None,
    random_area: Sequence[float] | None = None,
    random_aspect_ratio: Sequence[float] | None = None,
    name: str = "ImageRandomCrop",
) -> Any:
    source = host_random(seed)
    ranges = random_area or (0.08, 1.0), random_aspect_ratio or (0.75, 1.333333)
    return each_item(
        "image_random_crop",
        lambda image: pixels.random_crop(image, source, *ranges, num_attempts),
        of_dtype(input_blob, tensor_buffer, "random_crop"),
    )


def batch_align(
    images: Blob,
    shape: Sequence[int],
    dtype: DType,
    alignment: int,
    dynamic_out: bool = True,
    name: str | None = None,
) -> Any:
    def aligned(batch: Array) -> list[Array]:
        return [pixels.batch_align(batch, tuple(shape), dtype, alignment, dynamic_out)]

    type = TensorType((of_dtype(images, tensor_buffer, "batch_align").shape[0], *shape), dtype)
    return on_host("image_batch_align", aligned, [images], [type], dynamic_out)[0]


def normalize(
    image: Blob, std: Sequence[float], mean: Sequence[float], name: str | None = None
) -> Any:
    return each_item("image_normalize", lambda x: pixels.normalize(x, mean, std), image)


def flip_codes(flip_code: int | Blob, like: Blob) -> Any:
    return flip_code if isinstance(flip_code, Blob) else constant(flip_code, int8, like.shape[:1])


def flip(image: Blob, flip_code: int | Blob, name: str | None = None) -> Any:
    """Bit 0 of the code flips left and right, and bit 1 top and bottom."""
    return each_item("image_flip", pixels.flip, image, flip_codes(flip_code, image))


Resize, CropMirrorNormalize = resize, crop_mirror_normalize
