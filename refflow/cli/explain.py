"""`refflow explain`, `boxing` and `diff`: what moved and why, and where two runs part."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

from refflow.cli.destinations import NEW_FILE, check_apart
from refflow.cli.run import program_command
from refflow.io.writing import write_file

if TYPE_CHECKING:
    from refflow.cli.program import Program
    from refflow.explain import Explanation


@program_command
@click.option("--shapes-only", is_flag=True, help="Compute nothing, so that any size fits.")
@click.option(
    "--world",
    "world_size",
    type=click.IntRange(1, 2**16),
    metavar="RANKS",
    help="With --shapes-only: one process stands for a cluster of this many ranks.",
)
@click.option("--detail", is_flag=True, help="After the summary, list every op.")
@click.option(
    "--brief", is_flag=True, help="After the summary, list the ops for which data is sent."
)
@click.option("--html", "html_file", type=NEW_FILE, help="Write a page that steps through the run.")
@click.option("--json", "json_file", type=NEW_FILE, help="Write the same facts as JSON.")
def explain(
    program: "Program",
    shapes_only: bool,
    world_size: int | None,
    detail: bool,
    brief: bool,
    html_file: Path | None,
    json_file: Path | None,
) -> None:
    """Run a program, and show each op's SBPs and each transfer, with its line and its reason."""
    if world_size and not shapes_only:
        raise click.UsageError("--world needs --shapes-only, since the other ranks do not run")
    if world_size and (program.ranks or 1) > 1:
        raise click.UsageError("--world stands for all the ranks, so leave out -n or the launcher")
    check_apart({"--html": html_file, "--json": json_file}, read=[Path(program.name)])
    start = Path.cwd()  # the program may leave it

    def report(explanation: "Explanation") -> None:
        from refflow.explain.lines import fitted, line, show
        from refflow.explain.terminal import detail_lines, summary_lines

        try:
            if json_file:
                write_file(start / json_file, json.dumps(explanation.to_json()) + "\n")
            if html_file:
                write_file(start / html_file, explanation.to_html(program.name))
        finally:
            hint = [
                line(),
                line(("--detail lists every op, and --html writes a page to step through", "dim")),
            ]
            more = detail_lines(explanation, is_brief=brief) if detail or brief else hint
            show([*fitted(summary_lines(explanation)), *more])

    @contextmanager
    def reporting() -> Iterator[None]:
        from refflow.dist.world import world
        from refflow.explain import explaining
        from refflow.explain.cluster import standing_for

        cluster = standing_for(world_size) if world_size else nullcontext()
        try:
            with cluster, explaining(shapes_only=shapes_only) as explanation:
                yield
        except SystemExit:  # what led up to a failure is worth seeing
            if world().rank == 0 and (explanation.entries or html_file):
                report(explanation)
                click.echo("\nThe program failed. Its error stands above this report.", err=True)
            raise
        if world().rank == 0:
            report(explanation)

    program.launch(reporting())


@click.command()
@click.argument("shape")
@click.argument("source")
@click.argument("target")
@click.option("-n", "--mesh", metavar="SIZES", help="As 3 or 2x4.  [default: 4, or 2x2]")
@click.option("--ranks", metavar="LIST", help="Which ranks hold the source, as 0-3 or 0,2.")
@click.option("--to-mesh", metavar="SIZES", help="The target's mesh, if it is another.")
@click.option("--to-ranks", metavar="LIST", help="The target's ranks, if they are others.")
@click.option("--dtype", default="float32", show_default=True, metavar="NAME")
@click.option("--svg", "svg_file", type=NEW_FILE, help="Also write the drawing as SVG.")
def boxing(
    shape: str,
    source: str,
    target: str,
    mesh: str | None,
    ranks: str | None,
    to_mesh: str | None,
    to_ranks: str | None,
    dtype: str,
    svg_file: Path | None,
) -> None:
    """Draw the conversion of a tensor from one layout to another, with the bytes that it sends.

    \b
    refflow boxing 4x6 S0 S1
    refflow boxing 8,8 "[P, S(1)]" "[B, S(1)]" --mesh 2x2
    refflow boxing 6 "split(0)" broadcast --ranks 0-1 --to-ranks 2-4
    """
    from refflow.explain import conversions
    from refflow.explain.lines import show
    from refflow.io import svg

    places = conversions.Place(mesh, ranks), conversions.Place(to_mesh, to_ranks)
    transfer = conversions.parse_transfer(shape, dtype, source, target, *places)
    if svg_file:
        picture = svg.boxing_svg(transfer.operand.type, transfer.plan)
        write_file(svg_file, svg.on_white(picture))
    show(conversions.boxing_lines(transfer))


@click.command()
@click.argument("first", type=click.Path(path_type=Path))
@click.argument("second", type=click.Path(path_type=Path))
def diff(first: Path, second: Path) -> None:
    """Find the first op and rank at which two runs differ. `run --trace` records a run.

    The exit status is 0 if they agree, 1 if they differ, and 2 if they could not be compared.
    """
    from refflow.debug.traces import joined_comparison
    from refflow.explain.diff import compare_events, first_fault
    from refflow.explain.traces import read_trace

    traces = read_trace(first), read_trace(second)
    if report := joined_comparison(*traces):
        fault = first_fault(traces[0]) or first_fault(traces[1])
        click.echo(fault or report)
        raise SystemExit(1 if fault else report.status)
    comparison = compare_events(*traces, (first, second))
    click.echo(comparison)
    if comparison.finding:
        raise SystemExit(1)
