import pytest
from support.commands import refflow, script, succeeds


def test_a_script_gets_its_arguments_and_one_module_under_both_names(tmp_path):
    program = script(
        tmp_path,
        """
        import sys
        import oneflow.nn.functional as F
        import oneflow.compatible.single_client.typing as tp
        from oneflow.compatible import single_client
        import refflow.eager, refflow.lazy
        assert F is refflow.eager.nn.functional and single_client is refflow.lazy
        assert tp is refflow.lazy.typing
        print(__name__, sys.argv[1:])
        """,
    )
    assert succeeds("run", program, "-n", "a b", "--help") == "__main__ ['-n', 'a b', '--help']\n"
    assert succeeds("run", "-m", "program", "x", cwd=tmp_path) == "__main__ ['x']\n"


def test_a_failure_shows_the_programs_own_traceback(tmp_path):
    result = refflow("run", script(tmp_path, "import oneflow\noneflow.ones(2) + oneflow.ones(3)"))
    assert result.returncode == 1
    assert result.stderr.splitlines()[1].startswith(f'  File "{tmp_path}/program.py", line 2')
    assert "add: the shapes do not broadcast: a is float32[2], b is float32[3]" in result.stderr
    assert result.stderr.count("  File ") == 1


@pytest.mark.parametrize(
    ("api", "line", "hint"),
    [
        ("eager", "import oneflow.typing", "--api lazy"),
        ("eager", "oneflow.global_function", "--api lazy"),
        ("lazy", "oneflow.nn.Linear", "--api eager"),
    ],
)
def test_a_program_for_the_other_api_is_told_so(tmp_path, api, line, hint):
    result = refflow("run", "--api", api, script(tmp_path, f"import oneflow\n{line}"))
    assert hint in result.stderr.splitlines()[-1]


def test_an_option_after_the_program_is_pointed_out_unless_the_program_knows_it(tmp_path):
    result = refflow("run", script(tmp_path, "'--verify'"), "--trace=here", "--verify", "--other")
    (warning,) = result.stderr.splitlines()
    assert warning.startswith("Warning: --trace follows")


def test_the_exit_status_is_the_programs(tmp_path):
    assert refflow("run", script(tmp_path, "raise SystemExit(7)")).returncode == 7


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.py"], "no script absent.py"),
        (["/"], "no script /__main__.py"),
        (["--engine", "tpu", __file__], "no engine 'tpu'"),
        (["-n", "1025", "/dev/null"], "at most 1,024 processes"),
    ],
)
def test_what_cannot_run_is_named(arguments, cause):
    result = refflow("run", *arguments)
    assert result.returncode == 2
    assert cause in result.stderr
