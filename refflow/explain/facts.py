"""What is known about a run, as plain data. The terminal, the page and the JSON all show this."""

import os
import traceback
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from refflow.core.context import Phase
from refflow.core.dtypes import Array
from refflow.core.errors import is_users
from refflow.core.value import TensorType
from refflow.dist.boxing import Plan, plan
from refflow.dist.layout import Layout

Json = dict[str, Any]
Cause = Literal["asked", "signature", "gradient", "data"]

CAUSES: dict[Cause, str] = {
    "asked": "asked for",
    "signature": "implicit, for the signature",
    "gradient": "implicit, for a gradient or an update",
    "data": "implicit, to feed or read data",
}


def sbp_text(sbp: tuple[str, ...] | None) -> str:
    if sbp is None:
        return "local"
    return str(sbp[0]) if len(sbp) == 1 else f"[{', '.join(sbp)}]"


def layout_json(layout: Layout | None) -> Json | None:
    if layout is None:
        return None
    return {"sbp": list(layout.sbp), **layout.placement._asdict()}


def split_site(site: str) -> tuple[str, int]:
    file, _, line = site.rpartition(":")
    return (file, int(line)) if line.isdecimal() else (site, 0)


def short(site: str) -> str:
    """Relative to the working folder, if it lies under that."""
    file, line = split_site(site)
    is_below = os.path.isabs(file) and not os.path.relpath(file).startswith("..")
    return f"{os.path.relpath(file)}:{line}" if is_below else site


def result_names(count: int) -> list[str]:
    return ["result"] if count == 1 else [f"result {position}" for position in range(count)]


class Operand(NamedTuple):
    name: str
    type: TensorType
    layout: Layout | None

    @property
    def sbp(self) -> str:
        return sbp_text(self.layout and self.layout.sbp)

    def to_json(self) -> Json:
        type = {"dtype": self.type.dtype.name, "shape": self.type.shape}
        return {"name": self.name, **type, "layout": layout_json(self.layout)}


@dataclass(frozen=True)
class Transfer:
    """One boxing of one tensor."""

    operand: Operand
    target: Layout
    cause: Cause
    collective: str
    group_size: int
    """The most ranks that exchange data among themselves."""
    bytes_sent: dict[int, int]
    """By rank, each time that it is made."""

    @classmethod
    def of(cls, operand: Operand, target: Layout, cause: Cause) -> "Transfer":
        route = _plan(operand, target)
        size = max((len(group) for step in route.steps for group in step.groups), default=1)
        sent = route.bytes_sent(operand.type.dtype.bytes)
        return cls(operand, target, cause, route.collective, size, sent)

    @property
    def plan(self) -> Plan:
        return _plan(self.operand, self.target)

    @property
    def bytes(self) -> int:
        return sum(self.bytes_sent.values())

    @property
    def is_implicit(self) -> bool:
        return self.cause != "asked"

    @property
    def change(self) -> str:
        source = self.operand.layout
        if source is None or source.placement == self.target.placement:
            return f"{self.operand.sbp} → {sbp_text(self.target.sbp)}"
        return f"{source} → {self.target}"

    def to_json(self) -> Json:
        return {
            "operand": self.operand.to_json(),
            "target": layout_json(self.target),
            "cause": self.cause,
            "implicit": self.is_implicit,
            "collective": self.collective,
            "group_size": self.group_size,
            "bytes": self.bytes,
            "bytes_sent": self.bytes_sent,
        }


def _plan(operand: Operand, target: Layout) -> Plan:
    return plan(operand.type.shape, operand.layout or target.placement.broadcast(), target)


class Alternative(NamedTuple):
    """A signature that was weighed. `bytes` is None if the mesh is too large to plan each one."""

    signature: str
    unchanged: int
    score: float
    bytes: int | None


class Decision(NamedTuple):
    """The winner is the first of the `best` few, out of `weighed` signatures."""

    reason: str
    best: tuple[Alternative, ...]
    weighed: int


