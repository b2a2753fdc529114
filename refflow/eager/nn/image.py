"""`flow.nn.image`: layers for images in tensor buffers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refflow.core import dtypes
from refflow.core.dtypes import Array, DType
from refflow.core.errors import require
from refflow.eager.nn.functional._arguments import default_format, is_channels_last
from refflow.eager.nn.modules.layer import Layer, layer
from refflow.eager.tensor_buffers import HostBatch, buffers, each_item, on_host
from refflow.eager.tensors import Tensor
from refflow.io import images

_OLD_METHODS = {"Linear": "bilinear", "NN": "nearest_neighbor", "Cubic": "bicubic"}


@layer
class decode(Layer):
    dtype: DType = dtypes.uint8
    color_space: str = "BGR"

    def forward(self, input: HostBatch) -> Any:
        def decoded(data: Array) -> Array:
            return images.decode(data.tobytes(), self.color_space).astype(self.dtype.numpy)

        return each_item(decoded, input)


class flip(Layer):
    def forward(self, input: HostBatch, flip_code: Tensor) -> Any:
        return each_item(images.flip, input, flip_code)


@layer
class normalize(Layer):
    std: Sequence[float]
    mean: Sequence[float]

    def forward(self, input: HostBatch) -> Any:
        return each_item(lambda image: images.normalize(image, self.mean, self.std), input)


@layer
class batch_align(Layer):
    shape: Sequence[int]
    dtype: DType
    alignment: int

    def forward(self, input: HostBatch) -> Any:
        def aligned(batch: Sequence[Array]) -> list[Array]:
            return [images.batch_align(batch, shape, self.dtype, self.alignment, shrink=False)]

        shape = tuple(self.shape)
        return on_host(aligned, [input], [((*input.shape, *shape), self.dtype)])[0]


@layer
class Resize(Layer):
    """Gives the images, their scales and, if the aspect is kept, their widths and heights."""

    target_size: Any = None
    min_size: int | None = None
    max_size: int | None = None
    keep_aspect_ratio: bool = False
    resize_side: str = "shorter"
    channels: int = 3
    dtype: DType | None = None
    interpolation_type: str = "auto"
    name: str | None = None
    color_space: str | None = None
    interp_type: str | None = None
    resize_shorter: int = 0
    resize_x: int = 0
    resize_y: int = 0

    def __post_init__(self) -> None:
        if self.color_space:
            self.channels = images.channels_of(self.color_space.upper())
        if self.interp_type:
            self.interpolation_type = _OLD_METHODS.get(self.interp_type, self.interp_type)
        if self.resize_shorter or (self.resize_x and self.resize_y):
            self.target_size = self.resize_shorter or (self.resize_x, self.resize_y)
            self.keep_aspect_ratio = bool(self.resize_shorter)
        require(self.resize_side in ("shorter", "longer"), "resize_side is shorter or longer")
        require(
            np.shape(self.target_size) == (() if self.keep_aspect_ratio else (2,)),
            "target_size is (width, height), or one number if the aspect is kept",
        )

    def _size_for(self, image: Array) -> Any:
        if not self.keep_aspect_ratio:
            require(image.shape[2] == self.channels, f"Resize expects {self.channels} channels")
            return tuple(self.target_size)
        limits = self.min_size or 0, self.max_size or 0, self.resize_side == "longer"
        return images.size_keeping_aspect(image, self.target_size, *limits)

    def _resized(self, batch: Sequence[Array]) -> list[Any]:
        sizes = [self._size_for(image) for image in batch]
        method, pairs = self.interpolation_type, zip(batch, sizes, strict=True)
        scales = np.divide(sizes, [image.shape[1::-1] for image in batch])
        return [[images.resize(image, size, method) for image, size in pairs], scales, sizes]

    def forward(self, input: HostBatch) -> Any:
        pairs = (*input.shape, 2)
        if self.keep_aspect_ratio:
            types = buffers(input.shape), (pairs, dtypes.float32), (pairs, dtypes.int32)
            return tuple(on_host(self._resized, [input], types))
        shape = (*input.shape, *self.target_size[::-1], self.channels)
        stacked = (shape, self.dtype or dtypes.uint8), (pairs, dtypes.float32)
        return *on_host(self._resized, [input], stacked), None


@layer
class CropMirrorNormalize(Layer):
    color_space: str = "BGR"
    output_layout: str = "NCHW"
    crop_h: int = 0
    crop_w: int = 0
    crop_pos_y: float = 0.5
    crop_pos_x: float = 0.5
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)
    output_dtype: DType = dtypes.float32

    def forward(self, input: HostBatch | Tensor, mirror: Tensor | None = None) -> Any:
        has_crop = self.crop_h and self.crop_w
        require(has_crop or len(input.shape) == 4, "images in a tensor buffer need a crop size")
        height, width = (self.crop_h, self.crop_w) if has_crop else input.shape[1:3]
        layout = "NHWC" if is_channels_last(default_format(2)) else self.output_layout
        sizes = {"N": input.shape[0], "H": height, "W": width}
        sizes["C"] = images.channels_of(self.color_space)

        def prepared(batch: Any, mirrors: Array | None = None) -> list[Array]:
            window = (width, height), (self.crop_pos_x, self.crop_pos_y)
            return [
                images.crop_mirror_normalize(batch, mirrors, *window, self.mean, self.std, layout)
            ]

        sources = [input] if mirror is None else [input, mirror]
        return on_host(prepared, sources, [(tuple(sizes[x] for x in layout), self.output_dtype)])[0]
