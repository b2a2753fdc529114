"""`flow.nn.image`: layers for images in tensor buffers."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from refflow.core import dtypes
from refflow.core.dtypes import Array, DType
from refflow.core.errors import require
from refflow.eager.functions.tensor_buffers import HostBatch, buffers, each_item, on_host
from refflow.eager.nn.functional._arguments import default_format, is_channels_last
from refflow.eager.nn.modules.layer import Layer, layer
from refflow.eager.tensors import Tensor, call
from refflow.io import images
from refflow.io.resizing import Resizing
from refflow.ops.nn.layer_formulas import mirrored


@layer
class decode(Layer):
    dtype: DType = dtypes.uint8
    color_space: str = "BGR"

    def forward(self, input: HostBatch) -> Any:
        return each_item(lambda x: images.decode_buffer(x, self.color_space, self.dtype), input)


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
        self._resizing()  # refuses wrong options here, where they were written

    def _resizing(self) -> Resizing:
        return Resizing(**{field.name: getattr(self, field.name) for field in fields(Resizing)})

    def forward(self, input: HostBatch) -> Any:
        resizing, pairs = self._resizing(), (*input.shape, 2)
        if resizing.keep_aspect_ratio:
            types = buffers(input.shape), (pairs, dtypes.float32), (pairs, dtypes.int32)
            return tuple(on_host(resizing, [input], types))
        batch = (*input.shape, *resizing.shape), self.dtype or dtypes.uint8
        return *on_host(resizing, [input], [batch, (pairs, dtypes.float32)]), None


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
        window = (width, height), (self.crop_pos_x, self.crop_pos_y)
        cropping = images.Cropping(*window, self.mean, self.std, self.color_space, layout)
        type = (input.shape[0], *cropping.shape), self.output_dtype
        (y,) = on_host(lambda batch: [cropping(batch)], [input], [type])
        if mirror is None:
            return y
        # By ops, since in a graph the flags may have been moved, and so be unknown to the host.
        flags = mirror.to_global(y.placement, y.sbp) if y.is_global else mirror.to(y.device)
        return call(mirrored, y, flags, axis=layout.index("W"))
