"""Times refflow on a CPU, beside OneFlow 0.9.0, PyTorch and `onnx.reference`, in one run.

python benchmarks/speed.py [--oneflow PYTHON] [PART ...]
"""

import argparse
import gc
import json
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
EXAMPLE = HERE.parent / "examples/split_matmul.py"


def wall_seconds(work, repeats=5):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def reported(python, script, *arguments):
    command = [python, HERE / script, *arguments]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(output.splitlines()[-1])


def models(mode, options):
    """Each model has a process of its own, so that its peak memory can be read."""
    print("| model | refflow, ms | PyTorch, ms | speed | refflow, MB | PyTorch, MB |")
    speeds = []
    for name in ("ResNet-50", "MobileNetV2", "ViT", "GPT-2", "Llama"):
        (ours, our_peak), (theirs, their_peak) = (
            reported(sys.executable, "real_models.py", library, mode, name)
            for library in ("refflow.eager", "torch")
        )
        speeds.append(theirs / ours)
        times = f"{ours * 1e3:.0f} | {theirs * 1e3:.0f} | {speeds[-1]:.2f}x"
        print(f"| {name} | {times} | {our_peak:.0f} | {their_peak:.0f} |", flush=True)
    print(f"{statistics.geometric_mean(speeds):.2f}x PyTorch's speed, {min(speeds):.2f}x at worst")


def training(options):
    def steps(python, library, mode):
        return reported(python, "training_steps.py", library, mode)

    columns = {
        "refflow": steps(sys.executable, "refflow.eager", "eager"),
        "OneFlow": steps(options.oneflow, "oneflow", "eager"),
        "PyTorch": steps(sys.executable, "torch", "eager"),
        "refflow Graph": steps(sys.executable, "refflow.eager", "graph"),
        "OneFlow Graph": steps(options.oneflow, "oneflow", "graph"),
    }
    print(f"| step, in ms | {' | '.join(columns)} |")
    for name in columns["refflow"]:
        print(
            f"| {name} | {' | '.join(f'{times[name] * 1e3:.1f}' for times in columns.values())} |"
        )
    for mode in ("", " Graph"):
        ours, theirs = columns[f"refflow{mode}"], columns[f"OneFlow{mode}"]
        ratios = [theirs[name] / ours[name] for name in ours]
        mean = statistics.geometric_mean(ratios)
        print(f"refflow{mode}: {mean:.2f}x OneFlow's speed, and {min(ratios):.2f}x at worst")


def lazy_jobs(options):
    import refflow.lazy as flow

    def step_seconds(batch, width, devices):
        flow.clear_default_session()
        flow.config.gpu_device_num(devices)
        placeholder = flow.typing.Numpy.Placeholder

        @flow.global_function(type="train")
        def job(x: placeholder((batch, 784)), y: placeholder((batch,), flow.int64)):
            start = flow.glorot_uniform_initializer()
            for name in ("first", "second"):
                x = flow.layers.dense(x, width, flow.nn.relu, kernel_initializer=start, name=name)
            logits = flow.layers.dense(x, 10, kernel_initializer=start, name="last")
            loss = flow.nn.sparse_softmax_cross_entropy_with_logits(y, logits)
            flow.optimizer.Adam(flow.optimizer.PiecewiseConstantScheduler([], [1e-3])).minimize(
                loss
            )

        random = np.random.default_rng(0)
        data = random.standard_normal((batch, 784), np.float32), random.integers(10, size=batch)
        wall_seconds(lambda: job(*data), 3)
        return wall_seconds(lambda: job(*data), 25)

    for name, sizes in {"MLP, small": (32, 128), "MLP, large": (512, 2048)}.items():
        eager = reported(sys.executable, "training_steps.py", "refflow.eager", "eager", name)[name]
        one, four = (step_seconds(*sizes, devices) for devices in (1, 4))
        times = (f"{t * 1e3:.1f} ms ({t / eager:.2f}x)" for t in (eager, one, four))
        print("{}: {} eager, {} as a lazy job, {} on four devices".format(name, *times))


def steadiness(options):
    import refflow.eager as flow

    model = flow.nn.Sequential(flow.nn.Linear(64, 64), flow.nn.BatchNorm1d(64), flow.nn.Dropout())
    optimizer = flow.optim.Adam(model.parameters())
    tracemalloc.start()
    held = []
    for step in range(1, 1001):
        optimizer.zero_grad()
        model(flow.randn(32, 64)).square().mean().backward()
        optimizer.step()
        if step in (100, 1000):
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0] / 1024)
    tracemalloc.stop()
    print(f"memory held after 100 and 1,000 steps: {held[0]:.0f} and {held[1]:.0f} KiB")

    start = time.perf_counter()
    y = x = flow.ones(1, dtype=flow.float64, requires_grad=True)
    for _ in range(100_000):
        y = y + x
    y.backward()
    assert x.grad.item() == 100_001
    print(f"a graph 100,000 ops deep, forward and backward: {time.perf_counter() - start:.1f} s")


def commands(options):
    def timed(*arguments):
        command = [sys.executable, *map(str, arguments)]
        return wall_seconds(lambda: subprocess.run(command, capture_output=True, check=True))

    print(f"import refflow.eager: {timed('-c', 'import refflow.eager'):.2f} s")
    program = ["--api", "lazy", EXAMPLE]
    with tempfile.TemporaryDirectory() as folder:
        for title, arguments in {
            "--help": ["--help"],
            "ops matmul": ["ops", "matmul"],
            "boxing": ["boxing", "6x4", "S0", "S1"],
            "run": ["run", *program],
            "run -n 4": ["run", "-n", 4, *program],
            "run --verify": ["run", "--verify", *program],
            "explain": ["explain", *program],
            "golden generate, one op": ["golden", "generate", folder, "--op", "matmul"],
            "check, one op": ["check", "--tier", "quick", "--op", "matmul"],
        }.items():
            print(f"refflow {title}: {timed('-m', 'refflow', *arguments):.2f} s")


def script(name):
    return lambda options: subprocess.run([sys.executable, HERE / f"{name}.py"], check=True)


PARTS = {
    **{f"models_{mode}": partial(models, mode) for mode in ("float32", "amp", "inference")},
    **{part.__name__: part for part in (training, lazy_jobs, steadiness, commands)},
    **{x: script(x) for x in ("op_sweep", "distribution", "conformance_suite", "explain_gpt")},
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "--oneflow", metavar="PYTHON", help="one that has OneFlow 0.9.0, for `training`"
)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
chosen = parser.parse_args()
if "training" in (chosen.parts or PARTS) and not chosen.oneflow:
    parser.error("`training` needs --oneflow")
for title in chosen.parts or PARTS:
    print(f"\n## {title}", flush=True)
    PARTS[title](chosen)
