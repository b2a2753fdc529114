"""Explains one training step of a 175-billion-parameter GPT on 1,024 ranks, without data.

    python benchmarks/explain_gpt.py

It times the whole command, the page included. The model is examples/lazy/gpt2.py at GPT-3's sizes,
with the batch split 128 ways and each layer 8 ways.
"""

import math
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def train_one_step() -> None:
    sys.path.insert(0, str(Path(__file__).parents[1] / "examples" / "lazy"))
    import gpt2

    gpt2.BATCH, gpt2.LENGTH, gpt2.VOCABULARY = 1536, 2048, 50257
    gpt2.WIDTH, gpt2.HEADS, gpt2.LAYERS = 12288, 96, 96
    gpt2.train(mesh=(128, 8), steps=1, checkpointing=True)
    variables = gpt2.flow.get_all_variables()
    weights = [x for name, x in variables.items() if not name.endswith(("-m", "-v"))]
    print(f"{sum(math.prod(x.shape) for x in weights):,} parameters")


def measure() -> None:
    with tempfile.TemporaryDirectory() as folder:
        options = ["--shapes-only", "--brief", "--html", f"{folder}/gpt.html"]
        started = time.perf_counter()
        command = [sys.executable, "-m", "refflow", "explain", *options, __file__, "--step"]
        subprocess.run(command, check=True)
        seconds = time.perf_counter() - started
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = usage.ru_utime + usage.ru_stime
    print(f"\n{seconds:.1f} s ({cpu:.1f} s of CPU), {usage.ru_maxrss / 2**10:.0f} MiB at most")


if __name__ == "__main__":
    train_one_step() if "--step" in sys.argv else measure()
