"""Compares stored traces as `debug` compares runs, where one was made by several processes."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from refflow.core.registry import OPS
from refflow.core.value import Value
from refflow.debug.recording import settings_of, traits_of
from refflow.debug.records import Call, Ending, Operand, Process, Writer
from refflow.debug.report import Comparison, Report
from refflow.explain.snapshots import Event, Snapshot
from refflow.runtime import collectives


def processes_in(events: Sequence[Event]) -> int:
    """How many had local tensors of their own."""
    local = (y for event in events for y in event.outputs if y.layout is None)
    return 1 + max((rank for y in local for rank in y.pieces), default=0)


def joined_comparison(first: Sequence[Event], second: Sequence[Event]) -> Report | None:
    """None unless one process made one trace and several the other, and both update weights."""
    alone, together = sorted((first, second), key=processes_in)
    if processes_in(alone) > 1 or processes_in(together) == 1:
        return None
    with tempfile.TemporaryDirectory(prefix="refflow-diff-") as scratch:
        runs = [_replayed(x, Path(scratch, str(at))) for at, x in enumerate((alone, together))]
        report = Comparison(*runs).report()
    return report if report.status < 2 or report.cause else None


def _replayed(events: Sequence[Event], folder: Path) -> list[Process]:
    folder.mkdir()
    ranks = processes_in(events)
    for rank in range(ranks):
        replay = _Replay(Writer(folder, rank), rank, is_alone=ranks == 1)
        for event in events:
            replay.take(event)
        replay.writer.write(Ending("finished"))
        replay.writer.close()
    return [Process(folder, rank) for rank in range(ranks)]


class _Replay:
    """One process's part in a trace. Its calls are linked by the content of their tensors."""

    def __init__(self, writer: Writer, rank: int, is_alone: bool) -> None:
        self.writer, self._rank, self._is_alone = writer, rank, is_alone
        self._makers: dict[tuple[bytes, ...], int] = {}
        self._count = self._step = 0
        self._is_updating = False

    def take(self, event: Event) -> None:
        first, notes = event.outputs[0], event.notes
        if notes.get("within") or (first.layout is None and self._rank not in first.pieces):
            return
        caller, phase = notes.get("caller", ""), notes.get("phase", "forward")
        is_collective = event.is_boxing and callable(getattr(collectives, caller, None))
        if self._is_updating and phase != "update":
            self._step, self._is_updating = self._step + 1, False
        inputs, outputs = (
            tuple(self._operand(x, is_collective) for x in side if self._has(x, is_collective))
            for side in (event.tensors, event.outputs)
        )
        name, way = (caller, "collective") if is_collective else (event.op, None)
        call = Call(name, way, (event.site,), phase, self._step, inputs, outputs)  # type: ignore[arg-type]
        call.subject, call.time = notes.get("subject", ""), event.time
        if (op := OPS.get(event.op)) and not is_collective:
            is_split = any(
                x.layout and any(s.axis is not None for s in x.layout.sbp) for x in event.tensors
            )
            is_local = not any(x.layout for x in event.tensors)
            call.traits = frozenset(traits_of(op, is_split or is_local))
            numbers = {at: x for at, x in enumerate(event.inputs) if isinstance(x, Value)}
            call.settings = settings_of(op, event.attrs, numbers)
        if any(y.type.dtype.is_half for y in event.outputs):
            call.traits |= {"half"}
        if (
            call.subject == "accumulate_grad"
            and phase == "backward"
            and not any(x.layout for x in inputs)
        ):
            call.traits |= {"wrapper"}  # a hook on a local weight
        self._is_updating |= "update" in call.traits
        self.writer.write(call)
        self._makers |= {_content(y): self._count for y in outputs}
        self._count += 1

    def _has(self, x: Snapshot, is_collective: bool) -> bool:
        return not is_collective or self._rank in x.pieces

    def _operand(self, x: Snapshot, is_collective: bool) -> Operand:
        own = {r: piece for r, piece in x.pieces.items() if self._is_alone or r == self._rank}
        pieces = {rank: self.writer.store(piece) for rank, piece in own.items()}
        shape, layout = (own[self._rank].shape, None) if is_collective else (x.type.shape, x.layout)
        operand = Operand(shape, layout, pieces)
        return operand._replace(maker=self._makers.get(_content(operand)) if pieces else None)


def _content(x: Operand) -> tuple[bytes, ...]:
    return tuple(piece.digest for piece in x.pieces.values())
