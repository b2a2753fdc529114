"""The `check`, `golden` and `fuzz` commands. Each imports late, to keep `--help` quick."""

import contextlib
import functools
import gc
import math
import os
import shlex
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from refflow.cli.destinations import NEW_FILE, NEW_FOLDER, check_apart
from refflow.cli.run import program_command
from refflow.io.writing import write_files

if TYPE_CHECKING:
    from conformance.goldens.suite import Selection
    from conformance.judging.judge import Verdict
    from conformance.running.protocol import Backend
    from refflow.cli.program import Program

Command = Callable[..., None]

_FOLDER = click.Path(file_okay=False, path_type=Path)
_OLD_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_CASES_FOR_A_JOB = 500
_MOST_FILES_NAMED = 8


class _Positive(click.FloatRange):
    """click's own range lets NaN through."""

    def __init__(self, most: float) -> None:
        super().__init__(0, most, min_open=True)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail("it is not a number", param, ctx)
        return number


_SECONDS = _Positive(10**6)


def _options(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: functools.reduce(lambda f, option: option(f), options[::-1], command)


_backend_options = _options(
    click.option(
        "--backend", metavar="NAME", help="A name, module:Class or file.py:Class.  [default: numpy]"
    ),
    click.option("--python", metavar="PATH", help="The interpreter that runs the adapter."),
    click.option("--command", metavar="CMD", help="A program that speaks the line protocol."),
    click.option(
        "--timeout", type=_SECONDS, default=60.0, show_default=True, help="Seconds for one case."
    ),
    click.option("--expected-failures", type=_OLD_FILE, help="A list of case ids or patterns."),
)
_goldens_option = click.option(
    "--goldens", type=_FOLDER, help="A folder of goldens, in place of the shipped ones."
)
_op_option = click.option(
    "--op", "ops", metavar="NAME", multiple=True, help="Only this op. May be repeated."
)
_whole_option = click.option(
    "--whole",
    "is_whole",
    is_flag=True,
    help="Store every tensor in full, with no recipe or digest.",
)
_set_options = _options(
    click.option(
        "--seed", type=click.IntRange(0), default=0, show_default=True, help="Chooses the inputs."
    ),
    click.option("--scale", type=_Positive(32), default=1.0, help="Multiplies the free sizes."),
)


def _selecting(command: Command) -> Command:
    """Gives a command the filters, as one `selection`."""

    @click.option("-k", "text", default="", help="Only cases whose id contains this.")
    @_op_option
    @click.option(
        "--dtype", "dtypes", metavar="NAME", multiple=True, help="Only this dtype. May be repeated."
    )
    @click.option(
        "--case", "ids", metavar="ID", multiple=True, help="Only this case. May be repeated."
    )
    @functools.wraps(command)
    def selecting(
        text: str, ops: tuple[str, ...], dtypes: tuple[str, ...], ids: tuple[str, ...], **rest: Any
    ) -> None:
        from conformance.goldens.suite import Selection

        command(selection=Selection(text, ops, dtypes, frozenset(ids) or None), **rest)

    return selecting


def opener(
    backend: str | None,
    python: str | None,
    command: str | None,
    timeout: float,
    results: Path | None = None,
) -> tuple[str, Callable[[], "Backend"]]:
    """The backend's name, and how to open it."""
    from conformance.running.process import BackendProcess, adapter_command
    from conformance.running.results_folder import ResultsFolder

    if sum(way is not None for way in (backend or python, command, results)) > 1:
        raise click.UsageError(
            "give only one of --backend (with --python), --command and --results"
        )
    if results:
        return str(results), lambda: ResultsFolder(results)
    try:
        words = (
            adapter_command(backend or "numpy", python) if command is None else shlex.split(command)
        )
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--command") from None
    if not words:
        raise click.BadParameter("it is empty", param_hint="--command")
    return command or backend or "numpy", lambda: BackendProcess(words, timeout)


def _check_command(**options: object) -> list[str]:
    given = ((f"--{name}", str(value)) for name, value in options.items() if value is not None)
    return ["refflow", "check", *(word for pair in given for word in pair)]


def _with_progress(found: Iterable["Verdict"], name: str, count: int) -> Iterable["Verdict"]:
    if not sys.stderr.isatty():
        return found
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    return track(found, escape(name), count, console=Console(stderr=True), transient=True)


@click.command()
@_backend_options
@click.option("--results", type=_FOLDER, help="A folder of results that were made elsewhere.")
@_goldens_option
@_selecting
@click.option("--rerun", type=_OLD_FILE, help="Only the cases that failed in this JSON report.")
@click.option("--gradients/--no-gradients", default=True, help="Whether to ask for gradients.")
@click.option(
    "-j", "--jobs", type=click.IntRange(1, 256), help="Backends to run at once.  [default: up to 4]"
)
@click.option("-v", "--verbose", is_flag=True, help="Show every failure, and what is unsupported.")
@click.option("--json", type=NEW_FILE, help="Write every verdict to this file.")
@click.option("--junit", type=NEW_FILE, help="Write JUnit XML to this file.")
@click.option("--html", type=NEW_FILE, help="Write a page with the matrix and the failures.")
def check(
    selection: "Selection",
    expected_failures: Path | None,
    goldens: Path | None,
    rerun: Path | None,
    gradients: bool,
    jobs: int | None,
    verbose: bool,
    json: Path | None,
    junit: Path | None,
    html: Path | None,
    **way_in: Any,
) -> None:
    """Judge a backend against the goldens.

    The exit status is 0 if it conforms, 1 if it does not, and 2 if it could not be run.
    """
    name, open_backend = opener(**way_in)
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(contextlib.closing(open_backend()))
        first.launch()  # it starts up while the rest is imported and read
        from conformance.goldens.suite import ExpectedFailures, stored_cases
        from conformance.reports import Report, page, terminal
        from conformance.reports import junit as junit_form
        from conformance.running.parallel import running

        excused = ExpectedFailures(expected_failures)
        gc.disable()  # it would double the time that the manifests take, and find no cycle in them
        cases = stored_cases(goldens, selection.failed_in(rerun) if rerun else selection)
        gc.freeze()
        gc.enable()
        read = [expected_failures, *{case.group.path for case in cases}]
        check_apart({"--json": json, "--junit": junit, "--html": html}, read)
        jobs = jobs or min(os.cpu_count() or 1, 4, 1 + len(cases) // _CASES_FOR_A_JOB)
        jobs = min(jobs, len(cases))
        found = stack.enter_context(running(first, open_backend, jobs, cases, gradients))
        verdicts = {}
        with contextlib.suppress(KeyboardInterrupt):
            for verdict in _with_progress(found, name, len(cases)):
                verdict.is_expected_to_fail = verdict.id in excused
                verdicts[verdict.id] = verdict
    command = _check_command(**way_in | {"timeout": None}, goldens=goldens)
    command += ["--no-gradients"] * (not gradients)
    reached = [verdicts[case.id] for case in cases if case.id in verdicts]
    report = Report(name, reached, command, not_run=len(cases) - len(reached))
    forms = (json, Report.to_json), (junit, junit_form.to_junit), (html, page.to_html)
    try:
        write_files((path, form(report)) for path, form in forms if path)
    finally:
        for line in terminal.lines_of(report, verbose):
            click.echo(line)
    sys.exit(130 if report.not_run else 0 if report.conforms else 1)


@click.group()
def golden() -> None:
    """Write goldens, check stored ones, or cut them from a program."""


@golden.command()
@click.argument("folder", type=NEW_FOLDER, default="golden")
@_selecting
@_set_options
@_whole_option
def generate(folder: Path, **plan: Any) -> None:
    """Write goldens to FOLDER (./golden), leaving those whose meaning has not changed."""
    from conformance.goldens import generate

    count, written = generate.generate(folder, generate.Plan(**plan))
    names = ", ".join(f"{name}.json" for name in written)
    named = f": {names}" if 0 < len(written) <= _MOST_FILES_NAMED else ""
    click.echo(f"{count} cases in {folder}; {len(written)} groups written{named}")


@golden.command()
@click.argument("folder", type=_FOLDER, required=False)
@_selecting
@_set_options
def verify(folder: Path | None, **plan: Any) -> None:
    """Compare the goldens in FOLDER (the shipped ones) with what today's code gives.

    The shipped set must also hold just the cases that `generate` would write. So must FOLDER, if
    --seed or --scale is given.
    """
    from conformance.goldens import generate
    from conformance.goldens.suite import SHIPPED_GOLDENS

    sources = map(click.get_current_context().get_parameter_source, ("seed", "scale"))
    remarks: list[str] = []
    if folder and all(source is click.core.ParameterSource.DEFAULT for source in sources):
        count, found, remarks = generate.compare_stored(folder, plan["selection"])
    else:
        count, found = generate.verify(folder or SHIPPED_GOLDENS, generate.Plan(**plan))
    click.echo("".join(f"{line}\n" for line in (*remarks, *found)), nl=False)
    if remarks:
        click.echo(
            f"{len(remarks)} cases have the same values but tighter bounds than today's, and may "
            "accuse a right backend: `golden generate` or `golden record` renews them"
        )
    click.echo(f"{count} cases verified, {len(found)} differences")
    sys.exit(1 if found else 0)


@golden.command()
@click.argument("folder", type=NEW_FOLDER)
@_goldens_option
@_selecting
def export(folder: Path, goldens: Path | None, selection: "Selection") -> None:
    """Write cases without their answers to FOLDER, to be run elsewhere for `check --results`."""
    from conformance.goldens.suite import stored_cases
    from conformance.running.results_folder import export

    count = export(folder, (case.group[case.id] for case in stored_cases(goldens, selection)))
    click.echo(f"{count} requests in {folder / 'requests.jsonl'}")


@click.option("-o", "--output", type=NEW_FOLDER, required=True, help="The folder to write to.")
@click.option(
    "--max-elements",
    type=click.IntRange(1),
    default=2**22,
    show_default=True,
    help="Leave out calls with a larger tensor.",
)
@_whole_option
def record(program: "Program", output: Path, max_elements: int, is_whole: bool) -> None:
    """Run a program, and cut a case from each distinct op call, with its real inputs."""
    from conformance.fresh.recording import recording_to

    program.launch(recording_to(output, program.name, max_elements, is_whole, click.echo))


golden.add_command(program_command(record))


@click.command()
@_backend_options
@_op_option
@click.option("--seconds", type=_SECONDS, default=60.0, show_default=True, help="The time budget.")
@click.option("--cases", "most", type=click.IntRange(1), help="Stop after this many cases.")
@click.option("--seed", type=click.IntRange(0), help="Repeats a run.  [default: a fresh one]")
@click.option(
    "-o",
    "--output",
    type=NEW_FOLDER,
    default="fuzz-failures",
    show_default=True,
    help="Where failures are saved.",
)
def fuzz(
    ops: tuple[str, ...],
    seconds: float,
    most: int | None,
    seed: int | None,
    output: Path,
    expected_failures: Path | None,
    **way_in: Any,
) -> None:
    """Try fresh cases at random sizes. Each failure is shrunk and saved as a golden."""
    import secrets

    from conformance.fresh.fuzz import Fuzzer, save
    from conformance.goldens.suite import ExpectedFailures
    from conformance.reports import Report, terminal

    name, open_backend = opener(**way_in)
    seed = secrets.randbelow(10**6) if seed is None else seed
    click.echo(f"seed {seed}")
    verdicts = []
    with contextlib.closing(open_backend()) as backend:
        fuzzer = Fuzzer(backend, ops, seed, ExpectedFailures(expected_failures))
        for case, verdict in fuzzer.run(seconds, most):
            verdicts.append(verdict)
            if verdict.is_failure and not verdict.is_expected_to_fail:
                save(output, case)
    report = Report(name, verdicts, _check_command(**way_in | {"timeout": None}, goldens=output))
    for line in terminal.lines_of(report, is_verbose=False):
        click.echo(line)
    sys.exit(0 if report.conforms else 1)
