from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from refflow.cli.main import main


def boxing(*arguments, status=0):
    result = CliRunner().invoke(main, ["boxing", *map(str, arguments)])
    assert result.exit_code == status, result.output
    return result.output


def test_pieces_are_drawn_before_and_after():
    rows = [" ".join(line.split()) for line in boxing("2x2", "S0", "S1", "-n", 2).splitlines()]
    assert rows[4:6] == ["0 0 . .", ". . 1 1"]
    assert rows[10:12] == ["0 . . 0", "1 . . 1"]


@pytest.mark.parametrize(
    ("source", "target", "collective", "times"),
    [
        ("S0", "S1", "all-to-all", 0.75),
        ("S0", "B", "all-gather", 3),
        ("P", "S1", "reduce-scatter", 3),
        ("P", "B", "all-reduce", 6),
        ("B", "S0", "local", 0),
        ("S1", "P", "local", 0),
    ],
)
def test_the_plan_and_its_bytes(source, target, collective, times):
    text = boxing("8x8", source, target, "--dtype", "float16")
    assert f"plan: {collective}" in text
    assert f" {times * 128:.0f} bytes are sent" in text


@pytest.mark.parametrize(
    "spelling",
    [
        "s0,b",
        "S0 B",
        "(split(0), broadcast)",
        "[ SPLIT( 0 ) ,Broadcast ]",
        "['S(0)', 'B']",
        "[flow.sbp.split(dim=0), oneflow.sbp.broadcast]",
    ],
)
def test_sbps_are_read_as_people_type_them(spelling):
    assert boxing("(4, 6)", spelling, "p,p") == boxing("4X6", "[S(0), B]", "[P, P]")


@pytest.mark.parametrize(
    "arguments",
    [
        ("()", "P", "B"),
        ("0x3", "S0", "S1"),
        ("2x3x4x5", "S0,S2", "S3,B"),
        ("3", "S0", "B", "--ranks", "0,2", "--to-ranks", "5-7"),
        ("4096x4096", "P,S1", "B,S1", "--mesh", "8x8"),
        ("8x8", "S0,S1", "B", "--mesh", "2x3"),
    ],
)
def test_any_boxing_can_be_drawn(arguments, tmp_path):
    boxing(*arguments, "--svg", tmp_path / "a b.svg")
    assert "rank 0" in "".join(ElementTree.parse(tmp_path / "a b.svg").getroot().itertext())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("4xfour", "S0", "B"), "not a list of sizes"),
        (("1,024x768", "S0", "B"), "not a list of sizes"),
        (("1,024", "S0", "B"), "not a list of sizes"),
        (("1," * 65, "S0", "B"), "at most 64 axes"),
        (("4", "B," * 7, "B"), "at most 6 axes"),
        (("4", "B", "B", "--ranks", "0-99999," * 9999), "at most 1,024"),
        (("4", "S", "B"), "not an SBP"),
        (("4", "", "B"), "not an SBP"),
        (("4", "S1", "B"), "no axis for S(1)"),
        (("4", "S0,B", "B", "-n", "4"), "one SBP for each"),
        (("4", "S0", "B", "-n", "100000"), "at most 1,024"),
        (("4", "S0", "B", "-n", "0"), "needs ranks"),
        (("4", "S0", "B", "--ranks", "3-1"), "not a list of ranks"),
        (("4", "S0", "B", "--dtype", "real"), "no dtype"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    assert cause in boxing(*arguments, status=2)
