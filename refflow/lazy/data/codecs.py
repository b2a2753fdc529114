"""The older way to read OFRecords, in which each blob is described by a codec."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from refflow.core.dtypes import DType
from refflow.core.errors import require
from refflow.io.writing import PathLike
from refflow.lazy import random
from refflow.lazy.data import records
from refflow.lazy.framework.blob import Blob
from refflow.lazy.functions import image
from refflow.lazy.functions.arrays import cast


class ImagePreprocessor:
    def __init__(self, preprocessor: str) -> None:
        self.preprocessor = preprocessor.lower()
        require(self.preprocessor in ("bgr2rgb", "mirror"), "a preprocessor is bgr2rgb or mirror")


@dataclass
class ImageResizePreprocessor:
    width: int
    height: int


@dataclass
class NormByChannelPreprocessor:
    mean_values: Sequence[float]
    std_values: Sequence[float] = (1.0, 1.0, 1.0)
    data_format: str = "channels_last"


@dataclass
class ImageCodec:
    image_preprocessors: Sequence[ImagePreprocessor | ImageResizePreprocessor] | None = None


@dataclass
class RawCodec:
    truncate: bool = False
    auto_zero_padding: bool = False


@dataclass
class BlobConf:
    name: str
    shape: Sequence[int]
    dtype: DType
    codec: ImageCodec | RawCodec
    preprocessors: Sequence[NormByChannelPreprocessor] | None = None

    def decode_blob(self, input_blob: Blob, batch_size: int) -> Any:
        if isinstance(self.codec, RawCodec):
            return records.ofrecord_raw_decoder(
                input_blob, self.name, self.shape, self.dtype, **vars(self.codec)
            )
        size, steps = (self.shape[1], self.shape[0]), set()
        for step in self.codec.image_preprocessors or ():
            if isinstance(step, ImagePreprocessor):
                steps.add(step.preprocessor)
            else:
                size = step.width, step.height
        colors = "RGB" if "bgr2rgb" in steps else "BGR"
        decoded = records.ofrecord_image_decoder(input_blob, self.name, colors)
        mirrors = random.coin_flip(batch_size) if "mirror" in steps else None
        (norm,) = self.preprocessors or [NormByChannelPreprocessor([0])]
        layout = "NHWC" if norm.data_format == "channels_last" else "NCHW"
        batch = image.crop_mirror_normalize(
            image.resize(decoded, size)[0],
            mirrors,
            colors,
            layout,
            mean=norm.mean_values,
            std=norm.std_values,
        )
        return cast(batch, self.dtype)


def ofrecord_loader(
    ofrecord_dir: PathLike,
    batch_size: int = 1,
    data_part_num: int = 1,
    part_name_prefix: str = "part-",
    part_name_suffix_length: int = -1,
    shuffle: bool = False,
    shuffle_buffer_size: int = 1024,
    name: str | None = None,
) -> Any:
    parts = data_part_num, part_name_prefix, part_name_suffix_length
    return records.ofrecord_reader(ofrecord_dir, batch_size, *parts, shuffle, shuffle_buffer_size)


def decode_ofrecord(
    ofrecord_dir: PathLike,
    blobs: Sequence[BlobConf],
    batch_size: int = 1,
    data_part_num: int = 1,
    part_name_prefix: str = "part-",
    part_name_suffix_length: int = -1,
    shuffle: bool = False,
    buffer_size: int = 1024,
    name: str | None = None,
) -> tuple[Any, ...]:
    parts = data_part_num, part_name_prefix, part_name_suffix_length
    rows = records.ofrecord_reader(ofrecord_dir, batch_size, *parts, shuffle, buffer_size)
    return tuple(blob.decode_blob(rows, batch_size) for blob in blobs)
