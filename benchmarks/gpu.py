"""Checks and times the CUDA engine on a GPU. It needs the `cuda` extra, PyTorch and CuPy.

python benchmarks/gpu.py
"""

import os
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent
# Most of the checks' time goes into compiling kernels, so each core takes a share.
WORKERS = min(len(os.sched_getaffinity(0)), 16)
ONE_THREAD = os.environ | {"OPENBLAS_NUM_THREADS": "1"}


def stage(title, commands, environment):
    print(f"\n## {title}", flush=True)
    start = time.perf_counter()
    running = [subprocess.Popen([sys.executable, *map(str, c)], env=environment) for c in commands]
    failures = sum(process.wait() != 0 for process in running)
    print(
        f"{'FAILED' if failures else 'passed'} in {time.perf_counter() - start:.0f} s", flush=True
    )
    return failures


conformance = ["-m", "refflow", "check", "--backend", "cuda", "--jobs", WORKERS]
large = [[HERE / "gpu_checks.py", "--seeds", 3 * n, 3 * n + 3] for n in range(WORKERS)]
failures = (
    stage("The conformance suite", [conformance], ONE_THREAD)
    + stage("Random programs on a million elements", large, ONE_THREAD)
    + stage("Timings", [[HERE / "gpu_timings.py"]], os.environ)
)
sys.exit(bool(failures))
