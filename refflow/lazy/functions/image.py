"""`flow.image`: images in tensor buffers, on the host."""

from collections.abc import Sequence
from typing import Any

from refflow.core.dtypes import Array, DType, float32, int8, int32, uint8
from refflow.core.value import TensorType
from refflow.io import images as pixels
from refflow.io.resizing import Resizing
from refflow.lazy.framework.blob import Blob
from refflow.lazy.framework.buffers import tensor_buffer
from refflow.lazy.framework.host import each_item, host_random, of_dtype, on_host
from refflow.lazy.functions.creation import constant


def decode(
    images_bytes_buffer: Blob,
    dtype: DType = uint8,
    color_space: str = "BGR",
    name: str | None = None,
) -> Any:
    return each_item(
        "image_decode",
        lambda data: pixels.decode_buffer(data, color_space, dtype),
        of_dtype(images_bytes_buffer, tensor_buffer, "decode"),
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
    aspect = min_size, max_size, keep_aspect_ratio, resize_side
    older = color_space, interp_type, resize_shorter, resize_x, resize_y
    options = target_size, *aspect, channels, interpolation_type, *older
    resizing = Resizing(*options, dtype)
    count = of_dtype(image, tensor_buffer, "resize").shape[0]
    scales, sizes = TensorType((count, 2), float32), TensorType((count, 2), int32)
    if resizing.keep_aspect_ratio:
        results = on_host("image_resize", resizing, [image], [image.sample.type, scales, sizes])
    else:
        batch = TensorType((count, *resizing.shape), dtype or uint8)
        results = *on_host("image_resize", resizing, [image], [batch, scales]), None
    return results[0] if any(older) else tuple(results)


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
    aspect = min_size, max_size, True, resize_side
    resized, scales, sizes = resize(
        images, target_size, *aspect, interpolation_type=interpolation_type
    )
    return resized, sizes, scales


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
        batch = of_dtype(input_blob, uint8, "crop_mirror_normalize without a crop")
        crop_h, crop_w = batch.shape[1:3]
    window = (crop_w, crop_h), (crop_pos_x, crop_pos_y)
    cropping = pixels.Cropping(*window, mean, std, color_space, output_layout)
    blobs = [input_blob] if mirror_blob is None else [input_blob, mirror_blob]
    type = TensorType((input_blob.shape[0], *cropping.shape), output_dtype)
    return on_host("crop_mirror_normalize", lambda *batches: [cropping(*batches)], blobs, [type])[0]


def random_crop(
    input_blob: Blob,
    num_attempts: int = 10,
    seed: int | None = None,
    random_area: Sequence[float] | None = None,
    random_aspect_ratio: Sequence[float] | None = None,
    name: str = "ImageRandomCrop",
) -> Any:
    source, ranges = host_random(seed), (random_area, random_aspect_ratio)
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
