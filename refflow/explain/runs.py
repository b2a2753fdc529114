"""A recorded run, indexed by the values that flow between its calls."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cache

import numpy as np

from refflow.core.dtypes import Array
from refflow.explain.snapshots import Event, Snapshot


def _digest(array: Array) -> bytes:
    content = f"{array.dtype}{array.shape}".encode() + array.tobytes()
    return hashlib.blake2b(content, digest_size=16).digest()


def kind(event: Event) -> Hashable:
    """What two calls must share to be compared, however their tensors are spread."""
    return event.op, *(x.type for x in event.inputs), *(y.type.dtype for y in event.outputs)


class Run:
    """A tensor is known by a digest of its content. Boxing does not make it another tensor."""

    def __init__(self, name: str, events: Sequence[Event]) -> None:
        self.name, self.events = name, events
        self.calls = [event for event in events if not event.is_boxing]
        self.order = {event: position for position, event in enumerate(events)}
        self.matched: set[Event] = set()
        self._aliases: dict[bytes, bytes] = {}
        self._makers: dict[bytes, list[Event]] = defaultdict(list)
        self._used: set[bytes] = set()
        self._ids = cache(self._digests)
        self.labels: dict[Event, Hashable] = {}
        """A call's kind, line, phase and rank, and how many such calls came before it."""
        seen: Counter[Hashable] = Counter()
        for event in events:
            for y in event.outputs:
                for id in self._ids(y):
                    self._makers[id].append(event)
            if event.is_boxing and event.tensors:
                self._aliases.setdefault(self._ids(event.outputs[0])[0], self.id(event.tensors[0]))
                continue
            self._used.update(id for x in event.tensors for id in (*self._ids(x), self.id(x)))
            if not event.notes.get("within") and event.notes.get("source"):
                rank = 0 if event.outputs[0].layout else min(event.outputs[0].pieces)
                label = kind(event), event.notes["source"], event.notes.get("phase"), rank
                seen[label] += 1
                self.labels[event] = label, seen[label]

    def id(self, x: Snapshot) -> bytes:
        own = self._ids(x)[0]
        return self._aliases.get(own, own)

    def fingerprint(self, event: Event) -> Hashable:
        """Equal for events that took and gave the same bits on every rank."""
        return event.op, *(self._ids(x) for x in (*event.tensors, *event.outputs))

    def last_words(self) -> Iterator[tuple[Event, Snapshot]]:
        """The results that nothing uses, of calls that the other run does not make."""
        for event in self.calls:
            if event not in self.matched and event.tensors and not event.notes.get("within"):
                for y in event.outputs:
                    if self._used.isdisjoint(self._ids(y)):
                        yield event, y

    def departure(self, x: Snapshot, user: Event) -> Event | None:
        """The first event on the way to an input that the other run has no match for."""
        found = None
        waiting = [(x, user)]
        visited = set()
        while waiting:
            x, user = waiting.pop()
            maker = self._maker(x, user)
            if maker is None or maker in self.matched or maker in visited:
                continue
            visited.add(maker)
            waiting += [(source, maker) for source in maker.tensors]
            # To a program that works on local tensors, an all-reduce is arithmetic.
            is_sum = x.layout is None and any(source.summands > 1 for source in maker.tensors)
            if maker.tensors and (is_sum or not maker.is_boxing):
                found = min(found or maker, maker, key=self.order.__getitem__)
        return found

    def _maker(self, x: Snapshot, user: Event) -> Event | None:
        """What last made the tensor or, if ranks made it piece by piece, its first piece."""
        for id in self._ids(x):
            earlier = [e for e in self._makers.get(id, ()) if self.order[e] < self.order[user]]
            if earlier:
                return earlier[-1]
        return None

    @staticmethod
    def _digests(x: Snapshot) -> tuple[bytes, ...]:
        """Of the whole, and then of each piece."""
        with np.errstate(over="ignore"):
            arrays = [x.whole.astype(x.type.dtype.numpy), *(x.pieces.values() if x.layout else ())]
        return tuple(map(_digest, arrays))
