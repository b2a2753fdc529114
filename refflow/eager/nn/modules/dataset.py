"""Readers of OFRecord and COCO data, and decoders of their records."""

import random
from collections.abc import Sequence
from typing import Any

from refflow.core import dtypes
from refflow.core.dtypes import Array, DType
from refflow.core.errors import require
from refflow.dist.world import world
from refflow.eager.functions.tensor_buffers import HostBatch, buffers, each_item, on_host, record
from refflow.eager.nn.modules.layer import Layer, layer
from refflow.eager.tensors.destinations import site_of
from refflow.io import coco, images, ofrecord
from refflow.io.ofrecord import Record
from refflow.runtime.random import default_generator


class _Source(Layer):
    """With a placement, every process makes the whole batch, so a split does not change it."""

    def _begin(self, seed: int | None) -> None:
        self._site = site_of(device=self.device, placement=self.placement, sbp=self.sbp)
        self._seed = seed_or_drawn(seed, self._site.is_global)

    def _own_share(self, items: Sequence[Any], is_strided: bool = False) -> Sequence[Any]:
        """Without a placement, the processes divide the data among them."""
        rank, size = (0, 1) if self._site.is_global else (world().rank, world().size)
        require(len(items) >= size, f"{size} processes cannot share {len(items)} parts")
        if is_strided:
            return items[rank::size]
        return items[rank * len(items) // size : (rank + 1) * len(items) // size]


def seed_or_drawn(seed: int | None, is_global: bool) -> int:
    is_given = seed is not None and seed != -1
    return int((seed or 0) if is_given else default_generator.next_key(is_global=is_global).data)


@layer
class OFRecordReader(_Source):
    ofrecord_dir: str
    batch_size: int = 1
    data_part_num: int = 1
    part_name_prefix: str = "part-"
    part_name_suffix_length: int = -1
    random_shuffle: bool = False
    shuffle_buffer_size: int = 1024
    shuffle_after_epoch: bool = False
    random_seed: int = -1
    device: Any = None
    placement: Any = None
    sbp: Any = None
    name: str | None = None

    def __post_init__(self) -> None:
        self._begin(self.random_seed)
        naming = self.part_name_prefix, self.part_name_suffix_length
        self._reader = ofrecord.RecordReader(
            self._own_share(ofrecord.part_paths(self.ofrecord_dir, self.data_part_num, *naming)),
            self.batch_size,
            buffer_size=self.shuffle_buffer_size if self.random_shuffle else 1,
            shuffle_after_epoch=self.shuffle_after_epoch,
            seed=self._seed,
        )

    def forward(self) -> Any:
        types = [buffers([self.batch_size], record)]
        return on_host(lambda: [self._reader.next_batch()], [], types, self._site)[0]


@layer
class CoinFlip(_Source):
    batch_size: int = 1
    random_seed: int | None = None
    probability: float = 0.5
    device: Any = None
    placement: Any = None
    sbp: Any = None

    def __post_init__(self) -> None:
        self._begin(self.random_seed)
        self._random = random.Random(self._seed)

    def forward(self) -> Any:
        def flips() -> list[Any]:
            return [[self._random.random() < self.probability for _ in range(self.batch_size)]]

        return on_host(flips, [], [((self.batch_size,), dtypes.int8)], self._site)[0]


@layer
class COCOReader(_Source):
    """Each call gives the fields of `io.coco.Sample` for one batch."""

    annotation_file: str
    image_dir: str
    batch_size: int
    shuffle: bool = True
    random_seed: int | None = None
    group_by_aspect_ratio: bool = True
    remove_images_without_annotations: bool = True
    stride_partition: bool = True
    device: Any = None
    placement: Any = None
    sbp: Any = None

    def __post_init__(self) -> None:
        self._begin(self.random_seed)
        listed = coco.read_annotations(self.annotation_file, self.remove_images_without_annotations)
        self._reader = coco.Reader(
            self._own_share(listed, self.stride_partition),
            self.image_dir,
            self.batch_size,
            by_aspect=self.group_by_aspect_ratio,
            shuffle=self.shuffle,
            seed=self._seed,
        )

    def forward(self) -> Any:
        count = self.batch_size
        types = [buffers([count]), ((count,), dtypes.int64), ((count, 2), dtypes.int32)]
        types += [buffers([count])] * 4
        return tuple(on_host(self._reader.next_fields, [], types, self._site))


def _records(input: HostBatch) -> HostBatch:
    require(input.dtype == record, f"a decoder takes an OFRecordReader's batch, not {input.dtype}")
    return input


@layer
class OFRecordRawDecoder(Layer):
    blob_name: str
    shape: Sequence[int]
    dtype: DType
    dim1_varying_length: bool = False
    truncate: bool = False
    auto_zero_padding: bool = False
    name: str | None = None

    def forward(self, input: HostBatch) -> Any:
        def decoded(rows: Sequence[Record]) -> list[Array]:
            cuts = self.truncate or self.auto_zero_padding
            lengths = {"truncate": cuts, "may_be_short": self.dim1_varying_length}
            return [ofrecord.decode_raw(rows, self.blob_name, shape, self.dtype, **lengths)]

        shape = tuple(self.shape)
        return on_host(decoded, [_records(input)], [((*input.shape, *shape), self.dtype)])[0]


@layer
class OFRecordBytesDecoder(Layer):
    blob_name: str
    name: str | None = None

    def forward(self, input: HostBatch) -> Any:
        return each_item(lambda row: ofrecord.decode_bytes(row, self.blob_name), _records(input))


@layer
class OFRecordImageDecoder(Layer):
    blob_name: str
    color_space: str = "BGR"

    def _image(self, row: Record) -> Array:
        return ofrecord.decode_image(row, self.blob_name, self.color_space)

    def forward(self, input: HostBatch) -> Any:
        return each_item(self._image, _records(input))


@layer
class OFRecordImageDecoderRandomCrop(OFRecordImageDecoder):
    num_attempts: int = 10
    random_seed: int | None = None
    random_area: Sequence[float] = (0.08, 1.0)
    random_aspect_ratio: Sequence[float] = (0.75, 1.333333)

    def __post_init__(self) -> None:
        self._random = random.Random(seed_or_drawn(self.random_seed, is_global=False))

    def _image(self, row: Record) -> Array:
        ranges = self.random_area, self.random_aspect_ratio
        return images.random_crop(super()._image(row), self._random, *ranges, self.num_attempts)
