"""Counts the kernels that the suite makes the CUDA engine compile, and checks each launch.

It needs no GPU and compiles nothing: every tensor reads as zeros.
"""

import argparse
from collections import Counter

import numpy as np

from conformance.cases.evaluate import Interpreter, global_value
from conformance.cases.pieces import gradient_layout
from conformance.goldens.suite import Selection
from conformance.goldens.tiers import Stored, cases_in, recipe_named
from refflow.core.context import using
from refflow.core.errors import OpError
from refflow.core.value import Value
from refflow.dist.transport import Transport
from refflow.engines.cuda import arrays, codegen, fusion, gpu
from refflow.engines.cuda.compiler import parameter_types
from refflow.engines.cuda.engine import DeviceArray
from refflow.engines.cuda.kernels import THREADS, Buffer, Device
from refflow.engines.loading import load_engine
from refflow.io.expected import parts_of

MOST_BLOCKS = 2**31 - 1
MOST_ARGUMENT_BYTES = 32_764
"""Since CUDA 12.1, on every GPU that CUDA 13 serves. It was 4,096 before."""


class DryGpu(Device):
    """It has no memory, and refuses the launches that the driver would."""

    runs_before_fusing = gpu.RUNS_BEFORE_FUSING

    def __init__(self):
        self.parameters, self.launches = {}, Counter()

    def allocate(self, size):
        return Buffer(self, 0)

    def free(self, address):
        pass

    def upload(self, buffer, array):
        pass

    def download(self, buffer, start, array):
        array.fill(0)

    def launch(self, kernel, blocks, threads, arguments):
        assert 0 < blocks <= MOST_BLOCKS and 0 < threads <= THREADS, (blocks, threads)
        assert 8 * len(arguments) <= MOST_ARGUMENT_BYTES, len(arguments)
        assert all(-(2**63) <= x < 2**63 for x in arguments if isinstance(x, int))
        types = parameter_types(arguments)
        assert self.parameters.setdefault(kernel, types) == types
        self.launches[kernel] += 1

    def export(self, buffer):
        return 0


def install():
    """Call it before the engine is loaded."""
    gpu.Gpu = DryGpu
    return arrays.device()


def blank(type, layout=None):
    if layout is None:
        return Value(DeviceArray(arrays.Node.of(arrays.View.empty(*type))), type)
    shapes = {
        rank: [stop - start for start, stop in region]
        for ranks, region in parts_of(type.shape, layout)
        for rank in ranks
    }
    pieces = {rank: np.empty(shape, type.dtype.numpy) for rank, shape in shapes.items()}
    return global_value(pieces, type, layout)


def finish(values):
    for y in values:
        for data in y.shards.values() if y.layout else [y.data]:
            if (
                isinstance(data, DeviceArray)
                and not (view := fusion.computed(data.node)).is_contiguous
            ):
                fusion.contiguous(arrays.Node.of(view))


def run(entry):
    """As the backend would, but for the copies to and from the host."""
    if isinstance(entry, Stored):
        golden = entry.golden()
        differentiate = golden.gradients
    else:
        question = recipe_named(entry.id).question(entry.seed)
        golden, differentiate = question.golden, question.differentiate
    if golden.is_refused:  # perhaps for its data, which is not here
        raise OpError("the case must be refused")
    graph, interpreter = golden.graph, Interpreter(golden.layouts)
    feeds = {k: blank(x, golden.layouts.get(f"input/{k}")) for k, x in graph.inputs.items()}
    outputs = interpreter.forward(graph, feeds, differentiate)
    seeds = [(y, blank(y.type, y.layout and gradient_layout(y.layout))) for y in outputs if y.node]
    finish([*outputs, *(interpreter.gradients(seeds).values() if seeds else ())])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tiers", nargs="+", choices=["quick", "full"], help="full: its large cases")
    parser.add_argument("--op", action="append", default=[])
    parser.add_argument("--every", type=int, default=1, help="take one case in so many")
    options = parser.parse_args()
    dry = install()
    for tier in options.tiers:
        entries = [
            x for x in cases_in(tier, None, Selection(ops=tuple(options.op))) if x.tier == tier
        ]
        entries, refused = entries[:: options.every], 0
        with using(engine=load_engine("cuda"), transport=Transport()):
            for entry in entries:
                try:
                    run(entry)
                except OpError as error:
                    assert "no kernel" not in str(error), f"{entry.id}: {error}"
                    refused += 1
        print(
            f"After {len(entries):,} cases of {tier}, {refused:,} of them refused: "
            f"{len(dry.launches):,} kernels in {dry.launches.total():,} launches; "
            f"{codegen.fused_kernel.cache_info().currsize:,} row kernels were written"
        )


if __name__ == "__main__":
    main()
