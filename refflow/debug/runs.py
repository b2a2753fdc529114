"""A recorded run, in which the ranks' calls from one line at one turn are one node."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from refflow.core.dtypes import Array
from refflow.debug.records import Call, Operand, Process
from refflow.dist.layout import Layout, Region, index_within, whole
from refflow.io.expected import parts_of

Side = Literal["inputs", "outputs"]


class Key(NamedTuple):
    stack: tuple[str, ...]
    name: str
    phase: str
    step: int


@dataclass(eq=False)
class Node:
    key: Key
    turn: int
    """How many calls with this key each of its ranks had made before."""
    calls: dict[int, Call] = field(default_factory=dict)

    @property
    def call(self) -> Call:
        return next(iter(self.calls.values()))

    @property
    def site(self) -> str:
        return self.key.stack[0] if self.key.stack else ""


class Slot(NamedTuple):
    """An input or a result of a node."""

    node: Node
    side: Side
    at: int

    @property
    def operands(self) -> dict[int, Operand]:
        held = {rank: getattr(call, self.side) for rank, call in self.node.calls.items()}
        return {rank: side[self.at] for rank, side in held.items() if self.at < len(side)}

    @property
    def operand(self) -> Operand:
        return next(iter(self.operands.values()))

    @property
    def is_float(self) -> bool:
        return any(
            "f" in x.dtype for operand in self.operands.values() for x in operand.pieces.values()
        )

    @property
    def content(self) -> tuple[bytes, ...]:
        return tuple(piece.digest for x in self.operands.values() for piece in x.pieces.values())


def paired(one: Sequence[Process], many: Sequence[Process]) -> tuple["Run", "Run"]:
    """Steps keep the runs aligned, unless some ranks take fewer than others."""
    steps = {len({x.step for x in p.calls if "update" in x.traits}) for p in (*one, *many)}
    is_cut = any(not (p.ending and p.ending.how == "finished") for p in (*one, *many))
    is_by_step = len(steps) == 1 or (is_cut and (min(steps) > 0 or max(steps) == 1))
    return Run(one, is_by_step), Run(many, is_by_step)


class Run:
    def __init__(self, processes: Sequence[Process], is_by_step: bool = True) -> None:
        """If it `is_by_step`, turns are counted anew in each step."""
        self.processes = processes
        self.by_key: dict[Key, list[Node]] = defaultdict(list)
        self.by_site: dict[str, dict[Key, list[Node]]] = defaultdict(dict)
        self.nodes: list[Node] = []
        self._nodes_of: list[list[Node]] = [[] for _ in processes]
        self._senders: dict[tuple[int, Node], Node] = {}
        self._users: dict[tuple[int, Node | None], list[Node]] = defaultdict(list)
        messages: dict[tuple[str, int | None, int | None], list[Node]] = defaultdict(list)
        for process in processes:
            turns: Counter[Key] = Counter()
            for call in process.calls:
                key = Key(call.stack, call.name, call.phase, call.step * is_by_step)
                if turns[key] == len(alike := self.by_key[key]):
                    alike.append(Node(key, turns[key]))
                    self.nodes.append(alike[-1])
                    self.by_site[alike[-1].site][key] = alike
                node = alike[turns[key]]
                node.calls[process.rank] = call
                self._nodes_of[process.rank].append(node)
                turns[key] += 1
                for maker in {x.maker for x in call.inputs if x.maker is not None}:
                    self._users[process.rank, self.node(process.rank, maker)].append(node)
                if call.way == "message":
                    messages[call.name, process.rank, call.peer].append(node)
        for (name, rank, peer), nodes in messages.items():
            if name == "recv" and rank is not None:
                sent = messages.get(("send", peer, rank), [])
                self._senders |= {(rank, x): y for x, y in zip(nodes, sent, strict=False)}
        self.nodes.sort(key=lambda node: (node.key.step, node.call.time))

    @property
    def steps(self) -> int:
        return max((node.call.step + 1 for node in self.updates()), default=0)

    def updates(self) -> Iterator[Node]:
        return (node for node in self.nodes if "update" in node.call.traits)

    def node(self, rank: int, number: int) -> Node | None:
        return self._nodes_of[rank][number] if number < len(self._nodes_of[rank]) else None

    def sender(self, node: Node, rank: int) -> Node | None:
        return self._senders.get((rank, node))

    def maker(self, slot: Slot, rank: int) -> Slot | None:
        """The result that an input is. One from inside a composite counts as its first result."""
        x = slot.operands.get(rank)
        node = None if x is None or x.maker is None else self.node(rank, x.maker)
        if x is None or node is None or not node.calls[rank].outputs:
            return None
        pieces = [y.pieces for y in node.calls[rank].outputs]
        return Slot(node, "outputs", pieces.index(x.pieces) if x.pieces in pieces else 0)

    def users(self, result: Slot, rank: int) -> Iterator[Node]:
        for node in self._users[rank, result.node]:
            inputs = (Slot(node, "inputs", at) for at in range(len(node.calls[rank].inputs)))
            if any(self.maker(x, rank) == result for x in inputs):
                yield node

    def parts(self, slot: Slot) -> dict[int, Array]:
        """Each rank's local tensor. Of a global one: the whole, and again for a copy that differs.

        It is empty if the records end before every piece is in them.
        """
        operands = slot.operands
        if not operands or (layout := slot.operand.layout) is None:
            return {
                rank: self.processes[rank].load(piece)
                for rank, x in operands.items()
                for piece in list(x.pieces.values())[:1]
            }
        shape, layout = slot.operand.shape, Layout.of(layout.placement, layout.sbp)
        held = {
            rank: (self.processes[process], piece)
            for process, x in operands.items()
            if (x.shape, x.layout) == (shape, layout)
            for rank, piece in x.pieces.items()
        }
        if not held.keys() >= set(layout.placement.ranks):
            return {}
        found = {-1: np.zeros(shape)}
        seen: dict[Region, list[bytes]] = {}
        strays = []
        for ranks, region in parts_of(shape, layout):
            content = [held[rank][1].digest for rank in ranks]
            if seen.get(region) != content:
                total = np.sum([held[rank][0].load(held[rank][1]) for rank in ranks], 0)
                if seen.setdefault(region, content) is content:
                    found[-1][index_within(region, whole(shape))] = total
                else:
                    strays.append((ranks[0], region, total))
        for rank, region, total in strays:
            found[rank] = found[-1].copy()
            found[rank][index_within(region, whole(shape))] = total
        return found

    def whole(self, slot: Slot) -> Array | None:
        return next(iter(self.parts(slot).values()), None)
