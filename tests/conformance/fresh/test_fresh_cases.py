"""Cases that are cut from a program, or drawn by the fuzzer."""

from support.checks import checked, with_status
from support.commands import refflow, script, succeeds

from conformance.goldens.suite import stored_cases


def test_a_program_is_cut_into_cases_at_its_real_shapes(tmp_path):
    program = script(
        tmp_path,
        """
        import numpy as np
        import oneflow as flow

        ranks = flow.placement("cpu", [0, 1, 2])
        x = flow.tensor(np.sin(np.arange(77.0)).reshape(7, 11), dtype=flow.float32)
        x = x.to_global(ranks, flow.sbp.broadcast).to_global(sbp=flow.sbp.split(0))
        weight = flow.ones(11, 13).to_global(ranks, flow.sbp.broadcast).requires_grad_()
        for step in range(3):
            flow.tanh(x @ weight).sum().backward()
        flow.exp(flow.ones(2000))
        """,
        "my model.py",
    )
    said = succeeds("golden", "record", "-o", tmp_path / "cut", "--max-elements", 1000, program)
    assert "left out for their size" in said
    goldens = [case.load() for case in stored_cases(tmp_path / "cut")]
    (product,) = (g for g in goldens if g.id.startswith("matmul/float32/my_model-forward"))
    assert [x.shape for x in product.inputs.values()] == [(7, 11), (11, 13)]
    assert (product.layouts["input/a"].sbp, list(product.gradients)) == (("S(0)",), ["b"])
    assert any("-backward" in golden.id for golden in goldens)
    _, cases = checked(tmp_path, "--goldens", "cut")
    assert with_status(cases, "passed") == list(cases)


def test_a_program_that_fails_leaves_no_goldens(tmp_path):
    program = script(tmp_path, "import oneflow as flow\nflow.ones(3).exp()\nraise SystemExit(3)")
    assert refflow("golden", "record", "-o", tmp_path / "cut", program).returncode == 3
    assert not (tmp_path / "cut").exists()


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
