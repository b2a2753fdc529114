"""The cases of each tier. Small ones are stored; large ones are made and answered when needed."""

import itertools
import json
import multiprocessing
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import astuple, dataclass, replace
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import track

from conformance.cases.declared import declared_ops
from conformance.cases.large.calls import cost_of
from conformance.cases.large.placements import Conversion, conversions
from conformance.cases.large.point import Point
from conformance.cases.series import points_of
from conformance.cases.series.huge import huge_points
from conformance.goldens import periodic
from conformance.goldens.cache import answered, remembered
from conformance.goldens.suite import EVERYTHING, Selection, Stored, stored_cases
from refflow.core import registry
from refflow.core.errors import OpError
from refflow.engines.threads import core_count
from refflow.io.golden import Golden

TIERS = ("quick", "full", "huge")
"""Each holds those before it."""

_HUGE = cost_of(2**27, ranks=0)
_OPS_WORTH_A_POOL = 16

Recipe = Point | Conversion


def recipe_named(case_id: str, is_known: bool = False) -> Recipe:
    """An id that is known to be valid is spared the checks, which take long."""
    if case_id.startswith("boxing/"):
        return Conversion.named(case_id)
    return Point.parsed(case_id) if is_known else Point.named(case_id)


def is_large(case_id: str) -> bool:
    """A large case's id has a fourth part, which lists what was changed."""
    return case_id.count("/") == 3


@dataclass(frozen=True)
class Large:
    id: str
    seed: int
    cost: float
    """Its time, as a multiple of a stored case's."""
    ranks: int
    tier: str = "full"

    def golden(self, with_gradients: bool = True) -> Golden | None:
        """None if the case proves to check nothing, or to be unfair to a right backend."""
        recipe = recipe_named(self.id, is_known=True)
        repeats = isinstance(recipe, Point) and "periods" in recipe.changes and recipe
        try:
            question = (
                periodic.two_periods(repeats, self.seed) if repeats else recipe.question(self.seed)
            )
            golden = answered(question if with_gradients else replace(question, differentiate=[]))
            return periodic.at_full_length(golden, repeats) if golden and repeats else golden
        except (OpError, ArithmeticError):  # a drawn setting may be past what an op can compute
            return None


Entry = Stored | Large


def entry_of(recipe: Recipe, seed: int) -> Large:
    is_repeated = isinstance(recipe, Point) and "periods" in recipe.changes
    tier = "huge" if is_repeated and recipe.cost > _HUGE else "full"
    return Large(recipe.id, seed, recipe.cost, recipe.ranks, tier)


def large_subjects(selection: Selection) -> list[str]:
    return list(filter(selection.takes_op, ["boxing", *(op.name for op in declared_ops())]))


def planned(seed: int, subject: str) -> list[Large]:
    """The cases that the `full` tier adds for one op, or for boxing."""

    def listing() -> bytes:
        is_op = subject != "boxing"
        recipes = points_of(registry.find(subject), seed) if is_op else conversions(seed)
        return json.dumps([*{x.id: astuple(entry_of(x, seed)) for x in recipes}.values()]).encode()

    return [Large(*fields) for fields in json.loads(remembered(f"{subject}/{seed}", listing))]


def large_cases(tier: str, selection: Selection, seed: int) -> Iterator[Large]:
    """An id that is given in full need not be among those that the seed would choose."""
    named = [x for x in selection.ids or [selection.text] if is_large(x) and x in selection]
    if selection.ids is not None or (named and _is_whole_id(named[0])):
        yield from (entry_of(recipe_named(case_id), seed) for case_id in sorted(named))
        return
    if tier == "quick":
        return
    subjects = large_subjects(selection)
    if len(subjects) < _OPS_WORTH_A_POOL:
        plans = list(map(partial(planned, seed), subjects))
    else:
        fork = multiprocessing.get_context("fork")
        with ProcessPoolExecutor(min(core_count(), 8), fork) as pool:
            coming = pool.map(partial(planned, seed), subjects, chunksize=2)
            plans = list(_with_a_bar(coming, len(subjects)))
    if tier == "huge":
        plans.append([entry_of(point, seed) for point in huge_points()])
    yield from (case for case in itertools.chain(*plans) if case.id in selection)


def _with_a_bar(plans: Iterable[list[Large]], count: int) -> Iterable[list[Large]]:
    console = Console(stderr=True)
    is_off = not console.is_terminal
    return track(plans, "choosing cases", count, console=console, transient=True, disable=is_off)


def _is_whole_id(text: str) -> bool:
    return text.rpartition("/")[2] == "plain" or "=" in text or text.startswith("boxing/")


def cases_in(
    tier: str, folder: Path | None = None, selection: Selection = EVERYTHING, seed: int = 0
) -> list[Entry]:
    """A folder of goldens is a suite of its own, to which no large case is added."""
    large = [] if folder else list(large_cases(tier, selection, seed))
    return [*stored_cases(folder, selection, may_be_none=bool(large)), *large]
