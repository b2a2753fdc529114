"""Times every op, forward and backward, at a usual size and at ten times that, beside PyTorch.

python benchmarks/op_sweep.py [NAME ...]
"""

import contextlib
import math
import statistics
import sys
import time
import tracemalloc

import numpy as np
import onnx
import torch
from onnx.reference import ReferenceEvaluator
from rich.progress import track
from sweep_tables import GROWING, ONNX

from conformance.backends.pytorch import OPS as TORCH_OPS
from conformance.backends.pytorch import PyTorchBackend
from conformance.cases.declared import declared_ops, trial_of, usual_dtype
from conformance.worker import Case
from refflow.core import autodiff
from refflow.core.cases import Draw
from refflow.core.context import using
from refflow.core.errors import OpError
from refflow.core.op import as_tuple
from refflow.core.value import TensorType, Value
from refflow.engines.counting import CountingEngine
from refflow.engines.loops import jit
from refflow.engines.shapes import SHAPES
from refflow.runtime.host import from_numpy, to_numpy

USUAL = 100_000
"""Elements in the largest input or result."""
_QUADRATIC_ADAPTERS = {"categorical_ordinal_encode"}
_JIT = jit.create(patience=0)


def largest_tensor(op, case):
    dtype = usual_dtype(op, case)
    operands = [
        Value(None, TensorType(x.shape, x.dtype or dtype)) if isinstance(x, Draw) else x
        for x in case.operands
    ]
    with using(engine=SHAPES):
        results = as_tuple(op(*operands, **case.attrs))
    return max(x.size for x in (*operands, *results) if isinstance(x, Value))


def grown_case(op, elements):
    """The op's first case whose sizes are free, grown until a tensor has that many elements."""
    if op.name in GROWING:
        return GROWING[op.name](elements)

    def cases(scale):
        return [case for make in op.case_generators for case in make(lambda n: round(n * scale))]

    for position, (case, doubled) in enumerate(zip(cases(8), cases(16), strict=False)):
        with contextlib.suppress(OpError):
            size = largest_tensor(op, case)
            if power := size and math.log2(largest_tensor(op, doubled) / size):
                return cases(8 * (elements / size) ** (1 / power))[position]
    return None


def seconds(*works):
    """The least time of each. They take turns, so that none has the warmer cache.

    A large composite is fused by its third run, and its fourth is as quick as it gets.
    """
    times = []
    while len(times) < 4 or (np.sum(times) < 0.1 * len(works) and len(times) < 100):
        times.append([])
        for work in works:
            start = time.perf_counter()
            work()
            times[-1].append(time.perf_counter() - start)
    return np.min(times, axis=0)


def in_refflow(trial, wanted):
    (call,) = trial.graph.calls
    operands = [from_numpy(trial.inputs[x]) if isinstance(x, str) else x for x in call.inputs]
    if not wanted:
        return lambda: trial.op(*operands, **call.attrs)

    def work():
        pairs = zip(call.inputs, operands, strict=True)
        leaves = [autodiff.track(x) if name in wanted else x for name, x in pairs]
        results = as_tuple(trial.op(*leaves, **call.attrs))
        autodiff.gradients([(y, y.with_node(None)) for y in results], leaves)

    return work


def in_pytorch(trial, wanted):
    case = Case(trial.id, trial.graph.to_json(), trial.inputs, {}, wanted, {})
    tensors = {name: torch.from_numpy(array) for name, array in trial.inputs.items()}
    leaves = [tensors[name].requires_grad_() for name in wanted]

    def work():
        results = case.evaluate(
            TORCH_OPS, tensors, lambda x, dtype: torch.tensor(x, dtype=getattr(torch, dtype))
        )
        if leaves and (tracked := [y for y in results if y.requires_grad]):
            torch.autograd.grad(tracked, leaves, [y.detach() for y in tracked], allow_unused=True)

    return work


def ratio_to_onnx(trial):
    name, translate = ONNX[trial.op.name]
    (call,) = trial.graph.calls
    attrs = translate(**call.attrs)
    arrays = [trial.inputs[x] if isinstance(x, str) else to_numpy(x) for x in call.inputs]
    feeds = {f"x{at}": x for at, x in enumerate(arrays + attrs.pop("inputs", []))}
    evaluator = ReferenceEvaluator(onnx.helper.make_node(name, list(feeds), ["y"], **attrs))
    ours = in_refflow(trial, [])
    (theirs,) = evaluator.run(None, feeds)
    np.testing.assert_allclose(to_numpy(ours()), theirs, rtol=1e-2, atol=1e-2, err_msg=trial.id)
    return np.divide(*seconds(ours, lambda: evaluator.run(None, feeds)))


def peak_bytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def elements_touched(work):
    """Unlike a time, it does not jump where the data outgrows a cache."""
    with using(engine=(engine := CountingEngine())):
        work()
    return max(engine.elements_read + engine.elements_written, 1)


def measure(op):
    cases = [grown_case(op, elements) for elements in (USUAL, 10 * USUAL)]
    if None in cases:
        return None
    usual, large = (trial_of(op, case, usual_dtype(op, case), 0) for case in cases)
    wanted = usual.question().differentiate
    small_work, large_work = in_refflow(usual, wanted), in_refflow(large, wanted)
    small_work()
    row = {"op": op.name, "memory at 10x": peak_bytes(large_work) / peak_bytes(small_work)}
    row["work at 10x"] = elements_touched(large_work) / elements_touched(small_work)
    row["ms"], row["ms at 10x"] = (seconds(work)[0] * 1e3 for work in (small_work, large_work))
    if op.name in TORCH_OPS.keys() - _QUADRATIC_ADAPTERS:
        with contextlib.suppress(NotImplementedError):
            theirs = in_pytorch(large, wanted)
            theirs()
            row["to PyTorch"] = row["ms at 10x"] / 1e3 / (their_time := seconds(theirs)[0])
            with using(engine=_JIT):
                row["jit, to PyTorch"] = seconds(large_work)[0] / their_time
    if op.name in ONNX:
        row["forward, to ONNX"] = ratio_to_onnx(usual)
    return row


def main(names):
    PyTorchBackend()
    ops = [op for op in declared_ops() if op.name in names or not names]
    rows = sorted(
        filter(None, map(measure, track(ops, "Timing"))), key=lambda row: -row.get("to PyTorch", 0)
    )
    columns = ["ms", "ms at 10x", "work at 10x", "memory at 10x"]
    columns += ["to PyTorch", "jit, to PyTorch", "forward, to ONNX"]
    print(f"| op | {' | '.join(columns)} |")
    for row in rows:
        cells = (f"{row[column]:.2f}" if column in row else "" for column in columns)
        print(f"| {row['op']} | {' | '.join(cells)} |")
    for column in columns[-3:]:
        if ratios := [row[column] for row in rows if column in row]:
            mean = statistics.geometric_mean(ratios)
            print(
                f"{column}: geometric mean {mean:.2f}, worst {max(ratios):.2f}, {len(ratios)} ops"
            )
    print("No free sizes:", *sorted({op.name for op in ops} - {row["op"] for row in rows}))


if __name__ == "__main__":
    main(sys.argv[1:])
