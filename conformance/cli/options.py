"""The options that several commands share. All import late, to keep `--help` quick."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Command = Callable[..., None]
Decorator = Callable[[Command], Command]

FOLDER = click.Path(file_okay=False, path_type=Path)
OLD_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


class Positive(click.FloatRange):
    """click's own range lets NaN through."""

    def __init__(self, most: float) -> None:
        super().__init__(0, most, min_open=True)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail("it is not a number", param, ctx)
        return number


SECONDS = Positive(10**6)


class _InSection(click.Option):
    def __init__(self, *names: Any, section: str, **settings: Any) -> None:
        super().__init__(*names, **settings)
        self.section = section


class SectionedCommand(click.Command):
    """Its help lists the options under the headings that `section` gave them."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                sections.setdefault(getattr(parameter, "section", "Other"), []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


def section(heading: str) -> Callable[..., Decorator]:
    """`click.option`, for the options under one heading."""
    return functools.partial(click.option, cls=_InSection, section=heading)


def together(*options: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda f, option: option(f), options[::-1], command)


def words_for(**options: object) -> list[str]:
    """As on a command line. An option that is None is left out, and a tuple repeats it."""
    return [
        word
        for name, given in options.items()
        for value in (given if isinstance(given, tuple | list) else [given])
        if value is not None
        for word in (f"--{name}", str(value))
    ]


terms_option = section("What passes")
profile_option = terms_option(
    "--profile",
    "profiles",
    metavar="NAME_OR_FILE",
    multiple=True,
    help="The accuracy and conventions that it claims, such as tf32.  [default: strict]",
)
expected_failures_option = terms_option(
    "--expected-failures",
    type=click.Path(path_type=Path),
    metavar="NAME_OR_FILE",
    help="A list of case ids or patterns, or a framework's known faults, such as torch.",
)
cases_option = section("Which cases (the filters may be repeated)")
goldens_option = cases_option(
    "--goldens", type=FOLDER, help="A folder of goldens, in place of the shipped ones."
)


def _answer_with(ctx: click.Context, param: click.Parameter, name: str | None) -> None:
    if name:
        from refflow.engines.bounds.offloading import ask_for_help

        ask_for_help(name)


reference_option = terms_option(
    "--reference-engine",
    metavar="NAME",
    envvar="REFFLOW_REFERENCE_ENGINE",
    callback=_answer_with,
    expose_value=False,
    help="With cuda, the GPU computes the large matrix products of answers.  [default: numpy]",
)


def _own_names(
    ctx: click.Context, param: click.Parameter, names: tuple[str, ...]
) -> tuple[str, ...]:
    """A name of OneFlow's stands for the ops whose cases test it. An unknown one is kept."""
    from conformance.cases.evaluate import AUTOGRAD, IN_PLACE
    from refflow.core.registry import OPS

    def meant(name: str) -> tuple[str, ...]:
        if name in OPS or name in ("boxing", *AUTOGRAD, *IN_PLACE):
            return (name,)
        from refflow.explain.op_reference.coverage import defining_ops

        return defining_ops(name) or (name,)

    return tuple(dict.fromkeys(op for name in names for op in meant(name)))


op_option = cases_option(
    "--op",
    "ops",
    metavar="NAME",
    multiple=True,
    callback=_own_names,
    help="Only this op, by refflow's name or a OneFlow user op's.",
)


def selecting(command: Command) -> Command:
    """Gives a command the filters, as one `selection`."""

    @op_option
    @cases_option("--dtype", "dtypes", metavar="NAME", multiple=True, help="Only this dtype.")
    @cases_option("--case", "ids", metavar="ID", multiple=True, help="Only this case.")
    @cases_option("-k", "text", default="", help="Only cases whose id contains this.")
    @functools.wraps(command)
    def with_selection(
        text: str, ops: tuple[str, ...], dtypes: tuple[str, ...], ids: tuple[str, ...], **rest: Any
    ) -> None:
        from conformance.goldens.suite import Selection

        command(selection=Selection(text, ops, dtypes, frozenset(ids) or None), **rest)

    return with_selection
