"""Gathers the subcommands. Other packages add theirs as `refflow.commands` entry points."""

from importlib.metadata import entry_points
from typing import Any

import click

from refflow import __version__
from refflow.cli.debug import debug
from refflow.cli.explain import boxing, diff, explain
from refflow.cli.ops import ops
from refflow.cli.run import run
from refflow.core.errors import RefflowError


class _CouldNotRun(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (RefflowError, OSError) as error:
            raise _CouldNotRun(str(error)) from error


@click.group(
    cls=_Commands,
    commands=[run, debug, explain, boxing, diff, ops],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="refflow")
def main() -> None:
    """Run OneFlow programs on a reference interpreter, and judge backends against it."""


for _point in entry_points(group="refflow.commands"):
    main.add_command(_point.load(), _point.name)
