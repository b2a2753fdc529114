"""Fresh cases, drawn at random from the same dimensions as those of the `full` tier."""

import itertools
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from conformance.cases.declared import declared_ops
from conformance.cases.large.sizes import bases_of
from conformance.cases.series.crossing import crossed
from conformance.cases.series.drawing import dtypes_of
from conformance.cases.series.planner import MEDIUM, SMALL
from conformance.goldens.profiles import STRICT, Profile
from conformance.goldens.tiers import Recipe, entry_of, recipe_named
from conformance.judging.verdicts import Shrunk, Verdict
from conformance.running.expectations import ExpectedFailures
from conformance.running.order import Confirmer
from conformance.running.protocol import Backend
from conformance.running.runner import verdict_on
from refflow.core import registry
from refflow.core.errors import RefflowError
from refflow.io.golden import Golden, read_group, write_group

_BUDGETS = {SMALL // 50: 2, SMALL // 5: 3, SMALL: 4, MEDIUM: 2}
"""The work of a case, and how often it is drawn."""

Shrinker = Callable[[Verdict, Callable[[Recipe], Verdict | None], float], Shrunk]


class Fuzzer:
    def __init__(
        self,
        backend: Backend,
        names: Sequence[str],
        seed: int,
        excused: ExpectedFailures,
        profile: Profile = STRICT,
    ) -> None:
        self._backend, self._excused, self._seed = backend, excused, seed
        self._confirmer = Confirmer(backend, partial(verdict_on, backend, profile=profile))
        self._random = random.Random(seed)
        self._ops = [registry.find(name) for name in names] or declared_ops()
        for op in self._ops:
            if names and not bases_of(op):
                raise RefflowError(f"{op.name} declares no case to vary")

    def run(self, seconds: float, most: int | None, shrink: Shrinker) -> Iterator[Verdict]:
        """Once a declared case has failed in a dtype, it is not tried in that dtype again."""
        return itertools.islice(self._verdicts(time.monotonic() + seconds, shrink), most)

    def golden(self, case_id: str) -> Golden | None:
        return entry_of(recipe_named(case_id), self._seed).golden()

    def _verdicts(self, deadline: float, shrink: Shrinker) -> Iterator[Verdict]:
        choose, ranks = self._random.choice, self._backend.abilities().ranks
        passing = {
            op: [(base, dtype) for base in bases_of(op) for dtype in dtypes_of(base)]
            for op in self._ops
        }
        while (ops := [op for op in passing if passing[op]]) and time.monotonic() < deadline:
            base, dtype = choose(passing[choose(ops)])
            (work,) = self._random.choices(list(_BUDGETS), list(_BUDGETS.values()))
            point = crossed(self._random, base, dtype, work, ranks)
            if not point or not (verdict := self._put(point)):
                continue
            if verdict.is_failure:
                passing[base.op].remove((base, dtype))
                verdict.is_expected_to_fail = self._excused.covers(verdict)
            if verdict.is_failure and not verdict.is_expected_to_fail:
                least = shrink(verdict, self._put, deadline)
                verdict = replace(least.verdict, shrunk=least)
            yield verdict

    def _put(self, recipe: Recipe) -> Verdict | None:
        golden = self.golden(recipe.id)
        return self._confirmer.verdict_on(golden) if golden else None


def save(folder: Path, golden: Golden) -> None:
    """Adds a case to those that earlier runs have saved, with every tensor in full."""
    name = f"fuzzed_{golden.id.partition('/')[0]}"
    path = folder / f"{name}.json"
    others = [old for old in read_group(path) if old.id != golden.id] if path.exists() else []
    write_group(folder, name, [*others, replace(golden, recipes={}, notes={"found_by": "fuzz"})])
