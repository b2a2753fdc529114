"""The CPU time of every op, forward and backward, beside that of PyTorch with one thread.

OMP_NUM_THREADS=1 python benchmarks/one_thread.py [NAME ...]

Unlike wall time, it holds on a busy machine, and shows which gaps are not a matter of cores.
"""

import contextlib
import statistics
import sys

import numpy as np
import op_sweep as sweep
import torch
from growth import milliseconds

import refflow.eager as flow

ELEMENTS = 500_000
DEPTHWISE = [(32, 112, 3, 1), (96, 112, 3, 2), (144, 56, 3, 1), (960, 7, 3, 1), (96, 56, 7, 1)]
"""Channels, extent, kernel and stride, from MobileNetV2 and ConvNeXt. The batch is 8."""


def depthwise(library, channels, extent, kernel, stride):
    shapes = (8, channels, extent, extent), (channels, 1, kernel, kernel)
    x, weight = (library.tensor(np.ones(each, np.float32), requires_grad=True) for each in shapes)

    def work():
        y = library.nn.functional.conv2d(x, weight, None, stride, kernel // 2, 1, channels)
        library.autograd.grad(y, [x, weight], y.detach())

    return work


def main(names):
    sweep.PyTorchBackend()
    torch.set_num_threads(1)
    times = {}
    known = sweep.TORCH_OPS.keys() - sweep._QUADRATIC_ADAPTERS
    for op in sweep.declared_ops():
        if op.name in known.intersection(names or known) and (
            case := sweep.grown_case(op, ELEMENTS)
        ):
            trial = sweep.trial_of(op, case, sweep.usual_dtype(op, case), 0)
            wanted = trial.question().differentiate
            with contextlib.suppress(NotImplementedError):
                works = sweep.in_refflow(trial, wanted), sweep.in_pytorch(trial, wanted)
                for work in 2 * works:  # so that a composite is fused before the last run
                    work()
                times[op.name] = [*map(milliseconds, works)]
    ratios = [ours / theirs for ours, theirs in times.values()]
    for sizes in DEPTHWISE if "depthwise" in (names or ["depthwise"]) else []:
        times[f"depthwise {sizes}"] = [milliseconds(depthwise(x, *sizes)) for x in (flow, torch)]
    print("| op | ms | PyTorch, ms | ratio |")
    for name, (ours, theirs) in sorted(times.items(), key=lambda row: row[1][1] / row[1][0]):
        print(f"| {name} | {ours:.2f} | {theirs:.2f} | {ours / theirs:.1f} |")
    if ratios:
        print(f"{len(ratios)} ops: geometric mean {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main(sys.argv[1:])
