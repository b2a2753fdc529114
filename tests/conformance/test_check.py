import json
import re

import pytest
from support.commands import refflow, script, succeeds

from conformance.suite import stored_cases


def check_with(folder, adapter, *options):
    script(folder, adapter, "adapter.py")
    return refflow("check", "--backend", "adapter:Backend", *options, cwd=folder)


@pytest.mark.parametrize("backend", ["numpy", "tensorflow"])
def test_a_right_backend_passes_every_golden(backend, tmp_path):
    succeeds("check", "--backend", backend, "--json", tmp_path / "report.json")
    cases = json.loads((tmp_path / "report.json").read_text())["cases"]
    passed = {case["id"] for case in cases if case["status"] == "passed"}
    # An op that a backend lacks has no decomposition for arguments that it refuses.
    exempt = set() if backend == "numpy" else {"refused", "layouts"}
    wanted = [case.id for case in stored_cases() if exempt.isdisjoint(case.group.cases[case.id])]
    assert [case_id for case_id in wanted if case_id not in passed] == []


def test_a_backend_can_ask_for_the_decomposition(tmp_path):
    adapter = """
        from conformance.backends.refflow_engines import NumpyBackend

        class Backend(NumpyBackend):
            decompose = True

            def run(self, case):
                if {"layer_norm", "reduce_mean"} & {call["op"] for call in case.graph["calls"]}:
                    raise NotImplementedError
                return super().run(case)
    """
    result = check_with(tmp_path, adapter, "-k", "layer_norm/float16", "--json", "report.json")
    assert result.returncode == 0
    cases = json.loads((tmp_path / "report.json").read_text())["cases"]
    assert {(case["status"], case["is_decomposed"]) for case in cases} == {("passed", True)}


def test_wrong_tensorflow_kernels_are_named(tmp_path):
    adapter = """
        import tensorflow as tf
        from conformance.backends.tf import OPS, TensorFlowBackend as Backend

        @tf.custom_gradient
        def exp_with_a_wrong_gradient(x):
            return tf.exp(x), lambda dy: dy * tf.exp(x) * 1.0001

        OPS["tanh"] = lambda x: 2 * tf.sigmoid(2 * x) - 1  # cancels near zero
        OPS["exp"] = exp_with_a_wrong_gradient
        OPS["reduce_sum"] = lambda x, axes, keepdims: tf.reduce_sum(x, axes, keepdims)
    """
    result = check_with(
        tmp_path, adapter, "--op", "exp", "--op", "tanh", "--op", "reduce_sum", "-v"
    )
    assert result.returncode == 1
    assert re.search(
        r"FAILED tanh/float32/near-zero\n  output/0 is wrong in \d+ of 9 elements; "
        r"the worst is \[\d\]: got \S+, allowed \S+ ± \S+",
        result.stdout,
    )
    assert "FAILED exp/float32/matrix\n  gradient/x is wrong" in result.stdout
    # TensorFlow's own kernel, which adds float16 in float16.
    assert "FAILED reduce_sum/float16/" in result.stdout


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("os.abort()", "it ended with status -6"),
        ("time.sleep(60)", "it gave no answer in 5 s"),
        ("outputs[0] = outputs[0].astype('float64')", "has dtype float64, not float32"),
        ("outputs[0] = outputs[0].T", "has shape (6, 5), not (5, 6)"),
        ("gradients.clear()", "gradient/x is missing"),
        ("raise ValueError('no')", "it refuses a valid call: ValueError: no"),
    ],
)
def test_a_fault_costs_one_case(tmp_path, fault, message):
    adapter = f"""
        import os, time
        from conformance.backends.refflow_engines import NumpyBackend

        class Backend(NumpyBackend):
            def run(self, case):
                print("noise")
                outputs, gradients = super().run(case)
                if case.id == "tanh/float32/matrix":
                    {fault}
                return outputs, gradients
    """
    result = check_with(tmp_path, adapter, "-k", "tanh/float32", "--timeout", 5)
    assert result.returncode == 1
    assert message in result.stdout
    assert len(re.findall("^(FAILED|CRASHED)", result.stdout, re.MULTILINE)) == 1


def test_a_backend_that_supports_nothing_does_not_conform(tmp_path):
    adapter = """
        class Backend:
            def run(self, case):
                raise NotImplementedError
    """
    result = check_with(tmp_path, adapter, "-k", "tanh")
    assert result.returncode == 1
    assert " 0 passed, 0 failed" in result.stdout


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--backend", "absent"], "there is no backend 'absent'"),
        (["--backend", "absent:Backend"], "No module named 'absent'"),
        (["-k", "no such case"], "no case id contains"),
    ],
)
def test_a_run_that_cannot_start_exits_with_2(options, cause):
    result = refflow("check", *options)
    assert result.returncode == 2
    assert cause in result.stderr
