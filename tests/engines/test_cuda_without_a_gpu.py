"""The CUDA engine under Numba's simulator and compiler. `benchmarks/gpu.py` tests it on a GPU."""

import os
import re
import runpy
import subprocess
import sys
from importlib.metadata import distribution, distributions

import pytest
from support.commands import ROOT, refflow, script, succeeds

from refflow.core import dtypes
from refflow.engines.cuda import compiler
from refflow.engines.cuda.kernels import Kernel

SIMULATED = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
LADDER = ROOT / "benchmarks/gpu.py"
LAUNCH_COUNTER = """
    import numpy as np
    from refflow.core.registry import OPS
    from refflow.engines.cuda.arrays import device
    from refflow.runtime.host import from_numpy, to_numpy

    launch, kernels = device().launch, []
    device().launch = lambda kernel, *rest: (kernels.append(kernel), launch(kernel, *rest))
"""


def on_simulator(*arguments, **options):
    return succeeds("run", "--engine", "cuda", *arguments, env=SIMULATED, **options)


def test_every_primitive_agrees_with_numpy_under_the_simulator():
    assert "simulated" in on_simulator("-m", "support.cuda_runs", "simulate", cwd=ROOT / "tests")


def test_every_kernel_compiles_to_ptx_that_agrees_with_numpy(tmp_path):
    fresh = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    output = succeeds("run", "-m", "support.cuda_runs", "emulate", cwd=ROOT / "tests", env=fresh)
    assert int(re.match(r"(\d+) kernels compiled", output)[1]) > 100


def test_the_driver_serves_other_threads_and_a_full_gpu_is_one_clear_message(tmp_path):
    program = """
    from concurrent.futures import ThreadPoolExecutor
    from support import emulator
    from refflow.core.errors import RefflowError
    from refflow.ops.shape.positions import iota
    from refflow.engines.loading import load_engine
    from refflow.core.context import using
    from refflow.runtime.host import to_numpy

    def count(size):
        with using(engine=engine):
            try:
                return to_numpy(iota(size=size))
            except RefflowError as error:
                return error

    emulator.install()
    engine = load_engine("cuda")
    print(*ThreadPoolExecutor().map(count, [2**40, 3]))
    """
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    script(tmp_path, program, "full.py")
    environment["PYTHONPATH"] = os.pathsep.join(map(str, [tmp_path, ROOT / "tests", ROOT]))
    assert succeeds("run", "-m", "full", env=environment) == (
        "the GPU has no memory left for a tensor of 8192.00 GiB: "
        "8.00 of its 8.00 GiB are free [0 1 2]\n"
    )


def test_random_values_have_the_numpy_engines_bits_though_libdevice_rounds_otherwise(tmp_path):
    program = """
    from gpu_limits import check_random_values, dtypes
    from support import emulator

    emulator.install()
    check_random_values((40, 41), [dtypes.float64])
    """
    script(tmp_path, program, "draws.py")
    paths = os.pathsep.join(map(str, [tmp_path, ROOT / "tests", ROOT / "benchmarks", ROOT]))
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "PYTHONPATH": paths}
    assert "equal" in succeeds("run", "-m", "draws", env=environment)


def ladder(folder, *arguments, **variables):
    command = [sys.executable, LADDER, "--tiny", "--jobs=1", "--output", folder, *arguments]
    environment = os.environ | {"XDG_CACHE_HOME": str(folder / "cache"), **variables}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)


def test_the_ladder_writes_a_file_for_each_chosen_stage(tmp_path):
    result = ladder(tmp_path, "--emulated", "kernel", "fusion", "suite", "--check=-k 0d")
    assert result.returncode == 0, result.stdout + result.stderr
    written = {x.name for x in tmp_path.glob("*.*")}
    assert written == {"kernel.txt", "fusion.txt", "suite.txt", "suite.json"}
    assert "the same bits" in (tmp_path / "fusion.txt").read_text()
    assert "its result is right" in (tmp_path / "kernel.txt").read_text()
    assert "1 passed, 0 failed" in (tmp_path / "suite.txt").read_text()


