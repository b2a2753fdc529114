"""Times every op, forward and backward, at a usual size and at ten times that, beside PyTorch.

python benchmarks/op_sweep.py [NAME ...]
"""

import contextlib
import math
import sys
import time
import tracemalloc

import numpy as np
import onnx
import torch
from onnx.reference import ReferenceEvaluator
from rich.progress import track

from conformance.backends.pytorch import OPS as TORCH_OPS
from conformance.backends.pytorch import PyTorchBackend
from conformance.cases import declared_ops, trial_of, usual_dtype
from conformance.worker import Case
from refflow.core import autodiff
from refflow.core.cases import Draw
from refflow.core.errors import OpError
from refflow.runtime.graphs import run_graph
from refflow.runtime.host import from_numpy, to_numpy

USUAL = 100_000
"""Elements in the largest input."""

# Ops whose first case is one ONNX node on the same inputs, with that node's attributes.
ONNX = {
    name.lower(): (name, {})
    for name in """Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Equal Erf Exp
    Floor Gelu Greater Identity Less Log MatMul Mish Reciprocal Relu Selu Sigmoid Sign Sin Sinh
    Softmax Softplus Softsign Sqrt Tan Tanh Transpose Where Gather""".split()
} | {
    "subtract": ("Sub", {}),
    "multiply": ("Mul", {}),
    "divide": ("Div", {}),
    "negative": ("Neg", {}),
    "maximum": ("Max", {}),
    "minimum": ("Min", {}),
    "log_softmax": ("LogSoftmax", {}),
    "hardswish": ("HardSwish", {}),
    "concat": ("Concat", {"axis": 0}),
    "conv1d": ("Conv", {}),
    "conv2d": ("Conv", {}),
    "conv3d": ("Conv", {}),
    "layer_norm": ("LayerNormalization", {}),
    "linear": ("Gemm", {"transB": 1}),
    **{
        f"reduce_{x}": (f"Reduce{x.title()}", {"keepdims": 0})
        for x in "sum mean max min prod".split()
    },
}


def largest_input(case):
    return max((math.prod(x.shape) for x in case.operands if isinstance(x, Draw)), default=0)


def scaled_trial(op, elements):
    """The op's first case whose sizes are free, grown until an input has that many elements."""

    def cases(scale):
        return [case for make in op.case_generators for case in make(lambda n: round(n * scale))]

    for position, (case, doubled) in enumerate(zip(cases(1), cases(2), strict=False)):
        if not case.is_refused and largest_input(doubled) > largest_input(case):
            power = round(math.log2(largest_input(doubled) / largest_input(case))) or 1
            grown = cases((elements / largest_input(case)) ** (1 / power))[position]
            try:
                return trial_of(op, grown, usual_dtype(op, grown), 0)
            except OpError:
                continue
    return None


def seconds(work):
    """The least of several runs."""
    times = []
    while len(times) < 3 or (sum(times) < 0.1 and len(times) < 30):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def in_refflow(trial, wanted):
    feeds = {name: from_numpy(array) for name, array in trial.inputs.items()}

    def work():
        leaves = {name: autodiff.track(feeds[name]) for name in wanted}
        results = run_graph(trial.graph, feeds | leaves)
        autodiff.gradients([(y, y.with_node(None)) for y in results], list(leaves.values()))
        return results

    return work


def in_pytorch(trial, wanted):
    case = Case(trial.id, trial.graph.to_json(), trial.inputs, {}, wanted, {})
    tensors = {name: torch.from_numpy(array) for name, array in trial.inputs.items()}
    leaves = [tensors[name].requires_grad_() for name in wanted]

    def work():
        results = case.evaluate(
            TORCH_OPS, tensors, lambda x, dtype: torch.tensor(x, dtype=getattr(torch, dtype))
        )
        if tracked := [y for y in results if y.requires_grad]:
            torch.autograd.grad(tracked, leaves, [y.detach() for y in tracked], allow_unused=True)

    return work


def ratio_to_onnx(trial):
    name, attrs = ONNX[trial.op.name]
    node = onnx.helper.make_node(name, list(trial.inputs), ["y"], **attrs)
    evaluator, ours = ReferenceEvaluator(node), in_refflow(trial, [])
    (theirs,) = evaluator.run(None, trial.inputs)
    np.testing.assert_allclose(to_numpy(ours()[0]), theirs, rtol=1e-2, atol=1e-2, err_msg=trial.id)
    return seconds(ours) / seconds(lambda: evaluator.run(None, trial.inputs))


def peak_bytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def measure(op):
    usual, large = scaled_trial(op, USUAL), scaled_trial(op, 10 * USUAL)
    if usual is None or large is None:
        return None
    wanted = usual.question().differentiate
    small_work, large_work = in_refflow(usual, wanted), in_refflow(large, wanted)
    row = {"op": op.name, "ms": seconds(small_work) * 1e3, "ms at 10x": seconds(large_work) * 1e3}
    row["memory at 10x"] = peak_bytes(large_work) / peak_bytes(small_work)
    if op.name in TORCH_OPS:
        with contextlib.suppress(NotImplementedError):
            row["to PyTorch"] = row["ms at 10x"] / 1e3 / seconds(in_pytorch(large, wanted))
    if op.name in ONNX:
        row["forward, to ONNX"] = ratio_to_onnx(usual)
    return row


def main(names):
    PyTorchBackend()
    ops = [op for op in declared_ops() if op.name in names or not names]
    rows = sorted(
        filter(None, map(measure, track(ops, "Timing"))), key=lambda row: -row.get("to PyTorch", 0)
    )
    columns = ["ms", "ms at 10x", "memory at 10x", "to PyTorch", "forward, to ONNX"]
    print(f"| op | {' | '.join(columns)} |")
    for row in rows:
        cells = (f"{row[column]:.2f}" if column in row else "" for column in columns)
        print(f"| {row['op']} | {' | '.join(cells)} |")
    for column in columns[-2:]:
        if ratios := [row[column] for row in rows if column in row]:
            mean = np.exp(np.mean(np.log(ratios)))
            print(
                f"{column}: geometric mean {mean:.2f}, worst {max(ratios):.2f}, {len(ratios)} ops"
            )
    print("No free sizes:", *sorted({op.name for op in ops} - {row["op"] for row in rows}))


if __name__ == "__main__":
    main(sys.argv[1:])
