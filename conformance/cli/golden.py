"""`refflow golden`: writes, verifies, exports and records goldens."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from conformance.cli.options import (
    FOLDER,
    Positive,
    goldens_option,
    reference_option,
    selecting,
    together,
)
from conformance.cli.scope import Scope, tier_options
from refflow.cli.destinations import NEW_FOLDER
from refflow.cli.run import program_command

if TYPE_CHECKING:
    from refflow.cli.program import Program

_MOST_FILES_NAMED = 8

_whole_option = click.option(
    "--whole",
    "is_whole",
    is_flag=True,
    help="Store every tensor in full, with no recipe or digest.",
)
_set_options = together(
    click.option(
        "--seed", type=click.IntRange(0), default=0, show_default=True, help="Chooses the inputs."
    ),
    click.option("--scale", type=Positive(32), default=1.0, help="Multiplies the free sizes."),
)


@click.group()
def golden() -> None:
    """Write goldens, check stored ones, or cut them from a program."""


@golden.command()
@click.argument("folder", type=NEW_FOLDER, default="golden")
@selecting
@_set_options
@click.option(
    "--tier",
    type=click.Choice(["quick", "full"]),
    default="quick",
    show_default=True,
    help="With full, the large cases too.",
)
@_whole_option
@reference_option
def generate(folder: Path, **plan: Any) -> None:
    """Write goldens to FOLDER (./golden), leaving those whose meaning has not changed."""
    from conformance.goldens import generate

    count, written = generate.generate(folder, generate.Plan(**plan))
    names = ", ".join(f"{name}.json" for name in written)
    named = f": {names}" if 0 < len(written) <= _MOST_FILES_NAMED else ""
    click.echo(f"{count} cases in {folder}; {len(written)} groups written{named}")


@golden.command()
@click.argument("folder", type=FOLDER, required=False)
@selecting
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
@tier_options("quick")
@goldens_option
@selecting
def export(folder: Path, **which: Any) -> None:
    """Write cases without their answers to FOLDER, to be run elsewhere for `check --results`."""
    from conformance.running.results_folder import export

    entries = Scope.of(default_tier="quick", **which).entries()
    count = export(folder, filter(None, (entry.golden() for entry in entries)))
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