@pytest.mark.parametrize(
    ("arguments", "outcome"), [([], "FAILED with status 1"), (["--seconds=0"], "STOPPED")]
)
def test_the_ladder_ends_without_a_gpu_or_without_time(tmp_path, arguments, outcome):
    result = ladder(tmp_path, *arguments, CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 1
    assert f"kernel: {outcome}\nprimitives: not run\n" in result.stdout
    assert outcome in (tmp_path / "kernel.txt").read_text()


def test_the_ladder_declares_the_entry_points_that_an_installer_does(tmp_path):
    runpy.run_path(str(LADDER))["declare_entry_points"](tmp_path)
    (declared,) = distributions(path=[str(tmp_path)])
    ours, installed = (
        {(x.group, x.name, x.value) for x in found.entry_points if x.group != "console_scripts"}
        for found in (declared, distribution("refflow"))
    )
    assert ours == installed


def test_a_sharded_graph_trains_as_on_numpy():
    assert "agree" in on_simulator(ROOT / "benchmarks/gpu_training.py", "graph")


def test_random_strides_and_shapes_under_the_simulator():
    checks = ROOT / "benchmarks/gpu_checks.py"
    assert on_simulator(checks, "--elements", 300, "--seeds", 0, 4) == "0 mismatches\n"


def test_a_sharded_lazy_job_trains_as_on_numpy():
    example = ROOT / "examples/split_matmul.py", "--devices", 2, "--steps", 2
    assert on_simulator("--api", "lazy", *example) == succeeds("run", "--api", "lazy", *example)


def test_chains_fuse_into_kernels_that_serve_every_shape(tmp_path):
    program = """
    for shape in [(3, 5), (2, 3, 40)]:
        x = from_numpy(np.ones(shape))
        to_numpy(OPS["softmax"](x * 2))
        to_numpy(OPS["layer_norm"](x))
        for result in OPS["adam_update"](x, x, x, x, 0.1, 0.5, 0.25):
            to_numpy(result)
    print(len(kernels), len(set(kernels)))
    """
    assert on_simulator(script(tmp_path, LAUNCH_COUNTER + program)) == "6 3\n"


def test_the_array_interface_describes_a_view(tmp_path):
    program = """
    view = OPS["transpose"](from_numpy(np.ones((2, 3), "f4")), perm=(1, 0))
    interface = view.data.__cuda_array_interface__
    print(interface["shape"], interface["strides"], interface["typestr"], len(kernels))
    """
    assert on_simulator(script(tmp_path, LAUNCH_COUNTER + program)) == "(3, 2) (4, 12) <f4 0\n"


def test_machine_code_is_kept_on_disk_and_damage_is_mended(tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "_folder", lambda: tmp_path)
    kernel = Kernel.from_source("def kernel(y):\n    y[0] = 1")
    arguments = kernel, [f"{dtypes.int64.name}*"], (9, 0)
    code = compiler.machine_code(*arguments)
    assert f"\0.text.{kernel.name}\0".encode() in code
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:100])
    assert compiler.machine_code(*arguments).startswith(b"\x7fELF")
    monkeypatch.setattr(compiler, "to_ptx", lambda *_: pytest.fail("it was compiled again"))
    assert len(compiler.machine_code(*arguments)) == len(code)


def test_no_gpu_is_one_clear_message(tmp_path):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = refflow("run", "--engine", "cuda", script(tmp_path, "pass"), env=hidden)
    assert result.returncode == 2
    assert re.fullmatch(
        r"Error: the cuda engine (needs an NVIDIA driver|finds no usable GPU).*\n", result.stderr
    )


def test_slow_libraries_are_not_imported_by_default(tmp_path):
    program = (
        "import sys, oneflow; oneflow.ones(2).sum(); print({'numba', 'ml_dtypes'} & {*sys.modules})"
    )
    assert succeeds("run", script(tmp_path, program)) == "set()\n"
