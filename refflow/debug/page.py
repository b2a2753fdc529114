"""A comparison as the page that `explain` writes, with the two runs side by side."""

import linecache
from typing import NamedTuple

from refflow.core.dtypes import Array
from refflow.debug.blame.patterns import title
from refflow.debug.relations import Grade
from refflow.debug.report import Comparison, Report
from refflow.debug.runs import Node, Slot
from refflow.debug.walk import Spot
from refflow.debug.wording import difference_text, relation_text, shape_text
from refflow.explain.facts import short, split_site
from refflow.explain.page import Row, render

_CALLS_EACH_SIDE = 150
_MOST_RANKS, _MOST_ROWS, _MOST_COLUMNS = 4, 6, 6


class _Corner(NamedTuple):
    """The first rows and columns of a tensor, with its last axis across."""

    caption: str
    numbers: Array

    @classmethod
    def of(cls, holder: str, array: Array) -> "_Corner":
        flat = (
            array.reshape(-1, array.shape[-1])
            if array.ndim and array.size
            else array.reshape(1, -1)
        )
        corner = flat[:_MOST_ROWS, :_MOST_COLUMNS].copy()
        part = ", the first few" if corner.size < array.size else ""
        return cls(f"{holder}: {shape_text(array.shape)}{part}", corner)


class _Pair(NamedTuple):
    relation: str
    difference: str
    alone: list[_Corner]
    together: list[_Corner]


def _shown(comparison: Comparison, report: Report) -> list[Node]:
    """The calls around the cause, or else the first."""
    nodes = [x for x in comparison.alignment.many.nodes if x.call.outputs and x.site]
    cause = report.cause and report.cause.spot.node
    middle = nodes.index(cause) if cause in nodes else 0
    start = max(middle - _CALLS_EACH_SIDE, 0)
    return nodes[start : start + 2 * _CALLS_EACH_SIDE]


def page(comparison: Comparison | None, report: Report, name: str) -> str:
    """There is no comparison if the program failed on one rank."""
    rows, pairs, first = [], [], 1
    for node in _shown(comparison, report) if comparison else ():
        assert comparison is not None
        one, many = comparison.alignment.one, comparison.alignment.many
        spot = Spot(Slot(node, "outputs", 0), min(node.calls))
        relation, other = comparison.walk.match(spot)
        parts, whole = many.parts(spot.slot), other and one.whole(other)
        is_off = relation.grade > Grade.SHARE and report.status != 0
        is_cause = report.cause is not None and node is report.cause.spot.node
        tag = "cause" if is_cause else ""
        text = relation_text(relation)
        rows.append(Row(node.site, node.call.phase, title(node), text, "differs" * is_off, tag))
        first = len(rows) if is_cause else first
        together = [
            _Corner.of("the global tensor" if rank < 0 else f"rank {rank}", x)
            for rank, x in list(parts.items())[:_MOST_RANKS]
        ]
        alone = [] if whole is None else [_Corner.of("the whole", whole)]
        pairs.append(_Pair(text, difference_text(parts, whole) * is_off, alone, together))
    files = dict.fromkeys(split_site(row.site)[0] for row in rows)
    return render(
        "debug.html",
        title=name,
        rows=rows,
        sources={file: [line.rstrip() for line in linecache.getlines(file)] for file in files},
        first=first,
        pairs=pairs,
        status=report.status,
        remarks=[(short(site), text) for site, text in report.remarks],
        ranks=comparison.alignment.ranks if comparison else 0,
    )
