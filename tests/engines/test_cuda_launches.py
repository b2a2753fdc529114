"""How many kernels the CUDA engine needs, and whether the driver would take their launches."""

import os
import time

import pytest
from support.commands import ROOT, refflow, script, succeeds

from refflow.engines.cuda import background, compiler
from refflow.engines.cuda.kernels import Kernel

WITHOUT_MEMORY = """
    from gpu_census import blank, finish, install
    from refflow.core import dtypes
    from refflow.core.context import context
    from refflow.core.op import as_tuple
    from refflow.core.registry import OPS
    from refflow.core.value import TensorType
    from refflow.engines.loading import load_engine

    gpu = install()
    context.engine = load_engine("cuda")

    def tensor(*shape, dtype=dtypes.float32):
        return blank(TensorType(shape, dtype))

    def backward(x):
        return OPS["transpose"](x, perm=tuple(reversed(range(x.ndim))))

    def launches(*values):
        before = gpu.launches.total()
        finish(values)
        return gpu.launches.total() - before
"""


def on_a_dry_gpu(folder, program):
    script(folder, WITHOUT_MEMORY + program, "dry.py")
    paths = os.pathsep.join(map(str, [folder, ROOT / "benchmarks", ROOT]))
    return succeeds("run", "-m", "dry", env=os.environ | {"PYTHONPATH": paths}).split()


def test_no_size_rank_or_number_of_operands_is_past_the_drivers_limits(tmp_path):
    program = """
    for gpu.runs_before_fusing in (0, 10**9):
        for shape in [(2**33 + 1,), (2**33 + 1, 2), (70_000, 70_001, 3), (3, 4, 5, 6, 7, 66_000)]:
            x = tensor(*shape)
            finish([x + backward(tensor(*shape[::-1])), OPS["reduce_sum"](x)])
            index = tensor(*shape, dtype=dtypes.int64)
            for axis in range(x.ndim):
                for name in ("softmax", "cumsum", "argmax", "argsort"):
                    finish([OPS[name](x, axis=axis)])
                finish([OPS["gather_along"](x, index, axis=axis)])
                finish([OPS["scatter_sum_along"](x, index, axis=axis, size=5)])
        products = (2**32, 1, 1, 1), (2**31, 2, 3, 2), (70_000, 17, 3, 17), (1, 2**33, 2, 3)
        for batch, m, k, n in products:
            finish([tensor(batch, m, k) @ tensor(batch, k, n)])
        parts = [backward(tensor(*[2] * 6)) if n % 2 else tensor(*[2] * 6) for n in range(600)]
        finish([OPS["add_n"](*parts), OPS["concat"](*parts, axis=3)])
        held = [tensor(*[2] * 30), backward(tensor(*[2] * 30))]
        for _ in range(100):
            held.append(held[-1] + held[-2])
        finish(held[::-1])
    print(8 * max(map(len, gpu.parameters.values())))
    """
    (most_bytes,) = on_a_dry_gpu(tmp_path, program)
    assert 4096 < int(most_bytes) <= 32_764


def test_chains_that_run_once_share_their_kernels(tmp_path):
    program = """
    import itertools

    steps = [lambda x: x * 3, lambda x: 1 - x, OPS["exp"], backward, lambda x: x - backward(x)]
    for size, chain in enumerate(itertools.product(steps, repeat=3), 2):
        x = tensor(size, size)
        for step in chain:
            x = step(x)
        finish([x])
    print(size - 1, len(gpu.launches))
    """
    chains, kernels = map(int, on_a_dry_gpu(tmp_path, program))
    assert chains == 125
    assert kernels <= 8


def test_a_chain_is_fused_once_it_has_been_repeated_or_if_it_is_large(tmp_path):
    program = """
    counts = [launches(OPS["softmax"](tensor(n, 5))) for n in range(2, 68)]
    print(min(counts[:64]) > 1, *counts[64:], launches(OPS["gelu"](tensor(2**26))))
    """
    assert on_a_dry_gpu(tmp_path, program) == ["True", "1", "1", "1"]


def test_a_bad_number_of_runs_is_one_clear_message(tmp_path):
    environment = os.environ | {"REFFLOW_CUDA_FUSE_AFTER": "soon"}
    result = refflow("run", "--engine", "cuda", script(tmp_path, "pass"), env=environment)
    assert result.returncode == 2
    assert "REFFLOW_CUDA_FUSE_AFTER is 'soon'" in result.stderr


def test_other_processes_compile_into_the_cache_and_a_failure_shows_at_the_launch(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(compiler, "_folder", compiler._folder.__wrapped__)
    good, bad = (Kernel.from_source(f"def kernel(n):\n    {x}") for x in ("pass", "n = missing"))
    compilers, deadline = background.Compilers((9, 0)), time.monotonic() + 300
    assert not compilers.have_finished(good, [1])
    while not (compilers.have_finished(good, [1]) & compilers.have_finished(bad, [1])):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    with pytest.raises(Exception, match="missing"):
        compiler.machine_code(bad, ("int64",), (9, 0))
    monkeypatch.setattr(compiler, "to_ptx", lambda *_: pytest.fail("it was compiled again"))
    assert compiler.machine_code(good, ("int64",), (9, 0)).startswith(b"\x7fELF")
    assert background.Compilers((9, 0)).have_finished(good, [1])
