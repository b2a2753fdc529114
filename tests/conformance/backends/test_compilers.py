"""The adapters that compile each case, on small seeded samples."""

from support.checks import checked, with_status
from support.commands import script

FLOAT32 = "--dtype", "float32", "-j", 1


def ops_of(case_ids):
    return {case_id.split("/")[0] for case_id in case_ids}


def test_onnx_runtime_passes_a_sample_of_nearly_every_op(tmp_path):
    options = "--backend onnxruntime --profile onnxruntime --sample 0.15 --exclude *+on*".split()
    result, cases = checked(tmp_path, *options, "--expected-failures", "onnxruntime", *FLOAT32)
    assert result.returncode == 0, result.stdout
    passed = with_status(cases, "passed")
    native = [case_id for case_id in passed if not cases[case_id]["is_decomposed"]]
    assert len(ops_of(native)) > 0.9 * len(ops_of(passed)) > 200


def test_jax_passes_a_sample_on_one_device_and_on_several(tmp_path):
    options = "--backend jax --profile jax --sample 0.006".split()
    result, cases = checked(tmp_path, *options, *FLOAT32)
    assert result.returncode == 0, result.stdout
    passed = [cases[case_id] for case_id in with_status(cases, "passed")]
    assert {case["is_sharded"] for case in passed if case["has_gradients"]} == {False, True}


def test_torch_compile_passes_through_inductor(tmp_path):
    options = "--backend torch-compile --case silu/float32/matrix+transposed".split()
    result, _ = checked(tmp_path, *options, *FLOAT32)
    assert result.returncode == 0, result.stdout


def test_what_is_judged_is_the_compiler_s_result(tmp_path):
    plugin = """
        import torch

        @torch._dynamo.register_backend
        def careless(graph, inputs):
            return lambda *inputs: [y * 1.001 for y in graph(*inputs)]
        """
    script(tmp_path, plugin, "plugin.py")
    options = (
        "--backend torch-compile --import plugin.py --set compiler=careless -k matrix+tr".split()
    )
    _, cases = checked(tmp_path, *options, "--op", "sgd_update", "--op", "exp", *FLOAT32)
    assert with_status(cases, "failed") == list(cases)
    assert all(" is wrong in " in case["faults"][0]["message"] for case in cases.values())
