"""No command loses a file that it did not write, or leaves half of one."""

import resource

import pytest
from support.commands import refflow, script

ONE = "--case", "exp/float32/matrix"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def with_small_files():
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))


@pytest.mark.parametrize(
    "command",
    [
        ("check", *ONE, "--json", "earlier.json", "--html", "earlier"),
        ("boxing", "4x6", "S0", "S1", "--svg", "earlier"),
        ("explain", "--html", "earlier", "program.py"),
        ("golden", "export", "out", "--op", "exp"),
    ],
)
def test_a_write_that_fails_changes_no_file(tmp_path, command):
    script(tmp_path, "import oneflow\noneflow.ones(2).exp()")
    for name in ("earlier", "earlier.json"):
        (tmp_path / name).write_text("whole")
    before = contents(tmp_path)
    result = refflow(*command, cwd=tmp_path, preexec_fn=with_small_files)
    assert (result.returncode, contents(tmp_path)) == (2, before)
    assert "File too large: " in result.stderr and "draft" not in result.stderr
    assert command[0] != "check" or "1 passed" in result.stdout


@pytest.mark.parametrize(
    ("command", "name", "cause"),
    [
        (("golden", "record", "-o", "own/cut", "program.py"), "own", "Not a directory"),
        (("golden", "record", "-o", ".", "program.py"), "recorded_program.json", "would be lost"),
        (("golden", "export", ".", *ONE), "requests.jsonl", "would be lost"),
        (("check", *ONE, "--expected-failures", "own", "--junit", "own"), "own", "overwrite own"),
        (("check", *ONE, "--json", "own", "--html", "./own"), "own", "the same file as --json"),
    ],
)
def test_a_users_file_in_the_way_is_refused_before_the_run(tmp_path, command, name, cause):
    script(tmp_path, "print('it ran')")
    (tmp_path / name).write_text('{"mine": true}')
    before = contents(tmp_path)
    result = refflow(*command, cwd=tmp_path)
    assert (result.returncode, result.stdout, contents(tmp_path)) == (2, "", before)
    assert cause in result.stderr
