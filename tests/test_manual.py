"""The README and the pages under docs/: their examples, commands and links."""

import re
import shlex

import click
import pytest
from support.commands import succeeds
from support.manual import BLOCK, PAGES, ROOT, has_examples, rendered

from refflow.cli.main import main

SPLIT_MATMUL = ["lazy", "examples/split_matmul.py"]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", list(filter(has_examples, PAGES)), ids=name_of)
def test_a_page_runs_and_shows_what_its_code_prints_and_draws(page, tmp_path):
    for path, content in rendered(page, tmp_path).items():
        assert path.read_text(encoding="utf-8") == content, "run tests/support/manual.py"


def commands_of(page):
    """The arguments of each `refflow` command in its shell blocks."""
    for kind, body in BLOCK.findall(page.read_text(encoding="utf-8")):
        for line in (
            re.findall(r"(?:^|&& )refflow (.*)", body, re.MULTILINE) if kind == "sh" else ()
        ):
            yield shlex.split(line, comments=True)


def test_commands_name_only_options_and_examples_that_exist():
    listed = [arguments for page in PAGES for arguments in commands_of(page)]
    assert len(listed) > 20
    for arguments in listed:
        command, rest = main, arguments
        while isinstance(command, click.Group):
            command, rest = command.commands[rest[0]], rest[1:]
        context = click.Context(command, **command.context_settings)
        command.make_parser(context).parse_args(rest)
        assert all((ROOT / x).exists() for x in arguments if x.startswith("examples/")), arguments


@pytest.mark.parametrize(
    "arguments",
    # Whole suites, MPI and the larger examples have tests of their own.
    [
        arguments
        for page in (ROOT / "README.md", ROOT / "docs/explain.md")
        for arguments in commands_of(page)
        if arguments[0] in ("boxing", "golden") or arguments[-2:] == SPLIT_MATMUL
    ],
    ids=" ".join,
)
def test_a_quick_command_works(arguments, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    assert succeeds(*arguments, cwd=tmp_path)


def prose_of(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere_and_every_page_is_linked():
    reached = {ROOT / "README.md"}
    anchors = {page: anchors_of(page) for page in PAGES}
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)(.*?)\)", re.sub(r"`.*?`", "", prose_of(page))):
            file, _, anchor = link.partition("#")
            target = (page.parent / file).resolve() if file else page
            assert target.exists(), f"{name_of(page)} links to {link}"
            assert not anchor or anchor in anchors[target], f"{name_of(page)} links to {link}"
            reached |= {target} - {page}
    assert not set(PAGES) - reached
