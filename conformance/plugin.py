"""A pytest plugin: `pytest --refflow-backend NAME` adds a test for each golden."""

import contextlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from conformance.cli.scope import Scope
    from conformance.cli.way_in import WayIn
    from conformance.goldens.tiers import Entry
    from conformance.running.examiner import Examiner

_PREFIX = "refflow::"


def pytest_addoption(parser: pytest.Parser) -> None:
    def option(name: str, metavar: str, help: str, **settings: Any) -> None:
        group = parser.getgroup("refflow", "the refflow conformance suite")
        group.addoption(f"--refflow-{name}", metavar=metavar, help=help, **settings)

    repeated: dict[str, Any] = {"action": "append", "default": []}
    option("backend", "NAME", "judge this adapter: a name or module:Class")
    option("device", "DEVICE", "where it runs")
    option("import", "MODULE", "imported before the adapter", **repeated)
    option("set", "NAME=VALUE", "passed to the adapter's __init__", **repeated)
    option("python", "PATH", "the interpreter that runs the adapter")
    option("command", "CMD", "judge a program that speaks the protocol")
    option("timeout", "SECONDS", "for a small case", type=float)
    option("profile", "NAME_OR_FILE", "the accuracy and conventions that it claims", **repeated)
    option("tier", "TIER", "quick, full (the default) or huge")
    option("seed", "N", "chooses the large cases and the sample", type=int)
    option("sample", "FRACTION", "a seeded share of the cases", type=float)
    option("goldens", "DIR", "in place of the shipped goldens", type=Path)
    option("expected-failures", "NAME_OR_FILE", "case ids or patterns", type=Path)


def pytest_configure(config: pytest.Config) -> None:
    if config.option.refflow_backend or config.option.refflow_command:
        with _naming_misuse():
            config.pluginmanager.register(_Suite(config), "refflow-suite")


@contextlib.contextmanager
def _naming_misuse() -> Iterator[None]:
    import click

    from refflow.core.errors import RefflowError

    try:
        yield
    except (RefflowError, OSError, click.ClickException) as error:
        raise pytest.UsageError(str(error)) from error


class _Suite:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._way_in, self._scope = _way_in(config.option), _scope(config.option)
        self._profile = self._way_in.profile
        self._outcomes: set[str] = set()
        self._decomposed = 0

    @cached_property
    def examiner(self) -> "Examiner":
        from conformance.running.examiner import Examiner, Terms

        backend = self._way_in.open()
        self._config.add_cleanup(backend.close)
        return Examiner(backend, Terms(profile=self._profile))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, session: pytest.Session, items: list[Any]) -> None:
        with _naming_misuse():
            items += self._items(session)

    def _items(self, session: pytest.Session) -> Iterator["_CaseItem"]:
        from conformance.running.expectations import ExpectedFailures

        self.excused = ExpectedFailures(self._config.option.refflow_expected_failures)
        for entry in self._scope.entries():
            item = _CaseItem.from_parent(
                session, name=entry.id, nodeid=_PREFIX + entry.id, suite=self, entry=entry
            )
            if entry.id in self.excused:
                item.add_marker(pytest.mark.xfail(reason="it is an expected failure", strict=True))
            yield item

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        return ("passed", "d", "PASSED by decomposition") if _is_decomposed_pass(report) else None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" and report.nodeid.startswith(_PREFIX):
            self._outcomes.add(report.outcome)
            self._decomposed += _is_decomposed_pass(report)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._outcomes == {"skipped"} and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        from conformance.reports.wording import paired

        covered = paired(self._scope.setting | self._way_in.setting({}))
        terminalreporter.line(f"refflow on {self._way_in.name}: {covered}")
        if self._decomposed:
            terminalreporter.line(f"{self._decomposed} passed by decomposition, not natively.")
        if self._outcomes == {"skipped"}:
            terminalreporter.line("Nothing passed, so the backend does not conform.", red=True)


def _way_in(given: Any) -> "WayIn":
    from conformance.cli.options import SECONDS
    from conformance.cli.way_in import WayIn

    return WayIn(
        given.refflow_backend,
        given.refflow_python,
        given.refflow_import,
        given.refflow_set,
        given.refflow_command,
        device=given.refflow_device,
        timeout=SECONDS(given.refflow_timeout),
        profiles=given.refflow_profile,
    )


def _scope(given: Any) -> "Scope":
    from conformance.cli.scope import FRACTION, SEED, TIER, Scope
    from conformance.goldens.suite import EVERYTHING

    return Scope.of(
        EVERYTHING,
        tier=TIER(given.refflow_tier),
        goldens=given.refflow_goldens,
        seed=SEED(given.refflow_seed),
        sample=FRACTION(given.refflow_sample),
    )


def _is_decomposed_pass(report: pytest.TestReport) -> bool:
    is_pass = report.when == "call" and report.passed
    return is_pass and "decomposed" in dict(report.user_properties)


class _CaseItem(pytest.Item):
    def __init__(self, *, suite: _Suite, entry: "Entry", **options: Any) -> None:
        super().__init__(**options)
        self._suite, self._entry = suite, entry

    def runtest(self) -> None:
        from conformance.reports.terminal import describe
        from refflow.core.errors import RefflowError

        try:
            verdict = self._suite.examiner.verdict_on(self._entry)
        except RefflowError as error:
            pytest.exit(str(error), pytest.ExitCode.INTERRUPTED)
        if verdict is None:
            pytest.skip("the case proved to check nothing")
        if verdict.is_decomposed:
            self.user_properties.append(("decomposed", verdict.declined))
        if verdict.status == "unsupported":
            pytest.skip(f"unsupported: {describe(verdict)}")
        if (cause := self._suite.excused.cause_of(verdict)) is not None:
            pytest.xfail(cause)
        if verdict.is_failure:
            pytest.fail(describe(verdict), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
