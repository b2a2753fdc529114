"""Fresh cases at random sizes, strides and splits, and the shrinking of those that fail."""

import itertools
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from conformance.cases.declared import TESTED_DTYPES, Question, Trial, declared_ops
from conformance.cases.variants.operands import aliased, strided, wide_integers
from conformance.cases.variants.sharding import sharded
from conformance.cases.variants.sizes import fitting_trial, nominal_sizes, valid_cases
from conformance.goldens.reference import solve_or_drop
from conformance.goldens.suite import ExpectedFailures
from conformance.judging.judge import Verdict
from conformance.running.protocol import Backend
from conformance.running.runner import verdict_on
from refflow.core import registry
from refflow.core.dtypes import DType
from refflow.core.errors import RefflowError
from refflow.core.op import Op
from refflow.io.golden import Golden, read_group, write_group

_SMALL_SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17)
_LONG_SIZES = [2**power + step for power in range(5, 12) for step in (-1, 0, 1)]
_MOST_SHRINKING_STEPS = 200


@dataclass(frozen=True)
class Attempt:
    """Everything that decides a case, so that a smaller one can be made like it."""

    op: Op[Any]
    name: str
    dtype: DType
    sizes: Mapping[int, int]
    seed: int
    variant: int | None
    """Which of the forms with other operands, or on several ranks, it takes."""
    with_gradients: bool = True

    def golden(self, ranks: int) -> Golden | None:
        least = self.op.least_size
        cases = valid_cases(self.op, lambda size: max(self.sizes.get(size, size), least))
        case = next((case for case in cases if case.name == self.name), None)
        trial = case and fitting_trial(self.op, case, self.dtype, self.seed)
        if not trial:
            return None
        question = self._question(trial, ranks)
        sizes = "_".join("x".join(map(str, x.shape)) or "0d" for x in trial.inputs.values())
        named = replace(question.golden, id=f"{question.golden.id}+{sizes}+seed{self.seed}")
        wanted = question.differentiate if self.with_gradients else []
        return solve_or_drop(Question(named, wanted, question.seed))

    def _question(self, trial: Trial, ranks: int) -> Question:
        if self.variant is None or not trial.can_be_rearranged:
            return trial.question()
        forms = [*strided([trial]), *aliased([trial]), *wide_integers([trial])]
        if trial.dtype.bytes >= 4 and ranks >= 4:
            forms += sharded([trial])
        return forms[self.variant % len(forms)] if forms else trial.question()

    def simpler(self) -> Iterator["Attempt"]:
        if self.variant is not None:
            yield replace(self, variant=None)
        if self.with_gradients:
            yield replace(self, with_gradients=False)
        for nominal, size in self.sizes.items():
            steps = (size >> shift for shift in range(1, size.bit_length()))
            for smaller in dict.fromkeys([1, *(size - step for step in steps)] * (size > 1)):
                yield replace(self, sizes={**self.sizes, nominal: smaller})


class Fuzzer:
    def __init__(
        self, backend: Backend, names: Sequence[str], seed: int, excused: ExpectedFailures
    ) -> None:
        self._backend, self._excused, self._random = backend, excused, random.Random(seed)
        self._ops = [registry.find(name) for name in names] or declared_ops()
        for op in self._ops:
            if names and not valid_cases(op, int):
                raise RefflowError(f"{op.name} declares no case to vary")
        self._ranks = backend.abilities().ranks

    def run(self, seconds: float, most: int | None) -> Iterator[tuple[Golden, Verdict]]:
        """Once a case has failed in a dtype, it is not tried in that dtype again."""
        deadline = time.monotonic() + seconds
        return itertools.islice(self._outcomes(deadline), most)

    def _outcomes(self, deadline: float) -> Iterator[tuple[Golden, Verdict]]:
        known = set()
        while time.monotonic() < deadline:
            attempt = self._draw()
            if not attempt or (key := (attempt.op, attempt.name, attempt.dtype)) in known:
                continue
            if outcome := self._tried(attempt):
                verdict = outcome[1]
                verdict.is_expected_to_fail = verdict.is_failure and verdict.id in self._excused
                if verdict.is_failure:
                    known.add(key)
                is_news = verdict.is_failure and not verdict.is_expected_to_fail
                yield self._shrunk(attempt, outcome, deadline) if is_news else outcome

    def _draw(self) -> Attempt | None:
        choose = self._random.choice
        op = choose(self._ops)
        if not (cases := valid_cases(op, int)):
            return None
        case = choose(cases)
        dtype = choose([d for d in TESTED_DTYPES if d in op.dtypes and d in case.dtypes])
        sizes = {nominal: choose(_SMALL_SIZES) for nominal in nominal_sizes(op)}
        if sizes and self._random.random() < 0.5:
            sizes[choose(list(sizes))] = choose(_LONG_SIZES)
        variant = choose((None, self._random.randrange(1000)))
        return Attempt(op, case.name, dtype, sizes, self._random.randrange(1, 10**6), variant)

    def _tried(self, attempt: Attempt) -> tuple[Golden, Verdict] | None:
        golden = attempt.golden(self._ranks)
        return (golden, verdict_on(self._backend, golden)) if golden else None

    def _shrunk(
        self, attempt: Attempt, outcome: tuple[Golden, Verdict], deadline: float
    ) -> tuple[Golden, Verdict]:
        """Takes the first simpler attempt that fails in the same way, until there is none."""
        candidates = attempt.simpler()
        for _ in range(_MOST_SHRINKING_STEPS):
            if time.monotonic() > deadline or not (candidate := next(candidates, None)):
                break
            if (found := self._tried(candidate)) and found[1].status == outcome[1].status:
                outcome, candidates = found, candidate.simpler()
        return outcome


def save(folder: Path, golden: Golden) -> None:
    """Adds a case to those that earlier runs have saved, with every tensor in full."""
    name = f"fuzzed_{golden.id.partition('/')[0]}"
    path = folder / f"{name}.json"
    others = [old for old in read_group(path) if old.id != golden.id] if path.exists() else []
    write_group(folder, name, [*others, replace(golden, recipes={}, notes={"found_by": "fuzz"})])
