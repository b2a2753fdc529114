"""Judges one event by what a single device would give, and finds the ranks that are at fault."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from refflow.core.context import using
from refflow.core.dtypes import Array
from refflow.core.errors import FormatError, OpError
from refflow.core.op import Kind, Primitive, as_tuple
from refflow.core.registry import OPS
from refflow.core.sharding import B, P
from refflow.core.value import Value
from refflow.dist.layout import Layout
from refflow.engines.bounds import Bounded, BoundsEngine
from refflow.explain.facts import sbp_text
from refflow.explain.lines import counted, printable, rank_runs
from refflow.explain.snapshots import Event, Snapshot
from refflow.io.expected import Expected, Part, excess
from refflow.runtime import listening
from refflow.runtime.movement import box

_BOUNDS = BoundsEngine()


@dataclass
class Finding:
    """What is wrong, where, and on which ranks."""

    event: Event
    ranks: list[int]
    problem: str
    details: list[str]

    def __str__(self) -> str:
        event = self.event
        ranks = f"rank{'s' if len(self.ranks) > 1 else ''} {rank_runs(self.ranks)}"
        source = [event.notes["source"]] if event.notes.get("source") else []
        lines = [
            f"{title(event)}, {ranks}: {self.problem}",
            f"  at {place(event)}",
            *(f"    {text}" for text in source),
            *(f"  {text}" for text in (_signature(event), *self.details) if text),
        ]
        return "\n".join(map(printable, lines))


def title(event: Event) -> str:
    if event.is_boxing:
        caller = event.notes.get("caller", event.op)
        return "boxing" if caller == event.op else f"boxing for {caller}"
    return "/".join(filter(None, (event.notes.get("within"), event.op)))


def place(event: Event) -> str:
    phase, subject = event.notes.get("phase", "forward"), event.notes.get("subject")
    return f"{event.site or 'an unknown line'} ({phase}{f', for {subject}' if subject else ''})"


def _signature(event: Event) -> str:
    layout = event.outputs[0].layout
    sides = (
        ", ".join(sbp_text(x.layout and x.layout.sbp) for x in side)
        for side in (event.inputs, event.outputs)
    )
    return f"{' → '.join(sides)} on {layout.placement}" if layout else ""


def depends_on_ranks(event: Event) -> bool:
    layouts = (x.layout for x in event.inputs)
    return event.op in OPS and listening.depends_on_ranks(OPS[event.op], layouts)


def has_reference(event: Event) -> bool:
    op = OPS.get(event.op)
    return op is not None and not (isinstance(op, Primitive) and op.kind is Kind.HOST)


def reference(event: Event, split_as: Event | None = None) -> list[Expected]:
    """The exact results on the event's own inputs, and the error that rounding may add.

    An op that depends on the ranks by design is run with the layouts of `split_as`, or its own.
    """
    found = _evaluated(event, lambda x: x.whole, split_as)
    if all(any(x.summands > 1 for x in side) for side in (event.outputs, event.tensors)):
        # The op ran on each summand, so its errors grow with their sizes and not with their sum.
        sized = _evaluated(event, lambda x: x.magnitude() if x.summands > 1 else x.whole, split_as)
        found = [
            replace(y, bound=np.fmax(y.bound, z.bound)) for y, z in zip(found, sized, strict=True)
        ]
    return [
        replace(expected, bound=np.asarray(expected.bound + y.summing_error()))
        if expected.type == y.type
        else expected
        for expected, y in zip(found, event.outputs, strict=True)
    ]


def _evaluated(
    event: Event, values_of: Callable[[Snapshot], Array], split_as: Event | None = None
) -> list[Expected]:
    split_as = split_as or event
    is_grouped = depends_on_ranks(split_as)

    def operand(x: Snapshot | Value, layout: Layout | None) -> Value:
        if isinstance(x, Value):
            return x
        error = np.asarray(np.zeros(x.type.shape) + x.summing_error())
        value = Value(Bounded(values_of(x), error), x.type)
        return box(value, layout) if is_grouped and layout else value

    def expected(y: Value) -> Expected:
        if y.layout is not None:
            y = Value(next(iter(box(y, y.layout.placement.broadcast()).shards.values())), y.type)
        return Expected.of(y)

    with using(engine=_BOUNDS):
        inputs = tuple(map(operand, event.inputs, (x.layout for x in split_as.inputs)))
        try:
            results = inputs if event.is_boxing else as_tuple(OPS[event.op](*inputs, **event.attrs))
            if len(results) != len(event.outputs):
                raise ValueError(f"it has {counted(len(results), 'result')}")
        except (OpError, TypeError, ValueError, LookupError, AttributeError) as error:
            # A trace may come from another program, with any operands and attributes.
            raise FormatError(
                f"{title(event)} at {place(event)} is no valid call: {error}"
            ) from error
        return list(map(expected, results))


def check(event: Event) -> Finding | None:
    for x in event.tensors:
        if finding := _disagreement(event, x, "the broadcast copies of an input disagree"):
            return finding
    if has_reference(event) and not depends_on_ranks(event):
        problem = (
            "it changes the tensor" if event.is_boxing else "it differs from one device's result"
        )
        for position, expected in enumerate(reference(event)):
            y = event.outputs[position]
            if finding := mismatch(event, y, expected, problem):
                return _narrowed(finding, position, expected)
    for y in event.outputs:
        if finding := _disagreement(event, y, "its broadcast copies disagree"):
            return finding
    return None


def mismatch(event: Event, y: Snapshot, expected: Expected, problem: str) -> Finding | None:
    if y.type != expected.type:
        return Finding(event, sorted(y.pieces), problem, [f"{y.type} is not {expected.type}"])
    faults = {}
    for part in y.parts:
        ratios = _ratios(expected, y.index(part), y.total(part.ranks))
        if (ratios > 1).any():
            faults[part] = ratios
    if not faults:
        return None
    part, ratios = max(faults.items(), key=lambda fault: fault[1].max())
    details = [_worst(y, part, ratios, expected)]
    if y.stray_copies():
        details.append("its broadcast copies also disagree with each other")
    return Finding(event, sorted(rank for part in faults for rank in part.ranks), problem, details)


def _ratios(expected: Expected, index: tuple[slice, ...], got: Array) -> Array:
    value, bound = np.asarray(expected.value[index]), np.asarray(expected.bound[index])
    ratios = excess(Expected(expected.type, value, bound), got)
    # A bound on an integer means that rounding may have changed the decision behind it.
    return ratios if expected.type.dtype.is_floating_point else np.where(bound > 0, 0.0, ratios)


def _worst(y: Snapshot, part: Part, ratios: Array, expected: Expected) -> str:
    got, wanted = y.total(part.ranks), np.asarray(expected.value[y.index(part)])
    inside = np.unravel_index(np.argmax(ratios), ratios.shape)
    at = tuple(int(i) + start for i, (start, _) in zip(inside, part.region, strict=True))
    holder = (
        f"the sum over ranks {rank_runs(part.ranks)}" if part.ranks[1:] else f"rank {part.ranks[0]}"
    )
    allowed = f" ± {expected.bound[at]:.2g}" if expected.bound[at] else ""
    values = f"{got[inside].item():.9g}, not {wanted[inside].item():.9g}{allowed}"
    if not at:
        return f"{y.name} {y.type}: {holder} is {values}"
    wrong = f"{np.count_nonzero(ratios > 1)} of {ratios.size} elements"
    return f"{y.name} {y.type}: {holder} is off in {wrong}; at {list(at)} it has {values}"


def _disagreement(event: Event, x: Snapshot, problem: str) -> Finding | None:
    """Of the copies of a region, those are blamed that differ from the commonest."""
    strays = x.stray_copies()
    if not strays:
        return None
    copies = [part for part in x.parts if part.region == strays[0].region]
    contents = [x.total(part.ranks).tobytes() for part in copies]
    usual = copies[contents.index(max(contents, key=contents.count))]
    value = x.whole.copy()
    value[x.index(usual)] = x.total(usual.ranks)
    finding = mismatch(event, x, Expected(x.type, value, np.zeros(value.shape)), problem)
    return finding and replace(finding, details=finding.details[:1])


def _narrowed(finding: Finding, position: int, expected: Expected) -> Finding:
    """A wrong sum says nothing of its terms. But a linear op owes each rank a known share."""
    y = finding.event.outputs[position]
    if y.layout is None or y.summands == 1 or not y.type.dtype.is_floating_point:
        return finding
    if finding.event.is_boxing or y.type != expected.type:
        return finding
    shares = list(_shares(finding.event, position))
    slack = expected.bound + sum(share.bound for _, share in shares)
    total = sum((share.value for _, share in shares), np.zeros(y.type.shape))
    if (excess(replace(expected, bound=slack), total) > 1).any():
        return finding
    places = {rank: y.index(part) for part in y.parts for rank in part.ranks}
    blamed = sorted(
        rank
        for ranks, share in shares
        for rank in set(ranks).intersection(finding.ranks)
        if (_ratios(replace(share, bound=slack), places[rank], y.pieces[rank]) > 1).any()
    )
    return replace(finding, ranks=blamed or finding.ranks)


def _shares(event: Event, position: int) -> Iterator[tuple[Sequence[int], Expected]]:
    """For each summand: its ranks, and the result from their data alone.

    What the op gives without any data, such as a bias, is due once: from the first ranks.
    """
    layout = event.outputs[position].layout
    assert layout is not None
    axes = [axis for axis, sbp in enumerate(layout.sbp) if sbp is P]
    summands: dict[tuple[int, ...], list[int]] = {}
    for rank, place in layout.placement.coordinates().items():
        summands.setdefault(tuple(place[axis] for axis in axes), []).append(rank)

    def result_from(ranks: Sequence[int]) -> Expected:
        def values_of(x: Snapshot) -> Array:
            is_shared = x.layout is None or all(x.layout.sbp[axis] is B for axis in axes)
            return x.whole if is_shared or not x.type.dtype.is_floating_point else x.joined(ranks)

        return _evaluated(event, values_of)[position]

    constant = result_from(())
    for order, ranks in enumerate(summands.values()):
        share = result_from(ranks)
        yield ranks, replace(share, value=share.value - constant.value) if order else share
