"""Times simulated ranks at scale, boxing over MPI, and how soon a fault ends a run.

python benchmarks/distribution.py [--huge]
"""

import argparse
import signal
import statistics
import subprocess
import sys
import time
import tracemalloc

import numpy as np

import refflow.eager as flow

B, P, S = flow.sbp.broadcast, flow.sbp.partial_sum, flow.sbp.split


def megatron_step(side=32, batch=1024, width=1024):
    """Data-parallel along one mesh axis; column- and then row-parallel along the other."""
    mesh = flow.placement("cuda", np.arange(side * side).reshape(side, side).tolist())

    def drawn(shape, *sbp):
        return (flow.randn(shape) * 0.03).to_global(mesh, [B, B]).to_global(sbp=sbp)

    x = drawn((batch, width), S(0), B)
    up = drawn((width, 4 * width), B, S(1)).requires_grad_()
    down = drawn((4 * width, width), B, S(0)).requires_grad_()
    optimizer = flow.optim.SGD([up, down], lr=0.1)

    def step():
        optimizer.zero_grad()
        hidden = flow.gelu(x.to_global(grad_sbp=[S(0), B]) @ up)
        y = (hidden @ down).to_global(sbp=[S(0), B])
        (y * y).mean().backward()
        optimizer.step()

    for label in ("first", "second"):
        start = time.perf_counter()
        step()
        print(
            f"Megatron MLP, {side * side} ranks, {label} step: {time.perf_counter() - start:.1f} s"
        )
    optimizer.zero_grad()
    tracemalloc.start()
    step()
    optimizer.zero_grad()
    held = tracemalloc.get_traced_memory()[0] / (2 * up.numel() * 4)
    tracemalloc.stop()
    print(f"  its {side} broadcast copies of the weights take {held:.2f}x the memory of one")


def boxing_over_mpi(elements=2**24):
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    ranks, side = world.size, int(elements**0.5)
    everyone = flow.placement("cpu", list(range(ranks)))
    whole, rows = np.ones((side, side), np.float32), np.ones((side // ranks, side), np.float32)
    partial = flow.tensor(whole).to_global(everyone, P)
    by_row = flow.tensor(rows).to_global(everyone, S(0))

    def all_to_all():
        packed = np.ascontiguousarray(rows.reshape(len(rows), ranks, -1).swapaxes(0, 1))
        world.Alltoall(packed, np.empty_like(packed))

    contests = {
        "all-reduce": (partial, B, lambda: world.Allreduce(whole, np.empty_like(whole))),
        "reduce-scatter": (
            partial,
            S(0),
            lambda: world.Reduce_scatter_block(whole, np.empty_like(rows)),
        ),
        "all-gather": (by_row, B, lambda: world.Allgather(rows, np.empty_like(whole))),
        "all-to-all": (by_row, S(1), all_to_all),
    }

    def seconds(work):
        times = []
        for _ in range(9):
            world.Barrier()
            start = time.perf_counter()
            work()
            times.append(world.allreduce(time.perf_counter() - start, MPI.MAX))
        return statistics.median(times)

    for name, (x, sbp, bare) in contests.items():
        ours, theirs = seconds(lambda x=x, sbp=sbp: x.to_global(sbp=sbp)), seconds(bare)
        if world.rank == 0:
            print(
                f"64 MB {name} on {ranks} ranks: {ours * 1e3:.0f} ms, {ours / theirs:.2f}x mpi4py"
            )


def huge_message(size=2**31 + 2**28):
    rank = flow.env.get_rank()
    pattern = np.resize(np.arange(251, dtype=np.uint8), size)
    x = flow.from_numpy(pattern if rank == 0 else np.zeros(size, np.uint8))
    flow.comm.broadcast(x, 0)
    assert np.array_equal(x.numpy(), pattern)
    if rank == 1:
        print(f"A message of {size / 2**30:.2f} GiB arrived whole")


def fault(kind):
    flow.comm.barrier()
    if flow.env.get_rank() == 1:
        print(time.time(), flush=True)
        if kind == "kill":
            signal.raise_signal(signal.SIGKILL)
        raise {"exception": ValueError, "exit": SystemExit}[kind](3)
    time.sleep(600)


def on_ranks(count, *arguments, **options):
    command = [sys.executable, "-m", "refflow", "run", "-n", str(count), __file__, "--part"]
    return subprocess.run([*command, *arguments], text=True, **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--huge", action="store_true", help="also send over 2 GiB; needs 16 GB")
    parser.add_argument("--part", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.part:
        globals()[options.part[0]](*options.part[1:])
        return
    megatron_step()
    for count in (2, 4):
        on_ranks(count, "boxing_over_mpi", check=True)
    for kind in ("exception", "kill", "exit"):
        result = on_ranks(4, "fault", kind, capture_output=True)
        waited = time.time() - float(result.stdout.split()[0])
        print(f"{kind} on one of 4 ranks: all end in {waited:.1f} s, status {result.returncode}")
    if options.huge:
        on_ranks(2, "huge_message", check=True)


if __name__ == "__main__":
    main()
