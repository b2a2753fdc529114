"""What a recorded process leaves on disk: a stream of small records, and a file of tensor data."""

import hashlib
import io
import pickle
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import google_crc32c
import numpy as np

from refflow.core.context import Phase
from refflow.core.dtypes import Array
from refflow.core.value import Shape
from refflow.dist.layout import Layout
from refflow.runtime.listening import Way

Trait = Literal["random", "per rank", "pointwise", "update", "wrapper", "boxing", "half"]
"""`per rank` depends on the split by design. `wrapper` is DistributedDataParallel's own work."""
_IMAGINARY_WEIGHT = 0.7548776662466927
_BLOCK = 2**16


class Stored(NamedTuple):
    """Where an array lies in the file of data. Equal arrays are stored once."""

    digest: bytes
    offset: int
    shape: Shape
    dtype: str


class Operand(NamedTuple):
    shape: Shape
    layout: Layout | None
    pieces: dict[int, Stored]
    """By rank, those that this process holds."""
    maker: int | None = None
    """The number of the call, in this process, that gave it."""


@dataclass(eq=False)
class Call:
    name: str
    way: Way | None
    """It is None for an op."""
    stack: tuple[str, ...]
    """The user's lines, innermost first."""
    phase: Phase
    step: int
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    settings: dict[str, object] = field(default_factory=dict)
    """The attributes, and the operands that are plain numbers."""
    traits: frozenset[Trait] = frozenset()
    subject: str = ""
    statement: int | None = None
    peer: int | None = None
    time: float = 0.0


class Items(NamedTuple):
    """A container of anything but numbers."""

    length: int


class Held(NamedTuple):
    """A tensor."""

    maker: int | None


Content = int | float | str | Stored | Items | Held | None
"""What a variable holds. A `str` describes other plain data, and None is any other object."""


class Variable(NamedTuple):
    giver: int
    """The statement that assigned it, changed it, or passed it as an argument."""
    content: Content


@dataclass(eq=False)
class Statement:
    """One execution of one of the program's own statements."""

    number: int
    site: str
    guard: int | None
    """The `if`, `for` or `while` that let it run."""
    caller: int | None
    words: frozenset[str]
    """The names of the functions that it calls."""
    reads: dict[str, Variable] = field(default_factory=dict)
    """What the program's function `f` returned to it counts as the variable `f()`."""
    gives: dict[str, Content] = field(default_factory=dict)
    asks: set[str] = field(default_factory=set)
    """Which of `rank` and `world` it asks for, itself or through a library."""


class Printed(NamedTuple):
    text: str
    stack: tuple[str, ...]
    step: int
    statement: int | None
    time: float


class Ending(NamedTuple):
    how: Literal["finished", "stopped", "failed"]
    error: str = ""
    site: str = ""
    time: float = 0.0
    is_secondary: bool = False
    """Whether it failed only because the ranks were no longer in step."""


Record = Call | Statement | Printed | Ending


def _digest(array: Array, raw: Array) -> bytes:
    """A large array goes in as the checksums of its blocks, which is ten times as fast."""
    hashed = hashlib.sha1(f"{array.dtype.str}{array.shape}".encode(), usedforsecurity=False)
    if len(raw) > _BLOCK:
        blocks = (raw[at : at + _BLOCK] for at in range(0, len(raw), _BLOCK))
        raw = np.fromiter(map(google_crc32c.value, blocks), np.uint32)
    hashed.update(raw.data)
    return hashed.digest()


class Writer:
    """Nothing is buffered, so a process that is killed leaves all that it did."""

    def __init__(self, folder: Path, rank: int) -> None:
        self._records = io.FileIO(folder / f"{rank}.records", "w")
        self._data = io.BufferedWriter(io.FileIO(folder / f"{rank}.data", "w"))
        self._known: dict[bytes, Stored] = {}
        self.bytes = 0

    def store(self, array: Array) -> Stored:
        if array.dtype.kind == "c":  # a linear mix keeps shapes and sums, and shows either part
            array = np.asarray(array.real + _IMAGINARY_WEIGHT * array.imag)
        if array.dtype.kind not in "fiub":  # bfloat16
            array = array.astype(np.float32)
        raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        if (digest := _digest(array, raw)) not in self._known:
            self._known[digest] = Stored(digest, self.bytes, array.shape, array.dtype.str)
            self.bytes += self._data.write(raw.data)
            self._data.flush()
        return self._known[digest]

    def write(self, record: Record) -> None:
        self._records.write(pickle.dumps(record))

    def close(self) -> None:
        self._records.close()
        self._data.close()


class Process:
    """One rank's records. Its tensors stay on disk until they are asked for."""

    def __init__(self, folder: Path, rank: int) -> None:
        self.rank, self._data = rank, folder / f"{rank}.data"
        self.calls: list[Call] = []
        self.statements: dict[int, Statement] = {}
        self.printed: list[Printed] = []
        self.ending: Ending | None = None
        for record in _records(folder / f"{rank}.records"):
            if isinstance(record, Call):
                self.calls.append(record)
            elif isinstance(record, Statement):
                self.statements[record.number] = record
            elif isinstance(record, Printed):
                self.printed.append(record)
            else:
                self.ending = self.ending or record

    def load(self, stored: Stored) -> Array:
        count = int(np.prod(stored.shape))
        flat = np.fromfile(self._data, stored.dtype, count, offset=stored.offset)
        return flat.reshape(stored.shape).astype(np.float64)


def _records(path: Path) -> Iterator[Record]:
    """The file is this command's own, in a folder that only its user can open."""
    if path.exists():
        with path.open("rb") as file:
            try:
                while True:
                    yield pickle.load(file)
            except (EOFError, pickle.UnpicklingError):  # a process may be killed as it writes
                return
