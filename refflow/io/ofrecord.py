"""OFRecord files: each record is an 8-byte length, then a protocol buffer of named lists."""

import itertools
import math
import os
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from refflow.core.dtypes import Array, DType
from refflow.core.errors import FormatError, RefflowError
from refflow.core.value import Shape
from refflow.io import images
from refflow.io.messages import message_classes
from refflow.io.writing import PathLike, replacing

MAX_RECORD_BYTES = 2**30
MAX_RECORDS = 2**22
"""In a batch, or in a buffer for shuffling."""

_LISTS = {"float32": "float_list", "float64": "double_list", "int32": "int32_list"}
_LISTS |= {"int64": "int64_list"}


@cache
def messages() -> SimpleNamespace:
    """The classes of OneFlow's `record_pb2`."""
    kinds = "bytes float double int32 int64".split()
    choices = (f"{kind.title()}List {kind}_list {tag}" for tag, kind in enumerate(kinds, 1))
    lists = {f"{kind.title()}List": f"{kind}[] value 1" for kind in kinds}
    others = {"Feature": f"kind: {', '.join(choices)}", "OFRecord": "Feature{} feature 1"}
    return message_classes(lists | others, package="oneflow")


class Record(NamedTuple):
    features: Mapping[str, Any]
    where: str
    """The file and the record's number, for messages."""

    def feature(self, name: str) -> bytes | Array:
        if name not in self.features:
            known = ", ".join(sorted(map(str, self.features)))
            raise FormatError(f"{self.where} has no feature {name!r}; it has {known}")
        feature = self.features[name]
        for dtype, field in _LISTS.items():
            if feature.HasField(field):
                return np.array(getattr(feature, field).value, dtype)
        if len(strings := feature.bytes_list.value) != 1:
            raise FormatError(f"{self.where}: {name!r} holds {len(strings)} strings, not one")
        return bytes(strings[0])


def write_records(path: PathLike, rows: Iterable[Mapping[str, Any]]) -> None:
    """Writes a part file. A feature is bytes, or anything that numpy reads as numbers.

    An earlier file stays until the new one is whole.
    """
    with replacing(path) as file:
        for number, row in enumerate(rows):
            record = messages().OFRecord(feature={name: _as_feature(x) for name, x in row.items()})
            payload = record.SerializeToString(deterministic=True)
            _check_length(f"record {number} of {path}", len(payload))
            file.write(len(payload).to_bytes(8, "little") + payload)


def _check_length(where: str, length: int) -> None:
    if length > MAX_RECORD_BYTES:
        raise FormatError(f"{where} has {length:,} bytes, and the limit is {MAX_RECORD_BYTES:,}")


def _as_feature(data: Any) -> dict[str, Any]:
    if isinstance(data, bytes):
        return {"bytes_list": {"value": [data]}}
    array = np.asarray(data)
    if array.dtype.name not in _LISTS:
        raise RefflowError(f"a feature is bytes or one of {', '.join(_LISTS)}, not {array.dtype}")
    return {_LISTS[array.dtype.name]: {"value": array.ravel().tolist()}}


def read_records(path: PathLike) -> Iterator[Record]:
    from google.protobuf.message import DecodeError

    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        for number in itertools.count():
            if not (header := file.read(8)):
                return
            where, length = f"record {number} of {path}", int.from_bytes(header, "little")
            if len(header) < 8 or length > size - file.tell():
                raise FormatError(f"{where} is cut short, or the file is not an OFRecord")
            _check_length(where, length)
            try:
                message = messages().OFRecord.FromString(file.read(length))
            except DecodeError:
                raise FormatError(f"{where} is damaged") from None
            yield Record(message.feature, where)


def part_paths(
    folder: PathLike, count: int, prefix: str = "part-", suffix_length: int = -1
) -> list[str]:
    paths = []
    for number in range(count):
        paths.append(os.path.join(folder, prefix + str(number).zfill(suffix_length)))
        if not os.path.isfile(paths[-1]):
            raise RefflowError(f"there is no OFRecord file {paths[-1]}")
    return paths


def check_count(name: str, count: int) -> None:
    if not 0 < count <= MAX_RECORDS:
        raise RefflowError(
            f"a reader's {name} lies from 1 to {MAX_RECORDS:,}, and {count} does not"
        )


class RecordReader:
    """Batches from part files, epoch after epoch. A batch may span two epochs."""

    def __init__(
        self,
        paths: Sequence[str],
        batch_size: int,
        *,
        buffer_size: int = 1,
        shuffle_after_epoch: bool = False,
        seed: int = 0,
    ) -> None:
        """A `buffer_size` above one shuffles: each record is drawn from so many read ahead."""
        if not paths:
            raise RefflowError("a reader needs a part file")
        check_count("batch_size", batch_size)
        check_count("shuffle_buffer_size", buffer_size)
        self._paths, self._batch_size, self._buffer_size = list(paths), batch_size, buffer_size
        self._shuffles_parts, self._random = shuffle_after_epoch, random.Random(seed)
        self._records = self._shuffled()

    def next_batch(self) -> list[Record]:
        try:
            return list(itertools.islice(self._records, self._batch_size))
        except BaseException:
            self._records = self._shuffled()  # a generator that has raised would give no more
            raise

    def _in_order(self) -> Iterator[Record]:
        while True:
            is_empty = True
            for path in self._paths:
                for record in read_records(path):
                    is_empty = False
                    yield record
            if is_empty:
                raise FormatError(f"there are no records in {', '.join(self._paths)}")
            if self._shuffles_parts:
                self._random.shuffle(self._paths)

    def _shuffled(self) -> Iterator[Record]:
        buffer: list[Record] = []
        for record in self._in_order():
            buffer.append(record)
            if len(buffer) == self._buffer_size:
                yield buffer.pop(self._random.randrange(len(buffer)))


def decode_raw(
    records: Sequence[Record],
    name: str,
    shape: Shape,
    dtype: DType,
    *,
    truncate: bool = False,
    may_be_short: bool = False,
) -> Array:
    """One row for each record. Short rows, where allowed, are filled with zeros."""
    size = math.prod(shape)
    rows = np.zeros((len(records), size), dtype.numpy)
    for row, record in zip(rows, records, strict=True):
        data = record.feature(name)
        if isinstance(data, bytes):
            data = np.frombuffer(data, np.int8)
        elif not (truncate or data.size == size or (may_be_short and data.size < size)):
            raise FormatError(
                f"{record.where}: {name!r} has {data.size} values, which do not fill {shape}"
            )
        row[: data.size] = data[:size]
    return rows.reshape(len(records), *shape)


def decode_bytes(record: Record, name: str) -> Array:
    data = record.feature(name)
    if not isinstance(data, bytes):
        raise FormatError(f"{record.where}: {name!r} holds {data.dtype} numbers, not bytes")
    return np.frombuffer(data, np.uint8)


def decode_image(record: Record, name: str, color_space: str) -> Array:
    return images.decode(decode_bytes(record, name).tobytes(), color_space, record.where)
