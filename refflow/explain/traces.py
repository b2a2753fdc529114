"""Writes a run's events as goldens, one case each, and reads them back."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from refflow.core.dtypes import Array
from refflow.core.errors import FormatError, OpError, RefflowError
from refflow.core.graph import Call, Graph
from refflow.core.registry import OPS
from refflow.core.traits import Role
from refflow.core.value import TensorType, Value
from refflow.dist.layout import index_within, region_shape, regions, whole
from refflow.dist.world import world
from refflow.explain.facts import result_names
from refflow.explain.snapshots import Event, Snapshot, Witness
from refflow.io import golden
from refflow.io.expected import Expected
from refflow.io.golden import Golden
from refflow.io.writing import check_folder
from refflow.runtime.listening import OpCall, listening

_GROUP_BYTES = 2**25
_GROUP_CASES = 2000


@contextmanager
def tracing(folder: Path | str) -> Iterator[None]:
    """Records what runs inside, even if it fails. Under MPI, every rank must enter the block."""
    folder, transport = Path(folder).resolve(), world()
    if folder.exists() and any(folder.iterdir()):
        raise RefflowError(f"{folder} is not empty; a trace needs a folder of its own")
    check_folder(folder)
    transport.share(tuple(range(transport.size)), "starting a trace", None)
    writer = _Writer(folder)
    try:
        with listening(writer):
            yield
    finally:
        writer.flush()


class _Writer(Witness):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._cases: list[Golden] = []
        self._bytes = self._groups = 0

    def wants(self, call: OpCall) -> bool:
        """What the program called, and the parts of it that any split should compute alike."""
        return call.parent is None or (call.choice is not None and not call.op.is_rank_dependent)

    def saw(self, event: Event) -> None:
        self._cases.append(_case(event))
        self._bytes += sum(x.whole.nbytes for x in (*event.tensors, *event.outputs))
        if self._bytes > _GROUP_BYTES or len(self._cases) == _GROUP_CASES:
            self.flush()

    def flush(self) -> None:
        if self._cases:
            name = f"process{world().rank}-{self._groups:05}"
            golden.write_group(self._folder, name, self._cases)
            self._cases, self._bytes, self._groups = [], 0, self._groups + 1


def _case(event: Event) -> Golden:
    given = {f"x{at}": x for at, x in enumerate(event.inputs) if isinstance(x, Snapshot)}
    operands = tuple(x if isinstance(x, Value) else f"x{at}" for at, x in enumerate(event.inputs))
    results = tuple(f"y{at}" for at in range(len(event.outputs)))
    call = Call(event.op, operands, event.attrs, results, event.site)
    named = {f"input/{name}": x for name, x in given.items()}
    named |= {f"output/{at}": y for at, y in enumerate(event.outputs)}
    notes = {name: note for name, note in event.notes.items() if note}
    with np.errstate(over="ignore"):
        inputs = {name: x.whole.astype(x.type.dtype.numpy) for name, x in given.items()}
    return Golden(
        f"{event.time}/{world().rank}/{event.op}",
        Graph({name: x.type for name, x in given.items()}, [call], list(results)),
        inputs,
        outputs=[Expected(y.type, y.whole, np.zeros(())) for y in event.outputs],
        layouts={name: x.layout for name, x in named.items() if x.layout},
        pieces={
            name: {rank: piece.copy() for rank, piece in x.pieces.items()}
            for name, x in named.items()
            if x.summands > 1 or x.stray_copies()
        },
        notes=notes | {"time": event.time, "rank": world().rank},
    )


def read_trace(folder: Path) -> list[Event]:
    """The events in the order of their times. Without times, in that of the files and cases."""
    if not any(folder.glob("*.json")):
        raise FormatError(f"there is no trace folder {folder}; `refflow run --trace` records one")
    events = []
    for path in golden.manifests(folder):
        for case in golden.read_group(path):
            try:
                events.append(_event(case))
            except (
                ValueError,
                LookupError,
                TypeError,
                AttributeError,
                OverflowError,
                OpError,
            ) as error:
                raise FormatError(f"{path}: {case.id} is not a traced call: {error}") from error
    return sorted(events, key=lambda event: event.time)


def _event(case: Golden) -> Event:
    if len(case.graph.calls) != 1 or not case.outputs or any(y.is_abridged for y in case.outputs):
        raise ValueError("it must have one call, and its results in full")
    (call,) = case.graph.calls
    if not isinstance(call.op, str) or not isinstance(call.site, str):
        raise ValueError("its op and its site must be text")
    op = OPS.get(call.op)

    def operand(position: int, reference: str | Value) -> Snapshot | Value:
        if isinstance(reference, Value):
            return reference
        name = op.input_name(position) if op else reference
        type, key = case.graph.inputs[reference], f"input/{reference}"
        if op and op.role(position) is Role.LIKE:
            return Snapshot(name, type, case.layouts.get(key), {})
        return _snapshot(case, key, name, type, case.inputs[reference])

    names = result_names(len(case.outputs))
    outputs = tuple(
        _snapshot(case, f"output/{at}", name, y.type, y.value)
        for at, (name, y) in enumerate(zip(names, case.outputs, strict=True))
    )
    inputs = tuple(operand(position, reference) for position, reference in enumerate(call.inputs))
    notes = {name: str(note) for name, note in case.notes.items()}
    attrs = (op.defaults if op else {}) | call.attrs
    return Event(call.op, attrs, inputs, outputs, call.site, notes, int(case.notes.get("time", 0)))


def _snapshot(case: Golden, key: str, name: str, type: TensorType, array: Array) -> Snapshot:
    layout = case.layouts.get(key)
    with np.errstate(over="ignore"):
        array = array.astype(type.dtype.numpy, copy=False)
    if layout is None:
        return Snapshot(name, type, None, {int(case.notes.get("rank", 0)): array})
    pieces = {}
    for rank, region in regions(type.shape, layout).items():
        if key in case.pieces:
            pieces[rank] = golden.from_storage(case.pieces[key][rank], type.dtype)
        else:
            pieces[rank] = np.asarray(array[index_within(region, whole(type.shape))])
        if pieces[rank].shape != region_shape(region):
            raise ValueError(f"rank {rank}'s piece of {key} is not of shape {region_shape(region)}")
    snapshot = Snapshot(name, type, layout, pieces)
    if snapshot.summands > 1 and key not in case.pieces:
        raise ValueError(f"{key} is partial, so it needs each rank's piece")
    return snapshot