@dataclass(eq=False)
class Entry:
    """All the calls that one line made of one op, in one phase, on like operands."""

    op: str
    within: str
    """The op that the program called, if this one is part of its formula."""
    site: str
    phase: Phase
    inputs: tuple[Operand, ...]
    """As given, before any boxing."""
    outputs: tuple[Operand, ...]
    attrs: dict[str, Any]
    """Those that were the same in every call."""
    transfers: tuple[Transfer, ...]
    decision: Decision | None = None
    is_rank_dependent: bool = False
    count: int = 0
    subjects: dict[str, None] = field(default_factory=dict)
    """In order: the ops whose gradient it served, or the variables."""
    shards: dict[Operand, dict[int, Array]] = field(default_factory=dict)
    """The values of small operands in the first call, as the op saw them."""

    callers: tuple[str, ...] = ()
    """The lines through which the first call was reached, innermost first."""
    module: str = ""

    @property
    def title(self) -> str:
        return f"{self.within}/{self.op}" if self.within else self.op

    @property
    def signature(self) -> str:
        if self.decision:
            return self.decision.best[0].signature
        if self.transfers:
            return self.transfers[0].change
        if not any(x.layout for x in self.inputs):
            return self.outputs[0].sbp
        return " → ".join(", ".join(x.sbp for x in side) for side in (self.inputs, self.outputs))

    @property
    def reason(self) -> str:
        if self.decision:
            return self.decision.reason
        is_op_by_op = not self.transfers and any(x.layout for x in self.inputs)
        return "sharded op by op" if is_op_by_op else ""

    @property
    def bytes(self) -> int:
        """Sent by all ranks, in all the calls."""
        return self.count * sum(transfer.bytes for transfer in self.transfers)

    @property
    def boxed_inputs(self) -> tuple[Operand, ...]:
        targets = {transfer.operand.name: transfer.target for transfer in self.transfers}
        return tuple(x._replace(layout=targets.get(x.name, x.layout)) for x in self.inputs)

    @property
    def purpose(self) -> str:
        names = list(self.subjects)
        listed = ", ".join(names[:2]) + (f" and {len(names) - 2} more" if len(names) > 2 else "")
        return listed and f"{'gradient of' if self.phase == 'backward' else 'for'} {listed}"

    def to_json(self) -> Json:
        file, line = split_site(self.site)
        decision = self.decision
        return {
            "op": self.op,
            "within": self.within or None,
            "file": file,
            "line": line,
            "callers": list(self.callers),
            "module": self.module or None,
            "phase": self.phase,
            "subjects": list(self.subjects),
            "count": self.count,
            "attrs": {name: repr(value) for name, value in self.attrs.items()},
            "inputs": [x.to_json() for x in self.inputs],
            "outputs": [y.to_json() for y in self.outputs],
            "signature": self.signature,
            "reason": self.reason or None,
            "alternatives": [other._asdict() for other in decision.best] if decision else [],
            "rank_dependent": self.is_rank_dependent,
            "transfers": [transfer.to_json() for transfer in self.transfers],
        }


class Trap(NamedTuple):
    kind: str
    entry: Entry
    message: str


class RankTotals(NamedTuple):
    bytes_sent: int
    """By the boxings that are listed."""
    bytes_counted: int | None
    """By the transport itself, which also sees `send`. None if no data moved: shapes only."""
    peak_memory: int

    @property
    def other_bytes(self) -> int:
        return 0 if self.bytes_counted is None else self.bytes_counted - self.bytes_sent


class Failure(NamedTuple):
    error: str
    site: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        if isinstance(error, SystemExit) and error.__context__:  # it has been reported
            error = error.__context__
        frames = [x for x in traceback.walk_tb(error.__traceback__) if is_users(x[0])]
        site = f"{frames[-1][0].f_code.co_filename}:{frames[-1][1]}" if frames else ""
        return cls("".join(traceback.format_exception_only(error)).strip(), site)


@dataclass
class Facts:
    entries: list[Entry] = field(default_factory=list)
    """In the order of their first calls."""
    traps: list[Trap] = field(default_factory=list)
    ranks: dict[int, RankTotals] = field(default_factory=dict)
    steps: int = 0
    """How often the program went on from a forward pass to an update."""
    sources: dict[str, list[str]] = field(default_factory=dict)
    has_data: bool = True
    bytes_by_module: Counter[str] = field(default_factory=Counter)
    failure: Failure | None = None

    @property
    def bytes(self) -> int:
        return sum(totals.bytes_sent for totals in self.ranks.values())

    def bytes_by_phase(self) -> Counter[Phase]:
        totals: Counter[Phase] = Counter()
        for entry in self.entries:
            totals[entry.phase] += entry.bytes
        return totals

    def bytes_by_collective(self) -> Counter[str]:
        totals: Counter[str] = Counter()
        for entry in self.entries:
            for transfer in entry.transfers:
                totals[transfer.collective] += entry.count * transfer.bytes
        return +totals

    def costliest(self, most: int = 5) -> list[tuple[Entry, Transfer]]:
        moving = [(entry, t) for entry in self.entries for t in entry.transfers if t.bytes]
        return sorted(moving, key=lambda pair: -pair[0].count * pair[1].bytes)[:most]

    def source_line(self, site: str) -> str:
        file, line = split_site(site)
        return "".join(self.sources.get(file, [])[line - 1 : line]).strip()

    def to_json(self) -> Json:
        places = {entry: place for place, entry in enumerate(self.entries)}
        return {
            "format": "refflow-explanation",
            "version": 1,
            "shapes_only": not self.has_data,
            "steps": self.steps,
            "bytes": self.bytes,
            "bytes_by_collective": self.bytes_by_collective(),
            "bytes_by_module": self.bytes_by_module,
            "failure": self.failure and self.failure._asdict(),
            "ranks": [{"rank": rank, **totals._asdict()} for rank, totals in self.ranks.items()],
            "traps": [
                {"kind": kind, "entry": places[entry], "message": message}
                for kind, entry, message in self.traps
            ],
            "entries": [entry.to_json() for entry in self.entries],
        }
