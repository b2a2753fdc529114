"""One run of `refflow check`, from its cases to its report."""

import contextlib
import gc
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import click

from conformance.cli.progress import Tally, showing
from conformance.cli.scope import Scope
from conformance.cli.way_in import WayIn
from conformance.goldens.tiers import Entry, entry_of, recipe_named
from conformance.judging.claims import held_to
from conformance.judging.verdicts import Verdict
from conformance.reports import Report, reproducers, shrinking
from conformance.running.examiner import Examiner, Terms, Unjudged
from conformance.running.expectations import Expectations
from conformance.running.launching import keep_freed_memory
from conformance.running.parallel import Outcome, running
from conformance.running.protocol import Abilities, Backend
from conformance.running.runner import as_judged
from refflow.core.errors import RefflowError
from refflow.io.golden import Golden

_SMALL_CASES_FOR_A_JOB, _SMALL_CASES_IN_A_LARGE = 500, 10


@dataclass
class Run:
    way_in: WayIn
    scope: Scope
    terms: Terms
    expected: Expectations
    trouble: str = ""
    """What kept a case from being judged, if anything. No other verdict is lost for it."""
    _abilities: Abilities = field(default_factory=Abilities)
    _reached: dict[str, Verdict | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        gc.disable()  # it would double the time that the manifests take, and find no cycle in them
        try:
            self._entries = self.scope.entries()
        finally:
            gc.freeze()
            gc.enable()
        seed = self.expected.baseline and self.expected.baseline.setting.get("seed")
        if seed not in (None, str(self.scope.seed)) and self.scope.tier != "quick":
            click.echo(f"the baseline has seed {seed}, and so other large cases", err=True)

    @property
    def worthwhile_jobs(self) -> int:
        """Another copy of the backend must save more time than it takes to start."""
        work = sum(_SMALL_CASES_IN_A_LARGE if x.tier == "full" else 1 for x in self._entries)
        return 1 + work // _SMALL_CASES_FOR_A_JOB

    def judge(self, first: Backend, open_backend: Callable[[], Backend], jobs: int) -> Report:
        keep_freed_memory()
        jobs = min(jobs, len(self._entries))
        with running(first, open_backend, jobs, self._entries, self.terms) as outcomes:
            self._abilities = first.abilities()
            with self._noting_trouble():
                self._gather(outcomes)
        if self.trouble and not self._reached:
            raise RefflowError(self.trouble)
        return self._report()

    @contextlib.contextmanager
    def _noting_trouble(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            pass
        except (RefflowError, OSError) as error:
            self.trouble = str(error)

    def _gather(self, outcomes: Iterator[Outcome]) -> None:
        tally = Tally(self._entries)
        with showing(self.way_in.name, tally, has_terminal=not self.way_in.is_foreground) as tick:
            for entry, found in outcomes:
                if isinstance(found, Unjudged):
                    cause = f"refflow could not judge {entry.id}: {found.cause}"
                    self.trouble = self.trouble or cause
                else:
                    self._reached[entry.id] = found and self.expected.applied_to(found)
                tally.add(entry, self._reached.get(entry.id))
                tick()

    def _report(self) -> Report:
        facts, baseline = self._abilities.facts, self.expected.baseline
        setting = self.scope.setting | self.way_in.setting(facts)
        command = ["refflow", "check", *self.way_in.words, *self.scope.words]
        if not self.terms.with_gradients:
            setting["gradients"] = "not asked for"
            command.append("--no-gradients")
        if baseline:
            setting["baseline"] = str(baseline.path)
        verdicts = [verdict for x in self._entries if (verdict := self._reached.get(x.id))]
        not_run = len(self._entries) - len(self._reached)
        left_out = len(self._reached) - len(verdicts)
        return Report(self.way_in.name, verdicts, command, not_run, setting, facts, left_out)

    def shrink(self, report: Report, backend: Backend) -> None:
        """Not if the user is after one case, nor if the cases or the results are given."""
        way_in, scope = self.way_in, self.scope
        if way_in.is_foreground or scope.names_cases or scope.goldens or way_in.results:
            return
        examiner = Examiner(backend, self.terms)

        def put(entry: Entry) -> Verdict | None:
            found = examiner.finding_on(entry)
            return None if isinstance(found, Unjudged) else found

        with self._noting_trouble():
            shrinking.shrink(report, scope.seed, put, lambda x: click.echo(x, err=True))

    def write_reproducers(self, report: Report, folder: Path) -> Iterator[str]:
        entries = {entry.id: entry for entry in self._entries}

        def golden_for(verdict: Verdict) -> Golden | None:
            entry = entries.get(verdict.id) or entry_of(recipe_named(verdict.id), self.scope.seed)
            golden = entry.golden(self.terms.with_gradients and self._abilities.gradients)
            return golden and held_to(as_judged(golden, verdict), self.terms.profile)

        target = reproducers.Target(
            self.way_in.adapter or self.way_in.program,
            self.way_in.timeout or self._abilities.timeout,
            self.way_in.launch().variables,
        )
        return reproducers.write(folder, report, target, golden_for)
