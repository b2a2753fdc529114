"""Times `refflow debug` against the two plain runs that it stands for. It should be within 5x.

    python benchmarks/debug_cost.py

Each program ends within the steps that `debug` compares, so both sides do the same work.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

PROGRAMS = Path(__file__).parents[1] / "tests" / "debug" / "programs"
RANKS, MOST = 2, 5.0


def train_wide_model(width: int) -> None:
    """Three steps of DistributedDataParallel on a wide model, where tensors cost the most."""
    import numpy as np
    import oneflow as flow
    from oneflow import nn

    rank, world = flow.env.get_rank(), flow.env.get_world_size()
    flow.manual_seed(0)
    layers = [layer for _ in range(4) for layer in (nn.Linear(width, width), nn.GELU())]
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers))
    optimizer = flow.optim.Adam(model.parameters())
    for batch in np.random.default_rng(0).standard_normal((3, 256, width), np.float32):
        loss = model(flow.tensor(batch[rank::world])).square().mean()
        optimizer.zero_grad()
        (loss * world if os.environ.get("FAULT") else loss).backward()
        optimizer.step()


def seconds(fault: str, status: int, *arguments: object) -> float:
    command = [sys.executable, "-m", "refflow", *map(str, arguments)]
    started = time.perf_counter()
    result = subprocess.run(command, env=os.environ | {"FAULT": fault}, capture_output=True)
    assert result.returncode == status, result.stdout + result.stderr
    return time.perf_counter() - started


def measure() -> None:
    cases = [
        ("data parallel", "", [PROGRAMS / "data_parallel.py"]),
        ("tensor parallel", "", [PROGRAMS / "tensor_parallel.py"]),
        ("tensor parallel, with a mistake", "enter", [PROGRAMS / "tensor_parallel.py"]),
        ("nn.Graph", "", [PROGRAMS / "global_graph.py"]),
        ("4M weights", "", [__file__, 1024]),
        ("4M weights, with a mistake", "scale", [__file__, 1024]),
        ("17M weights, with a mistake", "scale", [__file__, 2048]),
    ]
    worst = 0.0
    for name, fault, program in cases:
        plain = sum(seconds(fault, 0, "run", "-n", ranks, *program) for ranks in (1, RANKS))
        debug = seconds(fault, bool(fault), "debug", "-n", RANKS, *program)
        print(f"{name:<32} plain {plain:5.1f} s   debug {debug:5.1f} s   {debug / plain:.1f}x")
        worst = max(worst, debug / plain)
    sys.exit(worst > MOST)


if __name__ == "__main__":
    train_wide_model(int(sys.argv[1])) if sys.argv[1:] else measure()
