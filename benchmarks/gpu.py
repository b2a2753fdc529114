"""Checks and times the CUDA engine on a GPU, in stages. Each writes FOLDER/STAGE.txt as it runs.

It runs from a plain copy of the tree: refflow need not be installed. See docs/guides/cuda.md.
"""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
STAGES = {
    "kernel": "the libraries' versions, and one kernel",
    "primitives": "one golden for each primitive and dtype",
    "goldens": "an even sample of all the goldens",
    "fusion": "fused chains against their steps, bit for bit",
    "timings": "ops beside PyTorch and CuPy, and a block of GPT-2",
    "training": "eager, nn.Graph and lazy steps against the numpy engine",
    "large": "random programs on large tensors, random values, and the limits of size",
    "references": "answers whose matrix products come from the GPU, against the host's",
    "suite": "all of `refflow check --backend cuda`",
}
FUSED_AT_ONCE = ("goldens", "timings", "large")
"""The other stages fuse only the chains that they repeat, as a program does."""
SECONDS_TO_REPORT = 15


def commands_of(stage, options):
    """Python's arguments for each process. They run at once, to compile on all cores."""
    tiny, jobs = ["--tiny"] * options.tiny, options.jobs

    def script(name, *arguments, has_peers=False):
        emulator = ["-m", "support.emulator", *["--peers"] * has_peers] * options.emulated
        return [*emulator, HERE / name, *arguments]

    backend = "support.emulator:EmulatedCuda" if options.emulated else "cuda"
    check = ["--backend", backend, "--jobs", jobs, "--timeout", 300]
    match stage:
        case "kernel":
            return [script("gpu_kernel.py")]
        case "primitives" | "goldens":
            return [[HERE / "gpu_goldens.py", stage, *tiny, *check]]
        case "fusion" | "references":
            return [script(f"gpu_{stage}.py", *tiny)]
        case "timings":
            return [script("gpu_timings.py", *tiny, has_peers=True)]
        case "training":
            return [script("gpu_training.py", way) for way in ("eager", "graph", "lazy")]
        case "large":
            elements, seeds = (300, 1) if options.tiny else (10**6, 3)
            shares = (["--seeds", seeds * n, seeds * (n + 1)] for n in range(jobs))
            programs = [script("gpu_checks.py", "--elements", elements, *x) for x in shares]
            return [*programs, script("gpu_limits.py", *tiny)]
        case "suite":
            check += ["--op", "negative", "--dtype", "int32"] * options.tiny
            report = ["--json", options.output / "suite.json"]
            return [["-m", "refflow", "check", *check, *report, *shlex.split(options.check)]]


def declare_entry_points(folder):
    """Writes what an installer would, so that `refflow` finds its commands and backends."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    metadata = folder / "refflow-0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: refflow\nVersion: 0\n")
    with (metadata / "entry_points.txt").open("w") as file:
        for group, points in project["entry-points"].items():
            print(f"[{group}]", *(f"{k} = {v}" for k, v in points.items()), sep="\n", file=file)


def outcome_of(processes, deadline):
    try:
        codes = [x.wait(deadline and max(deadline - time.monotonic(), 0)) for x in processes]
    except (subprocess.TimeoutExpired, KeyboardInterrupt):
        for process in processes:
            process.send_signal(signal.SIGINT)  # `refflow check` then reports what it has judged
        deadline = time.monotonic() + SECONDS_TO_REPORT
        for process in processes:
            try:
                process.wait(max(deadline - time.monotonic(), 0))
            except subprocess.TimeoutExpired:
                process.kill()
        return "STOPPED"
    return f"FAILED with status {', '.join(map(str, codes))}" if any(codes) else "passed"


def run(stage, options, environment, deadline):
    print(f"\n## {stage}: {STAGES[stage]}", flush=True)
    if stage != "timings":
        environment = environment | {"OPENBLAS_NUM_THREADS": "1"}
    if stage in FUSED_AT_ONCE:
        environment = environment | {"REFFLOW_CUDA_FUSE_AFTER": "0"}
    path, start = options.output / f"{stage}.txt", time.monotonic()
    path.unlink(missing_ok=True)
    with path.open("a") as log:
        streams = {"stdout": log, "stderr": log}
        processes = [
            subprocess.Popen([sys.executable, *map(str, command)], env=environment, **streams)
            for command in commands_of(stage, options)
        ]
        outcome = outcome_of(processes, deadline)
        where = " on the emulator" * options.emulated + " at tiny sizes" * options.tiny
        log.write(f"{stage}{where}: {outcome} after {time.monotonic() - start:.0f} s\n")
    print(path.read_text(errors="replace"), end="", flush=True)
    return outcome


def parsed_options():
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="stages:\n" + "\n".join(f"  {name:12}{text}" for name, text in STAGES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("stages", nargs="*", metavar="STAGE", help="in the order given; by default, all")
    add("-o", "--output", type=Path, default=ROOT / "build/gpu", metavar="FOLDER")
    add("-j", "--jobs", type=int, default=min(len(os.sched_getaffinity(0)), 16))
    add("--seconds", type=float, help="stop after so long, and keep the results so far")
    add("--check", default="", metavar="OPTIONS", help="for the suite, as in --check='--op exp'")
    add("--tiny", action="store_true", help="small tensors and few cases")
    add("--emulated", action="store_true", help="on tests/support/emulator, with no GPU")
    options = parser.parse_args()
    for stage in set(options.stages) - set(STAGES):
        parser.error(f"there is no stage {stage!r}; the stages are {', '.join(STAGES)}")
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    return options


def main():
    options = parsed_options()
    deadline = None if options.seconds is None else time.monotonic() + options.seconds
    # A shell's background job ignores this signal, and the stages would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    options.output.mkdir(parents=True, exist_ok=True)
    outcomes = dict.fromkeys(options.stages or STAGES, "not run")
    with tempfile.TemporaryDirectory() as folder:
        declare_entry_points(Path(folder))
        paths = [folder, ROOT, *[ROOT / "tests"] * options.emulated, os.environ.get("PYTHONPATH")]
        search = os.pathsep.join(str(path) for path in paths if path)
        environment = os.environ | {"PYTHONPATH": search, "PYTHONUNBUFFERED": "1"}
        for stage in outcomes:
            outcome = outcomes[stage] = run(stage, options, environment, deadline)
            if outcome == "STOPPED" or (stage == "kernel" and outcome != "passed"):
                break
    print("", *(f"{stage}: {outcome}" for stage, outcome in outcomes.items()), sep="\n")
    return any(outcome != "passed" for outcome in outcomes.values())


if __name__ == "__main__":
    sys.exit(main())
