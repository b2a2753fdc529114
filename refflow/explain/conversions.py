"""One boxing, read from what a person types and drawn in the terminal."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from rich.text import Text

from refflow.core import dtypes
from refflow.core.errors import DistributionError
from refflow.core.sharding import Sbp, parse_sbp
from refflow.core.value import Shape, TensorType
from refflow.dist.layout import Layout, Placement, Region, whole
from refflow.explain.facts import Operand, Transfer
from refflow.explain.lines import Span, counted, heading, line, rank_runs, table
from refflow.io import panels
from refflow.io.checkpoints.tensor_folders import MAX_AXES
from refflow.io.panels import Axes, Panel, Stage, span
from refflow.io.svg import rank_colour

MAX_RANKS = 1024
_MAX_CELLS = 8
_MARKS = "0123456789abcdefghijklmnopqrstuvwxyz"


class Place(NamedTuple):
    """A placement as it was typed."""

    mesh: str | None = None
    ranks: str | None = None


def parse_sizes(text: str) -> Shape:
    """Reads `4x6`, `4,6`, `(4, 6)` or `[4 6]`. A scalar is `()`."""
    bare = _unbracketed(text)
    signs = r"xX*\u00d7" if re.search(r"[xX*\u00d7]", bare) else ","  # 1,024x768 is not 3 sizes
    words = [word for word in re.split(rf"[\s{signs}]+", bare) if word]
    if not all(re.fullmatch(r"0|[1-9][0-9]{0,14}", word) for word in words):
        raise DistributionError(f"{text!r} is not a list of sizes; write it as 4x6 or 4,6")
    if len(words) > MAX_AXES:
        raise DistributionError(f"a shape has at most {MAX_AXES} axes, not {len(words)}")
    return tuple(map(int, words))


def parse_sbps(text: str) -> tuple[Sbp, ...]:
    """Reads `S(0)`, `s0,b`, `[split(0), broadcast]` or `flow.sbp.split(dim=0)`."""
    bare = re.sub(r"(?i)\b(?:(?:one)?flow\.)?sbp\.|\b(?:dim|axis)\s*=|['\"]", "", text)
    bare = re.sub(r"\s*\(\s*([0-9]+)\s*\)", r"(\1)", _unbracketed(bare))
    words = [word for word in re.split(r"[\s,]+", bare) if word]
    return tuple(map(parse_sbp, words or [text]))


def parse_ranks(text: str) -> list[int]:
    """Reads `0-3` or `0,2,4-7`."""
    ranks: list[int] = []
    for word in _unbracketed(text).split(","):
        found = re.fullmatch(r"\s*([0-9]{1,5})\s*(?:-\s*([0-9]{1,5})\s*)?", word)
        if found is None or int(found[1]) > int(found[2] or found[1]):
            raise DistributionError(f"{text!r} is not a list of ranks; write it as 0-3 or 0,2")
        ranks += range(int(found[1]), int(found[2] or found[1]) + 1)
        _check_count(len(ranks))
    return ranks


def _check_count(count: int) -> None:
    if count > MAX_RANKS:
        raise DistributionError(f"a boxing is drawn for at most {MAX_RANKS:,} ranks")


def _unbracketed(text: str) -> str:
    text = text.strip()
    return text[1:-1] if text[:1] + text[-1:] in ("()", "[]") else text


def parse_transfer(
    shape: str, dtype: str, source: str, target: str, place: Place, new_place: Place
) -> Transfer:
    """The target lies where the source does, but for what `new_place` says."""
    type = TensorType(parse_sizes(shape), dtypes.named(dtype.lower()))
    before, sbps = _layout(parse_sbps(source), place), parse_sbps(target)
    if any(new_place):
        after = _layout(sbps, new_place)
    elif len(sbps) == 1:
        after = Layout.of(Placement.of("cpu", before.placement.ranks), sbps)
    else:
        after = _layout(sbps, place)
    for layout in (before, after):
        layout.check_fits(type.shape)
    return Transfer.of(Operand("x", type, before), after, "asked")


def _layout(sbps: tuple[Sbp, ...], place: Place) -> Layout:
    """By default there are four ranks in a row, or two along each axis. One SBP flattens a mesh."""
    ranks = parse_ranks(place.ranks) if place.ranks else None
    if place.mesh:
        mesh = parse_sizes(place.mesh)
    else:
        mesh = (len(ranks) if ranks else 4,) if len(sbps) == 1 else (2,) * len(sbps)
    count = math.prod(mesh)
    _check_count(count)
    mesh = (count,) if len(sbps) == 1 else mesh
    return Layout.of(Placement.of("cpu", ranks or range(count), mesh), sbps)


def boxing_lines(transfer: Transfer) -> Iterator[Text]:
    plan, type = transfer.plan, transfer.operand.type
    axes = panels.drawn_axes(type.shape, plan.source, plan.target)
    yield line((f"{type}: {plan.source} → {plan.target}", "bold"))
    stages = panels.stages(plan)
    for stage in stages:
        when = {"": "before", "local": "after"}.get(stage.collective, f"after {stage.collective}")
        yield from heading(f"{when}: {stage.title}")
        yield from _stage_lines(stage, type.shape, axes)
    yield line()
    yield line(("digit: the rank it came from   +: a sum   _: zeros   .: not held", "dim"))
    shown, count = len(stages[0].panels), len(panels.involved_ranks(plan))
    if note := panels.footnote(type.shape, axes, shown, count):
        yield line((note, "dim"))
    yield from _plan_lines(transfer)


def _stage_lines(stage: Stage, shape: Shape, axes: Axes) -> Iterator[Text]:
    """A large tensor is sampled: each cell shows the element at its middle."""
    sizes = [span(whole(shape), axis)[1] for axis in axes]
    counts = [min(size, _MAX_CELLS) for size in sizes]
    rows, columns = (
        [(2 * cell + 1) * size // (2 * count) for cell in range(count)]
        for size, count in zip(sizes, counts, strict=True)
    )
    labels = [panels.region_text(panel.region, shape) for panel in stage.panels]
    width = max(2 * len(columns), 9, *map(len, labels)) + 3
    yield line("  ", *(f"rank {panel.rank}".ljust(width) for panel in stage.panels))
    for row in rows:
        spans: list[Span] = ["  "]
        for panel in stage.panels:
            spans += [_cell(panel, axes, (row, column)) for column in columns]
            spans.append(" " * (width - 2 * len(columns)))
        yield line(*spans)
    yield line("  ", *((label.ljust(width), "dim") for label in labels))


def _cell(panel: Panel, axes: Axes, place: tuple[int, int]) -> Span:
    def covers(region: Region) -> bool:
        spans = (span(region, axis) for axis in axes)
        return all(start <= at < stop for (start, stop), at in zip(spans, place, strict=True))

    for region, (first, *others) in panel.patches:
        if covers(region):
            mark = _MARKS[first] if first < len(_MARKS) else "#"
            return ("+ ", "bold") if others else (f"{mark} ", f"bold {rank_colour(first)}")
    return "_ " if panel.region is not None and covers(panel.region) else (". ", "dim")


def _plan_lines(transfer: Transfer) -> Iterator[Text]:
    type = transfer.operand.type
    yield from heading(f"plan: {transfer.collective}")
    rows = [("step", "groups", "bytes", "most from one rank")]
    for step in transfer.plan.steps:
        if any(step.elements_sent.values()):
            groups = [f"({rank_runs(group)})" for group in step.groups]
            more = f" and {counted(len(groups) - 4, 'other')}" if len(groups) > 4 else ""
            sent = [count * type.dtype.bytes for count in step.elements_sent.values()]
            rows.append(
                (step.collective, " ".join(groups[:4]) + more, f"{sum(sent):,}", f"{max(sent):,}")
            )
    if transfer.bytes:
        yield from table(rows, "<<>>")
        times = f"{transfer.bytes / type.bytes:.4g} times the tensor's {type.bytes:,}"
        yield line(f"  {transfer.bytes:,} bytes are sent in all, {times}")
    else:
        yield line("  0 bytes are sent: each rank already has what it needs")
