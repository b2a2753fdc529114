"""Cases that are drawn by the fuzzer."""

from support.checks import checked, with_status
from support.commands import refflow, succeeds

from conformance.goldens.suite import stored_cases


def test_the_fuzzer_shrinks_and_saves_a_failure(tmp_path):
    faulty = "--backend", "conformance.faults:exp_drops_the_tail_past_256"
    options = "--op", "exp", "--seed", 1, "--cases", 150, "--seconds", 600
    assert refflow("fuzz", *faulty, *options, cwd=tmp_path).returncode == 1
    saved = [case.load() for case in stored_cases(tmp_path / "fuzz-failures")]
    assert (1, 257) in {tuple(sorted(golden.inputs["x"].shape)) for golden in saved}
    assert not any(golden.gradients or golden.recipes for golden in saved)
    _, cases = checked(tmp_path, *faulty, "--goldens", "fuzz-failures")
    assert with_status(cases, "failed") == list(cases)


def test_the_fuzzer_does_not_accuse_a_right_backend(tmp_path):
    said = succeeds("fuzz", "--seed", 1, "--cases", 300, "--seconds", 600, cwd=tmp_path)
    assert "300 passed, 0 failed" in said
    assert not list(tmp_path.iterdir())
