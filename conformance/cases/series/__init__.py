"""Chooses an op's cases in the `full` tier: a series along each dimension, and one across all."""

from typing import Any

from conformance.cases.large.point import Point
from conformance.cases.large.sizes import bases_of
from conformance.cases.series import conditions, lengths
from conformance.cases.series.crossing import crossings
from conformance.cases.series.planner import Planner
from refflow.core.op import Op


def points_of(op: Op[Any], seed: int) -> list[Point]:
    """Each series has a generator of its own, so that a change to one leaves the others' ids."""
    if not bases_of(op):
        return []
    every = (*lengths.SERIES, *conditions.SERIES)
    found = (x for series in every for x in series(Planner(op, seed, series.__name__)))
    points = [point for point in found if point and point.measure]
    points += crossings(Planner(op, seed, "crossings"), points)
    return list({point.id: point for point in points}.values())
