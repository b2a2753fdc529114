"""`refflow check`: judges a backend."""

import contextlib
import functools
import sys
from pathlib import Path

import click

from conformance.cli.options import (
    FOLDER,
    OLD_FILE,
    SectionedCommand,
    cases_option,
    expected_failures_option,
    profile_option,
    reference_option,
    terms_option,
)
from conformance.cli.outputs import Outputs, report_option, with_outputs
from conformance.cli.scope import Scope, with_scope
from conformance.cli.way_in import INTERRUPTED, WayIn, backend_option, with_backend
from refflow.cli.destinations import NEW_FOLDER
from refflow.core.errors import RefflowError

_MOST_JOBS = 4


@click.command(cls=SectionedCommand)
@with_backend
@backend_option("--results", type=FOLDER, help="Judge results that were made elsewhere.")
@backend_option(
    "-j",
    "--jobs",
    type=click.IntRange(1, 256),
    metavar="N",
    help="Copies of it to run at once.  [default: up to 4]",
)
@backend_option(
    "--foreground",
    "is_foreground",
    is_flag=True,
    help="Give it the terminal and no time limit, so that breakpoint() works.",
)
@with_scope
@cases_option("--list", "is_listing", is_flag=True, help="Print their ids, and run nothing.")
@profile_option
@terms_option("--gradients/--no-gradients", default=True, help="Whether to ask for gradients.")
@expected_failures_option
@terms_option("--baseline", type=OLD_FILE, help="Fail only on what is new since this report.")
@reference_option
@with_outputs
@report_option("--reproduce", type=NEW_FOLDER, help="A script for each cause, for a vendor.")
@report_option("--shrink/--no-shrink", default=True, help="Whether to shrink large failures.")
def check(
    way_in: WayIn,
    scope: Scope,
    outputs: Outputs,
    jobs: int | None,
    is_listing: bool,
    gradients: bool,
    expected_failures: Path | None,
    baseline: Path | None,
    reproduce: Path | None,
    shrink: bool,
) -> None:
    """Judge a backend against the goldens.

    The exit status is 0 if it conforms, 1 if it does not, and 2 if it could not be run.
    """
    from refflow.engines.threads import core_count

    if is_listing:
        click.echo("\n".join(entry.id for entry in scope.entries()))
        return
    if way_in.is_foreground and (jobs or 1) > 1:
        raise click.UsageError("--foreground runs one copy of the backend, so it takes no -j")
    if way_in.results and reproduce:
        raise click.UsageError("--results names no backend, which --reproduce would need")
    most = 1 if way_in.is_foreground else jobs or min(core_count(), _MOST_JOBS)
    open_backend = functools.partial(way_in.open, most)
    with contextlib.closing(open_backend()) as first:
        first.launch()  # it starts up while the rest is imported and read
        from conformance.cli.run import Run
        from conformance.running.examiner import Terms
        from conformance.running.expectations import Expectations

        outputs.check_apart_from([expected_failures, baseline, *scope.manifests])
        terms = Terms(gradients, way_in.profile, scope.selection.ids or frozenset())
        run = Run(way_in, scope, terms, Expectations.read(expected_failures, baseline))
        report = run.judge(first, open_backend, most if jobs else min(most, run.worthwhile_jobs))
        if shrink and not report.not_run:
            run.shrink(report, first)
    outputs.give(report)
    for line in run.write_reproducers(report, reproduce) if reproduce else ():
        click.echo(line)
    if run.trouble:
        raise RefflowError(run.trouble)
    sys.exit(INTERRUPTED if report.not_run else 0 if report.conforms else 1)
