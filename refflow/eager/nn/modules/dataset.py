"""Readers of OFRecord, COCO, Megatron and raw files, and decoders of records."""

import itertools
import math
import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from refflow.core import dtypes
from refflow.core.dtypes import Array, DType
from refflow.core.errors import require
from refflow.core.value import TensorType
from refflow.dist.world import world
from refflow.eager.base.destinations import destination_of
from refflow.eager.base.devices import Device
from refflow.eager.functions.tensor_buffers import HostBatch, buffers, each_item, on_host, record
from refflow.eager.nn.modules.layer import Layer, layer
from refflow.io import coco, images, megatron, ofrecord, raw_rows, resizing
from refflow.io.ofrecord import Record
from refflow.runtime.random import default_generator


class _Source(Layer):
    """With a placement, every process makes the whole batch, and keeps its piece."""

    def _begin(self, seed: int | None, shares_order: bool = False) -> None:
        """Processes that take turns in one shuffled order need one seed."""
        self._destination = destination_of(
            device=self.device, placement=self.placement, sbp=self.sbp
        )
        self._seed = seed_or_drawn(seed, shares_order or self._destination.is_global)

    def _place(self) -> tuple[int, int]:
        """This process's number, and how many divide the data: all, if there is no placement."""
        return (0, 1) if self._destination.is_global else (world().rank, world().size)

    def _own_share(self, items: Sequence[Any]) -> Sequence[Any]:
        rank, size = self._place()
        require(len(items) >= size, f"{size} processes cannot share {len(items)} parts")
        return items[rank * len(items) // size : (rank + 1) * len(items) // size]

    def _batch_of(self, read: Callable[[], Array], *shape: int) -> Any:
        type = (self.batch_size, *shape), self.dtype
        return on_host(lambda: [read()], [], [type], self._destination)[0]


def seed_or_drawn(seed: int | None, is_global: bool) -> int:
    is_given = seed is not None and seed != -1
    return int((seed or 0) if is_given else default_generator.next_key(is_global=is_global).number)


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
        return on_host(lambda: [self._reader.next_batch()], [], types, self._destination)[0]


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

        return on_host(flips, [], [((self.batch_size,), dtypes.int8)], self._destination)[0]


@layer
class COCOReader(_Source):
    """Each call gives the fields of `io.coco.Sample` for one batch.

    As in OneFlow, each piece of a split batch comes from its own share of the images.
    """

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
        self._begin(self.random_seed, self.shuffle)
        listed = coco.read_annotations(self.annotation_file, self.remove_images_without_annotations)
        shares = [self._place()]
        if self._destination.layout is not None:
            placement, sbp = self._destination.layout
            count = math.prod(n for n, x in zip(placement.mesh, sbp, strict=True) if x.axis == 0)
            require(self.batch_size % count == 0, f"{count} ranks cannot share the batch evenly")
            shares = [(at, count) for at in range(count)]
        reader = partial(
            coco.Reader,
            by_aspect=self.group_by_aspect_ratio,
            shuffle=self.shuffle,
            seed=self._seed,
            strided=self.stride_partition,
        )
        size = self.batch_size // len(shares)
        self._readers = [reader(listed, self.image_dir, size, share=share) for share in shares]

    def _next_fields(self) -> list[Any]:
        parts = zip(*(reader.next_fields() for reader in self._readers), strict=True)
        return [tuple(itertools.chain(*field)) for field in parts]

    def forward(self) -> Any:
        count = self.batch_size
        types = [buffers([count]), ((count,), dtypes.int64), ((count, 2), dtypes.int32)]
        types += [buffers([count])] * 4
        return tuple(on_host(self._next_fields, [], types, self._destination))


@layer
class GPTIndexedBinDataReader(_Source):
    """Each call gives rows of `seq_length + 1` tokens. Processes without a placement take turns."""

    data_file_prefix: str
    seq_length: int
    num_samples: int
    batch_size: int
    dtype: DType = dtypes.int64
    shuffle: bool = True
    random_seed: int | None = None
    split_sizes: Sequence[float] | None = None
    split_index: int | None = None
    device: Any = None
    placement: Any = None
    sbp: Any = None

    def __post_init__(self) -> None:
        self._begin(self.random_seed, self.shuffle)
        self._samples = megatron.Samples(
            self.data_file_prefix,
            self.seq_length,
            self.num_samples,
            shuffle=self.shuffle,
            seed=self._seed,
            split_sizes=self.split_sizes,
            split_index=self.split_index,
        )
        self._turns = itertools.count(*self._place())

    def _next_rows(self) -> Array:
        return self._samples.rows(next(self._turns) * self.batch_size, self.batch_size)

    def forward(self) -> Any:
        return self._batch_of(self._next_rows, self.seq_length + 1)


@layer
class RawReader(_Source):
    """As in OneFlow, each process without a placement reads all the rows."""

    device = None
    files: Sequence[str]
    shape: Sequence[int]
    dtype: DType
    batch_size: int
    random_shuffle: bool = True
    shuffle_block_size: int = 0
    random_seed: int | None = None
    placement: Any = None
    sbp: Any = None

    def __post_init__(self) -> None:
        self._begin(self.random_seed)
        row = TensorType(tuple(self.shape), self.dtype)
        seed = self._seed if self.random_shuffle else None
        self._reader = raw_rows.Reader(
            self.files, row, self.batch_size, self.shuffle_block_size, seed
        )

    def forward(self) -> Any:
        return self._batch_of(self._reader.next_batch, *self.shape)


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


@layer
class OFRecordImageGpuDecoderRandomCropResize(Layer):
    """Encoded images become uint8[N, H, W, 3] in RGB, on "cuda". The host does the work.

    `num_workers`, `warmup_size` and `max_num_pixels` size the GPU decoder, and change no result.
    """

    target_width: int
    target_height: int
    num_attempts: int = 10
    seed: int = 0
    random_area: Sequence[float] = (0.08, 1.0)
    random_aspect_ratio: Sequence[float] = (0.75, 1.333333)
    num_workers: int = 3
    warmup_size: int = 6400
    max_num_pixels: int = 67108864

    def __post_init__(self) -> None:
        self._random = random.Random(self.seed)

    def _image(self, encoded: Array) -> Array:
        ranges = self.random_area, self.random_aspect_ratio
        whole = images.decode_buffer(encoded, "RGB", dtypes.uint8)
        crop = images.random_crop(whole, self._random, *ranges, self.num_attempts)
        return resizing.resize(crop, (self.target_width, self.target_height), "bilinear")

    def forward(self, input: HostBatch) -> Any:
        type = (*input.shape, self.target_height, self.target_width, 3), dtypes.uint8
        if (layout := input.destination.layout) is not None:
            layout = layout._replace(placement=layout.placement._replace(device="cuda"))
        where = input.destination._replace(device=Device("cuda"), layout=layout)
        return on_host(lambda batch: [[*map(self._image, batch)]], [input], [type], where)[0]
