"""Event files that TensorBoard opens, and OneFlow's own projector files."""

import json
import os
import struct
import time
from collections.abc import Mapping, Sequence
from functools import cache
from hashlib import sha256
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from refflow.core.dtypes import Array
from refflow.core.errors import FormatError, RefflowError, require
from refflow.io.images import encode_png
from refflow.io.messages import message_classes
from refflow.io.writing import PathLike

_FLOAT, _STRING = 1, 7
_BUCKETS = 30


@cache
def _messages() -> SimpleNamespace:
    return message_classes(
        {
            "Event": "double wall_time 1, int64 step 2, string file_version 3, Summary summary 5",
            "Summary": "Item[] value 1",
            "Item": """string tag 1, float simple_value 2, Image image 4, Histogram histo 5,
                Tensor tensor 8, Metadata metadata 9""",
            "Image": "int32 height 1, int32 width 2, int32 colorspace 3, bytes encoded 4",
            "Histogram": """double min 1, double max 2, double num 3, double sum 4,
                double sum_squares 5, double[] bucket_limit 6, double[] bucket 7""",
            "Tensor": "int32 dtype 1, Shape tensor_shape 2, bytes[] string_val 8",
            "Shape": "Dim[] dim 2",
            "Dim": "int64 size 1",
            "Metadata": "Plugin plugin_data 1",
            "Plugin": "string plugin_name 1, bytes content 2",
            "Hparams": "int32 version 1, Start session_start_info 3",
            "Start": """Entry[] hparams 1, string group_name 4, double start_time_secs 5,
                Entry[] metrics 6""",
            "Entry": "string key 1, Setting value 2",
            "Setting": "double number_value 2, string string_value 3, bool bool_value 4",
            "Projection": "Points[] projector 1, Sample sample 2, Kind metadata 6",
            "Points": "string tag 1, int64 step 2, double time 3, Data value 4, Data label 5",
            "Sample": "string name 1, int32 type 2, Data x 3",
            "Kind": "int32 type 1",
            "Data": "string dtype 1, DataShape shape 2, bytes content 3",
            "DataShape": "Dim[] dim 1",
        }
    )


def _summary(*items: Mapping[str, Any]) -> Any:
    return _messages().Summary(value=items)


def scalar(tag: str, number: float) -> Any:
    return _summary({"tag": tag, "simple_value": number})


def histogram(tag: str, array: Array) -> Any:
    values = array.astype(np.float64).ravel()
    require(values.size and np.isfinite(values).all(), "a histogram needs finite values")
    counts, edges = np.histogram(values, _BUCKETS)
    totals = {"num": values.size, "sum": values.sum(), "sum_squares": values @ values}
    buckets = {"bucket_limit": edges[1:].tolist(), "bucket": counts.tolist()}
    extremes = {"min": values.min(), "max": values.max()}
    return _summary({"tag": tag, "histo": totals | buckets | extremes})


def images(tag: str, batch: Array) -> Any:
    is_batch = batch.ndim == 4 and batch.shape[3] in (1, 3, 4) and batch.dtype == np.uint8
    require(is_batch, "images are uint8[N,H,W,C], with 1, 3 or 4 channels")
    sizes = dict(zip(("height", "width", "colorspace"), batch.shape[1:], strict=True))
    tags = [f"{tag}/image/{n}" for n in range(len(batch))] if len(batch) > 1 else [f"{tag}/image"]
    pairs = zip(tags, batch, strict=False)
    return _summary(*({"tag": t, "image": sizes | {"encoded": encode_png(x)}} for t, x in pairs))


def _for_plugin(tag: str, plugin: Mapping[str, Any], dtype: int, strings: Sequence[bytes]) -> Any:
    shape = {"dim": [{"size": len(strings)}]}
    tensor = {"dtype": dtype, "tensor_shape": shape, "string_val": strings}
    return _summary({"tag": tag, "metadata": {"plugin_data": plugin}, "tensor": tensor})


def text(tag: str, lines: Sequence[str]) -> Any:
    return _for_plugin(tag, {"plugin_name": "text"}, _STRING, [line.encode() for line in lines])


def hparams(settings: Mapping[str, Any], metrics: Mapping[str, float]) -> Any:
    def entries(named: Mapping[str, Any]) -> list[dict[str, Any]]:
        kinds = {bool: "bool", str: "string", int: "number", float: "number"}
        for name, value in named.items():
            if type(value) not in kinds:
                raise RefflowError(f"{name} must be a number, a string or a bool, not {value!r}")
        return [{"key": n, "value": {f"{kinds[type(v)]}_value": v}} for n, v in named.items()]

    start: dict[str, Any] = {"hparams": entries(settings), "metrics": entries(metrics)}
    start["group_name"] = sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()
    start["start_time_secs"] = time.time()
    content = _messages().Hparams(version=0, session_start_info=start).SerializeToString()
    plugin = {"plugin_name": "hparams", "content": content}
    return _for_plugin("_hparams_/session_start_info", plugin, _FLOAT, [])


def from_text(data: bytes) -> Any:
    """The summary that `str` of one printed."""
    from google.protobuf import text_format

    try:
        return text_format.Parse(data, _messages().Summary())
    except (text_format.ParseError, UnicodeError) as error:
        raise FormatError(f"this is not the text of a summary: {error}") from None


class EventWriter:
    """Each event is on disk as soon as it is written."""

    def __init__(self, folder: PathLike) -> None:
        Path(folder).mkdir(parents=True, exist_ok=True)
        self.path = Path(folder, f"events.out.tfevents.{time.time():.6f}.{os.getpid()}").resolve()
        self.path.touch()
        self._append(file_version="brain.Event:2")

    def write(self, summary: Any, step: int) -> None:
        self._append(summary=summary, step=step)

    def _append(self, **fields: Any) -> None:
        payload = _messages().Event(wall_time=time.time(), **fields).SerializeToString()
        size = self.path.stat().st_size
        try:
            with open(self.path, "ab") as file:
                file.write(_checked(struct.pack("<Q", len(payload))) + _checked(payload))
        except BaseException:
            os.truncate(self.path, size)  # a reader would stop at half an event
            raise


def _checked(data: bytes) -> bytes:
    """The data, then its CRC-32C, masked as the TFRecord format asks."""
    import google_crc32c

    crc = google_crc32c.value(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def projection(
    kind: str,
    tag: str,
    step: int,
    arrays: Mapping[str, Array],
    sample: tuple[str, str, Array] | None,
) -> bytes:
    """`arrays` has "value" and perhaps "label". A sample is a name, a medium and its data."""

    def data(array: Array) -> dict[str, Any]:
        shape = {"dim": [{"size": size} for size in array.shape]}
        return {"dtype": str(array.dtype), "shape": shape, "content": array.tobytes()}

    points = {"tag": tag, "step": step, "time": time.time()}
    fields: dict[str, Any] = {"projector": [points | {n: data(x) for n, x in arrays.items()}]}
    fields["metadata"] = {"type": ("embedding", "exception").index(kind)}
    if sample is not None:
        (name, medium, x), media = sample, ("image", "audio", "text")
        require(medium.lower() in media, f"a sample is image, audio or text, not {medium!r}")
        fields["sample"] = {"name": name, "type": media.index(medium.lower()), "x": data(x)}
    return bytes(_messages().Projection(**fields).SerializeToString())
