"""`flow.summary`: event files for TensorBoard. Rank 0 writes them."""

import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from refflow.core.dtypes import Array
from refflow.core.errors import RefflowError, require
from refflow.dist.world import world
from refflow.io import events
from refflow.io.writing import PathLike, write_file
from refflow.lazy.framework.blob import Blob
from refflow.lazy.framework.host import on_host
from refflow.lazy.framework.session import session


def _on_first_rank(name: str, effect: Callable[..., Any], *blobs: Blob) -> None:
    def run(*arrays: Array) -> list[Any]:
        if world().rank == 0:
            effect(*arrays)
        return []

    on_host(name, run, blobs, [])


def _writer() -> Any:
    require(session().event_writer, "run a job that calls create_summary_writer first")
    return session().event_writer


def create_summary_writer(logdir: PathLike, name: str | None = None) -> None:
    def create() -> None:
        session().event_writer = events.EventWriter(Path(logdir, "event"))

    _on_first_rank("create_summary_writer", create)


def flush_summary_writer(name: str | None = None) -> None:
    """Events are not buffered, so this only checks that there is a writer."""
    _on_first_rank("flush_summary_writer", _writer)


def _write(
    name: str, summary: Callable[[str, Array], Any], value: Blob, step: Any, tag: Blob | str
) -> None:
    def write(array: Array, number: Array, letters: Array | None = None) -> None:
        label = str(tag) if letters is None else letters.tobytes().rstrip(b"\0").decode()
        _writer().write(summary(label, array), int(number.item()))

    _on_first_rank(name, write, value, step, *([tag] if isinstance(tag, Blob) else []))


def scalar(value: Blob, step: Blob, tag: Blob | str, name: str | None = None) -> None:
    """A tag is a string, or a blob with its bytes."""
    _write("summary.scalar", lambda label, x: events.scalar(label, x.item()), value, step, tag)


def histogram(value: Blob, step: Blob, tag: Blob | str, name: str | None = None) -> None:
    _write("summary.histogram", events.histogram, value, step, tag)


def image(
    value: Blob, step: Blob | None = None, tag: Blob | str | None = None, name: str | None = None
) -> None:
    _write("summary.image", events.images, value, step, "image" if tag is None else tag)


def pb(value: Blob, step: Blob | None = None, name: str | None = None) -> None:
    """Writes the summary whose `str` the blob holds, such as one from `text` or `hparams`."""
    _write("summary.pb", lambda _, x: events.from_text(x.tobytes().rstrip(b"\0")), value, step, "")


def text(text: Sequence[str] | str, tag: str | None = None) -> Any:
    return events.text(tag or "text", [text] if isinstance(text, str) else text)


@dataclass(frozen=True)
class RealRange:
    min_value: float
    max_value: float

    def __post_init__(self) -> None:
        if self.min_value > self.max_value:
            raise RefflowError(f"a range cannot run from {self.min_value} to {self.max_value}")


class IntegerRange(RealRange):
    pass


class ValueSet:
    def __init__(self, values: Iterable[Any], dtype: type | None = None) -> None:
        self.values = sorted(values)
        self.dtype = dtype or type(self.values[0])


@dataclass(frozen=True)
class HParam:
    name: str
    dtype: RealRange | ValueSet | None = None


@dataclass(frozen=True)
class Metric:
    name: str
    dtype: type | None = float


def hparams(hparams: Mapping[HParam | Metric | str, Any]) -> Any:
    settings: dict[str, Any] = {}
    metrics: dict[str, Any] = {}
    for key, value in hparams.items():
        named = metrics if isinstance(key, Metric) else settings
        named[key if isinstance(key, str) else key.name] = np.asarray(value).item()
    return events.hparams(settings, metrics)


def _write_file(path: Path, data: bytes) -> None:
    if world().rank == 0:
        write_file(path, data)


class Graph:
    def __init__(self, logdir: PathLike) -> None:
        self.logdir = str(Path(logdir, "graph"))
        self.structure_graph_filename = str(Path(self.logdir, "structure_graph.json"))

    def write_structure_graph(self) -> None:
        """The steps of every job, with the values that they read and write."""
        session().start()
        jobs = {name: job.trace.graph.to_json()["calls"] for name, job in session().jobs.items()}
        _write_file(Path(self.structure_graph_filename), json.dumps(jobs).encode())


class Projector:
    """As in OneFlow, each file holds the latest points that it was given."""

    def __init__(self, logdir: PathLike) -> None:
        self.logdir = str(Path(logdir, "projector"))
        self.embedding_filename: str | None = None
        self.exception_filename: str | None = None

    def create_embedding_projector(self) -> None:
        self.embedding_filename = f"{self.logdir}/projector.{time.time_ns()}.log"

    def create_exception_projector(self) -> None:
        self.exception_filename = f"{self.logdir}/projector.gradit.{time.time_ns()}.log"

    def embedding_projector(
        self,
        value: Array,
        label: Array | None = None,
        tag: str | None = None,
        step: int = 0,
        sample_name: str | None = None,
        sample_type: str | None = None,
        x: Array | None = None,
    ) -> None:
        arrays = {"value": value} if label is None else {"value": value, "label": label}
        self._write("embedding", tag, step, arrays, (sample_name, sample_type, x))

    def exception_projector(
        self,
        value: Array,
        tag: str | None = None,
        step: int = 0,
        sample_name: str | None = None,
        sample_type: str | None = None,
        x: Array | None = None,
    ) -> None:
        self._write("exception", tag, step, {"value": value}, (sample_name, sample_type, x))

    def _write(
        self, kind: str, tag: str | None, step: int, arrays: Mapping[str, Array], sample: Any
    ) -> None:
        if (file := getattr(self, f"{kind}_filename")) is None:
            raise RefflowError(f"call create_{kind}_projector first")
        sample = None if any(part is None for part in sample) else sample
        data = events.projection(kind, tag or f"{kind}_projector", step, arrays, sample)
        _write_file(Path(file), data)
