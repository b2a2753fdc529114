"""`refflow run`: Python, with `import oneflow` served by refflow."""

import click


@click.command(context_settings={"allow_interspersed_args": False})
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
    type=click.IntRange(1, 2**16),
    help="Start this many MPI ranks. Without it, all ranks are simulated in one process.",
)
@click.option("--engine", metavar="NAME", help="What does the arithmetic.  [default: numpy]")
@click.option("-m", "is_module", is_flag=True, help="PROGRAM is a module, not a script.")
@click.argument("program")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(
    api: str,
    ranks: int | None,
    engine: str | None,
    is_module: bool,
    program: str,
    arguments: tuple[str, ...],
) -> None:
    """Run a OneFlow program."""
    from refflow.cli.program import Program

    Program(program, arguments, is_module, api, engine).launch(ranks)
