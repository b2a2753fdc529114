"""The `check` and `golden` commands. Each imports its machinery late, to keep `--help` quick."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

_FOLDER = click.Path(file_okay=False, path_type=Path)
_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)


@click.command()
@click.option("--backend", default="numpy", show_default=True, help="A name, or module:Class.")
@click.option("--python", metavar="PATH", help="The interpreter that runs the adapter.")
@click.option("--goldens", type=_FOLDER, help="A folder of goldens, in place of the shipped ones.")
@click.option("-k", "text", default="", help="Only cases whose id contains this.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=60.0,
    show_default=True,
    help="Seconds for one case.",
)
@click.option("--json", "json_path", type=_FILE, help="Write every verdict to this file.")
def check(
    backend: str,
    python: str | None,
    goldens: Path | None,
    text: str,
    timeout: float,
    json_path: Path | None,
) -> None:
    """Judge a backend against the goldens.

    The exit status is 0 if it conforms, 1 if it does not, and 2 if it could not be run.
    """
    from rich.console import Console
    from rich.progress import track

    from conformance import runner
    from conformance.process import adapter_command

    cases = runner.load_goldens(goldens or runner.SHIPPED_GOLDENS, text)
    results = runner.run(adapter_command(backend, python), cases, timeout)
    console = Console(stderr=True)
    verdicts = list(
        track(
            results,
            backend,
            len(cases),
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
    )
    for verdict in verdicts:
        if verdict.status in ("failed", "crashed"):
            click.echo(f"{verdict.status.upper()} {verdict.id}")
            click.echo("".join(f"  {fault}\n" for fault in verdict.faults), nl=False)
    summary = runner.summarize(verdicts)
    click.echo(f"{backend}: " + ", ".join(f"{count} {name}" for name, count in summary.items()))
    if json_path:
        report = {"backend": backend, "summary": summary, "cases": list(map(asdict, verdicts))}
        json_path.write_text(json.dumps(report, indent=1))
    sys.exit(0 if runner.conforms(summary) else 1)


@click.group()
def golden() -> None:
    """Write goldens, or check stored ones."""


_ops_option = click.option("--op", "names", multiple=True, help="Only this op. May be repeated.")
_seed_option = click.option("--seed", default=0, show_default=True, help="Chooses the inputs.")


def _selected(names: tuple[str, ...]) -> list[Any]:
    from conformance.cases import declared_ops
    from refflow.core.registry import find

    return [find(name) for name in names] or declared_ops()


@golden.command()
@click.argument("folder", type=_FOLDER, default="golden")
@_ops_option
@_seed_option
def generate(folder: Path, names: tuple[str, ...], seed: int) -> None:
    """Write goldens to FOLDER (./golden), leaving those whose meaning has not changed."""
    from conformance import generate

    ops = _selected(names)
    written = generate.generate(folder, ops, seed)
    click.echo(f"{len(written)} ops written to {folder}, {len(ops) - len(written)} unchanged")


@golden.command()
@click.argument("folder", type=_FOLDER, required=False)
@_ops_option
@_seed_option
def verify(folder: Path | None, names: tuple[str, ...], seed: int) -> None:
    """Compare the goldens in FOLDER (the shipped ones) with what today's code gives."""
    from conformance.generate import goldens_of, stored_differences
    from conformance.runner import SHIPPED_GOLDENS
    from refflow.io.golden import manifests

    folder, ops = folder or SHIPPED_GOLDENS, _selected(names)
    orphans = set() if names else {path.stem for path in manifests(folder)} - {o.name for o in ops}
    found = [f"{name}: there is no such op" for name in sorted(orphans)]
    for op in ops:
        found += stored_differences(folder, op.name, goldens_of(op, seed))
    click.echo("".join(f"{line}\n" for line in found), nl=False)
    click.echo(f"{len(ops)} ops verified, {len(found)} differences")
    sys.exit(1 if found else 0)
