"""Readers and decoders. But for COCO's, a batch is the same on any number of devices."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from refflow.core.dtypes import Array, DType, int32, int64, uint8
from refflow.core.errors import require
from refflow.core.value import TensorType, Value, literal
from refflow.io import coco, ofrecord
from refflow.io.ofrecord import Record
from refflow.io.writing import PathLike
from refflow.lazy import scope
from refflow.lazy.framework.blob import Blob
from refflow.lazy.framework.buffers import record, tensor_buffer
from refflow.lazy.framework.devices import by_rows
from refflow.lazy.framework.host import each_item, of_dtype, on_host
from refflow.lazy.framework.job import current_job
from refflow.lazy.framework.session import Initializer
from refflow.lazy.framework.tracing import emit
from refflow.lazy.functions import image
from refflow.lazy.functions.initializers import UniformIntegers, random_uniform_initializer
from refflow.ops.shape.shaping import as_dtype, full
from refflow.runtime.random import derive_key
from refflow.runtime.relayout import to_layout


def ofrecord_reader(
    ofrecord_dir: PathLike,
    batch_size: int = 1,
    data_part_num: int = 1,
    part_name_prefix: str = "part-",
    part_name_suffix_length: int = -1,
    random_shuffle: bool = False,
    shuffle_buffer_size: int = 1024,
    shuffle_after_epoch: bool = False,
    name: str | None = None,
) -> Any:
    job = current_job()
    paths = ofrecord.part_paths(
        ofrecord_dir, data_part_num, part_name_prefix, part_name_suffix_length
    )
    fresh = ofrecord.RecordReader(
        paths,
        batch_size,
        buffer_size=shuffle_buffer_size if random_shuffle else 1,
        shuffle_after_epoch=shuffle_after_epoch,
        seed=job.seed(None),
    )
    reader, type = job.state(lambda: fresh), TensorType((batch_size,), record)
    return on_host("ofrecord_reader", lambda: [reader.next_batch()], [], [type])[0]


def ofrecord_raw_decoder(
    input_blob: Blob,
    blob_name: str,
    shape: Sequence[int],
    dtype: DType,
    dim1_varying_length: bool = False,
    truncate: bool = False,
    auto_zero_padding: bool = False,
    name: str | None = None,
) -> Any:
    options = {"truncate": truncate or auto_zero_padding, "may_be_short": dim1_varying_length}

    def decoded(batch: Sequence[Record]) -> list[Array]:
        return [ofrecord.decode_raw(batch, blob_name, tuple(shape), dtype, **options)]

    type = TensorType((*of_dtype(input_blob, record, "a decoder").shape, *shape), dtype)
    return on_host("ofrecord_raw_decoder", decoded, [input_blob], [type])[0]


def ofrecord_bytes_decoder(input_blob: Blob, blob_name: str, name: str | None = None) -> Any:
    return each_item(
        "ofrecord_bytes_decoder",
        lambda row: ofrecord.decode_bytes(row, blob_name),
        of_dtype(input_blob, record, "a decoder"),
    )


def ofrecord_image_decoder(
    input_blob: Blob, blob_name: str, color_space: str = "BGR", name: str | None = None
) -> Any:
    return each_item(
        "ofrecord_image_decoder",
        lambda row: ofrecord.decode_image(row, blob_name, color_space),
        of_dtype(input_blob, record, "a decoder"),
    )


def ofrecord_image_decoder_random_crop(
    input_blob: Blob,
    blob_name: str,
    color_space: str = "BGR",
    num_attempts: int = 10,
    seed: int | None = None,
    random_area: Sequence[float] | None = None,
    random_aspect_ratio: Sequence[float] | None = None,
    name: str = "OFRecordImageDecoderRandomCrop",
) -> Any:
    decoded = ofrecord_image_decoder(input_blob, blob_name, color_space)
    return image.random_crop(decoded, num_attempts, seed, random_area, random_aspect_ratio)


def image_decoder_random_crop_resize(
    input_blob: Blob,
    target_width: int,
    target_height: int,
    num_attempts: int | None = None,
    seed: int | None = None,
    random_area: Sequence[float] | None = None,
    random_aspect_ratio: Sequence[float] | None = None,
    num_workers: int | None = None,
    warmup_size: int | None = None,
    max_num_pixels: int | None = None,
    name: str | None = None,
) -> Any:
    """From encoded bytes to a batch of RGB images."""
    decoded = image.decode(input_blob, uint8, "RGB")
    crops = image.random_crop(decoded, num_attempts or 10, seed, random_area, random_aspect_ratio)
    return image.resize(crops, (target_width, target_height), interpolation_type="bilinear")[0]


def ofrecord_image_classification_reader(
    ofrecord_dir: PathLike,
    image_feature_name: str,
    label_feature_name: str,
    batch_size: int = 1,
    data_part_num: int = 1,
    part_name_prefix: str = "part-",
    part_name_suffix_length: int = -1,
    random_shuffle: bool = False,
    shuffle_buffer_size: int = 1024,
    shuffle_after_epoch: bool = False,
    color_space: str = "BGR",
    decode_buffer_size_per_thread: int = 32,
    num_decode_threads_per_machine: int | None = None,
    name: str | None = None,
) -> tuple[Any, Any]:
    parts = data_part_num, part_name_prefix, part_name_suffix_length
    shuffling = random_shuffle, shuffle_buffer_size, shuffle_after_epoch
    records = ofrecord_reader(ofrecord_dir, batch_size, *parts, *shuffling)
    labels = ofrecord_raw_decoder(records, label_feature_name, (), int32)
    return ofrecord_image_decoder(records, image_feature_name, color_space), labels


def coco_reader(
    annotation_file: PathLike,
    image_dir: PathLike,
    batch_size: int,
    shuffle: bool = True,
    random_seed: int | None = None,
    group_by_aspect_ratio: bool = True,
    stride_partition: bool = True,
    remove_images_without_annotations: bool = True,
    name: str | None = None,
) -> Any:
    """The fields of `io.coco.Sample`. Each device reads its rows from its own share."""
    job, devices = current_job(), len(scope.current_placement().ranks)
    require(batch_size % devices == 0, f"{devices} devices cannot share a batch of {batch_size}")
    order: dict[str, Any] = {"by_aspect": group_by_aspect_ratio, "shuffle": shuffle}
    order |= {"seed": job.seed(random_seed), "strided": stride_partition}

    def opened() -> list[coco.Reader]:
        listed = coco.read_annotations(annotation_file, remove_images_without_annotations)
        return [
            coco.Reader(listed, image_dir, batch_size // devices, share=(device, devices), **order)
            for device in range(devices)
        ]

    def next_fields() -> list[Any]:
        pieces = zip(*(reader.next_fields() for reader in readers), strict=True)
        return [list(itertools.chain(*field)) for field in pieces]

    readers = job.state(opened)
    buffers = TensorType((batch_size,), tensor_buffer)
    numbers = TensorType((batch_size,), int64), TensorType((batch_size, 2), int32)
    with scope.consistent_view():
        return tuple(on_host("coco_reader", next_fields, [], [buffers, *numbers, *[buffers] * 4]))


def decode_random(
    shape: Sequence[int],
    dtype: DType,
    batch_size: int = 1,
    initializer: Initializer | None = None,
    tick: Blob | None = None,
    name: str | None = None,
) -> Any:
    """A batch of synthetic data. As in OneFlow, it is drawn once and every run gives it again."""
    shape, draw = (batch_size, *shape), initializer or random_uniform_initializer()
    draw = replace(draw, includes_high=True) if isinstance(draw, UniformIntegers) else draw
    job, layout = current_job(), by_rows(scope.current_placement(), shape)
    key = literal(derive_key(job.seed(None)), int64)

    def drawn() -> Value:
        return as_dtype(draw(to_layout(full(shape, 0, dtype), layout), key), dtype)

    with scope.consistent_view():
        return emit("decode_random", drawn, [])
