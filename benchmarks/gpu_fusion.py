"""Checks that a chain gives the same bits step by step as it does fused, and that it gets fused."""

import sys
import time

import numpy as np
from gpu_checks import mismatches

from refflow.core import dtypes
from refflow.core.context import using
from refflow.core.op import as_tuple
from refflow.core.registry import OPS
from refflow.engines.cuda.arrays import device
from refflow.engines.loading import load_engine
from refflow.ops.shape.shaping import swap_axes
from refflow.runtime.host import from_numpy, to_numpy

NEVER = 10**9
CHAINS = {
    "softmax across rows": lambda x, y: OPS["softmax"](swap_axes(x, 0, 1)),
    "a total that is kept": lambda x, y: (
        t := OPS["reduce_sum"](x * y, axes=(1,), keepdims=True),
        x / t,
    ),
    "a sum in segments": lambda x, y: OPS["reduce_sum"](OPS["maximum"](x, 0.1) * y),
    "a subnormal that a sum could take unrounded": lambda x, y: OPS["exp"](x - 95) + y * 1e-42,
}
MORE_CHAINS = {
    "layer_norm": lambda x, y: OPS["layer_norm"](x + y),
    "gelu": lambda x, y: OPS["gelu"](x) + OPS["tanh"](y) + OPS["sinh"](x),
    "columns": lambda x, y: OPS["reduce_mean"](OPS["erf"](x) * y, axes=(0,)),
    "adam": lambda x, y: OPS["adam_update"](x, y, x, y * y, 0.01, 0.5, 0.25),
}


def operands(shape, dtype):
    return [from_numpy(x, dtype) for x in np.random.default_rng(0).standard_normal((2, *shape))]


def bits(chain, given, runs_before_fusing):
    device().runs_before_fusing = runs_before_fusing
    return [to_numpy(y).tobytes() for y in reversed(as_tuple(chain(*given)))]


def check_bits(chains, shape, kinds):
    for name, chain in chains.items():
        for dtype in kinds:
            given = operands(shape, dtype)
            assert bits(chain, given, NEVER) == bits(chain, given, 0), f"{name} in {dtype.name}"
    print(f"{len(chains)} chains have the same bits fused as step by step")


def check_random_programs(seeds, elements):
    device().runs_before_fusing = NEVER
    assert not (found := list(mismatches(range(seeds), elements))), found
    print("Random programs, step by step: equal to the numpy engine's")


def check_that_repeats_get_fused(seconds=120):
    gpu, launches, start = device(), [], time.monotonic()
    launch, given = gpu.launch, operands((3, 5), dtypes.float32)
    gpu.launch = lambda *arguments: (launches.append(None), launch(*arguments))
    while len(launches) != 1:
        assert time.monotonic() < start + seconds, "a repeated chain was never fused"
        launches.clear()
        bits(lambda x, y: x * y - y, given, 2)
    print(f"A repeated chain is one launch after {time.monotonic() - start:.1f} s")


if __name__ == "__main__":
    with using(engine=load_engine("cuda")):
        if "--tiny" in sys.argv:
            check_bits(CHAINS, (70, 90), [dtypes.float16, dtypes.float32])
            check_random_programs(1, 300)
        else:
            check_bits(CHAINS | MORE_CHAINS, (1001, 1003), dtypes.FLOATS)
            check_random_programs(5, 10**6)
        check_that_repeats_get_fused()
