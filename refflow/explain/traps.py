"""Finds the mistakes in distribution that cost time, memory or accuracy without any error."""

from collections.abc import Iterator, Sequence

from refflow.core.sharding import B
from refflow.dist.layout import region_size, regions
from refflow.explain.facts import Entry, Transfer, Trap, sbp_text
from refflow.explain.memory import Memory
from refflow.io.panels import byte_text
from refflow.runtime.listening import Boxing, OpCall

_LARGE_BYTES = 2**20
_LARGE_SHARE_OF_PEAK = 0.1


class Detours:
    """Follows tensors through their boxings, to find those that are undone or repeated."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self.traps: dict[tuple[str, str], Trap] = {}

    def boxed(self, boxing: Boxing, transfer: Transfer, entry: Entry) -> None:
        source, target = boxing.before.layout, transfer.target
        if source is None or transfer.cause == "data":
            return
        before, after = map(self._memory.holding, (boxing.before, boxing.after))
        if before.left and before.left[0] == target and before.left[1].phase == entry.phase:
            first = before.left[1]
            # Slicing a whole tensor once, to make a parameter of it, starts no trip.
            if first.bytes or (transfer.bytes and min(first.count, entry.count) > 1):
                self._add(
                    "round trip",
                    entry,
                    f"{_named(transfer)} returns to {sbp_text(target.sbp)}, which it left at "
                    f"{first.site}; nothing on the way here needed the change",
                )
        elif transfer.bytes and (first_time := before.boxed_to.get(target)):
            self._add(
                "repeated boxing",
                entry,
                f"{_named(transfer)} was already boxed {transfer.change} for {first_time.title} "
                f"at {first_time.site}; box it once and keep the result to save "
                f"{byte_text(transfer.bytes)} each time",
            )
        after.left = source, entry
        if not entry.within:
            before.boxed_to.setdefault(target, entry)

    def called(self, call: OpCall) -> None:
        """An op that would have run in the layout that its input left does not end the trip."""
        assert call.choice is not None
        operands = [(at, x) for at, x in enumerate(call.boxed_inputs) if x.layout is not None]
        if len(operands) != 1 or len(call.results) != 1:
            return
        ((position, x),) = operands
        held = self._memory.holding(x)
        if held.left and any(
            candidate.inputs[position] == candidate.outputs[0] == held.left[0].sbp
            for candidate in call.choice.candidates
        ):
            self._memory.holding(call.results[0]).left = held.left

    def _add(self, kind: str, entry: Entry, message: str) -> None:
        if not entry.within:  # the inside of an op is not the user's to mend
            self.traps.setdefault((entry.site, message), Trap(kind, entry, message))


def evident_traps(entries: Sequence[Entry], peak_memory: int) -> Iterator[Trap]:
    """Those that show in one entry alone."""
    large = min(_LARGE_BYTES, peak_memory * _LARGE_SHARE_OF_PEAK)
    emptied = set()
    for entry in entries:
        for transfer in entry.transfers:
            if (size := _gathered_bytes(transfer)) and size >= large and not entry.within:
                yield Trap(
                    "accidental gather",
                    entry,
                    f"{_named(transfer)} is gathered {transfer.change} for {entry.title}, so a "
                    f"rank holds {byte_text(size)} of it; change the splits to "
                    "fit a signature, or ask for the gather if it is meant",
                )
        if entry.is_rank_dependent and entry.phase == "forward":
            yield Trap(
                "rank-dependent",
                entry,
                f"by design, {entry.title} works on each rank's own piece, so its result depends "
                "on the number of ranks",
            )
        for y in entry.outputs:
            if y.layout and y.type.size and y.layout.sbp not in emptied:
                held = regions(y.type.shape, y.layout)
                if idle := sum(not region_size(region) for region in held.values()):
                    emptied.add(y.layout.sbp)  # what follows from it is no news
                    message = f"{y.type} as {y.sbp} leaves {idle} of {len(held)} ranks with nothing"
                    yield Trap("empty shards", entry, message)


def _gathered_bytes(transfer: Transfer) -> int:
    """The largest piece that results, if a signature turns a split into copies."""
    x, target = transfer.operand, transfer.target
    if transfer.cause != "signature" or not transfer.bytes or x.layout is None:
        return 0
    changes = zip(x.layout.sbp, target.sbp, strict=True)
    if not any(old.axis is not None and new is B for old, new in changes):
        return 0
    first = regions(x.type.shape, target)[target.placement.ranks[0]]
    return region_size(first) * x.type.dtype.bytes


def _named(transfer: Transfer) -> str:
    return f"{transfer.operand.name} {transfer.operand.type}"
