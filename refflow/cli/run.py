"""`refflow run`: Python, with `import oneflow` served by refflow."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from refflow.cli.program import Program


def program_command(function: Callable[..., None]) -> click.Command:
    """A command that runs a user's program. The function takes that `Program`, then its options."""

    @click.command(
        context_settings={"allow_interspersed_args": False},
        epilog="Options go before PROGRAM. All that follows it is handed to the program.",
    )
    @click.option(
        "--api",
        type=click.Choice(["eager", "lazy"]),
        default="eager",
        show_default=True,
        help="What `import oneflow` gives: OneFlow 0.9, or the global_function API.",
    )
    @click.option(
        "-n",
        "ranks",
        type=click.IntRange(min=1),
        help="Start this many MPI ranks. Without it, all ranks are simulated in one process.",
    )
    @click.option("--engine", metavar="NAME", help="numpy, jit or cuda.  [default: numpy]")
    @click.option("-m", "is_module", is_flag=True, help="PROGRAM is a module, not a script.")
    @click.argument("program")
    @click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
    @functools.wraps(function)
    def command(
        api: str,
        ranks: int | None,
        engine: str | None,
        is_module: bool,
        program: str,
        arguments: tuple[str, ...],
        **options: Any,
    ) -> None:
        from refflow.cli.program import Program

        if not is_module:
            _warn_of_late_options(Path(program), arguments)
        given = Program(program, arguments, is_module, api, engine, ranks)
        function(given.without_launcher(), **options)

    return command


def _warn_of_late_options(script: Path, arguments: Sequence[str]) -> None:
    """As in `explain train.py --html page`, which would otherwise write nothing and say nothing."""
    own = {name for option in click.get_current_context().command.params for name in option.opts}
    for name in sorted(own.intersection(word.partition("=")[0] for word in arguments)):
        if name.startswith("-") and script.is_file() and name.encode() not in script.read_bytes():
            click.echo(f"Warning: {name} follows {script}, so it goes to the program", err=True)


@program_command
@click.option(
    "--trace",
    "trace_folder",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="Record every op's inputs and results in this new folder, for `refflow diff`.",
)
@click.option(
    "--verify",
    is_flag=True,
    help="Stop at the first sharded op that differs from one device, or whose copies disagree.",
)
def run(program: "Program", trace_folder: Path | None, verify: bool) -> None:
    """Run a OneFlow program."""
    program.launch(_watched(trace_folder, verify) if trace_folder or verify else None)


@contextmanager
def _watched(trace_folder: Path | None, verify: bool) -> Iterator[None]:
    from refflow.dist.world import world
    from refflow.explain import VerificationError, tracing, verifying

    try:
        with (
            tracing(trace_folder) if trace_folder else nullcontext(),
            verifying() if verify else nullcontext() as verifier,
        ):
            yield
    except VerificationError as error:
        raise click.ClickException(f"the program caught this and went on:\n{error}") from error
    if verifier and world().rank == 0:
        click.echo(verifier, err=True)
