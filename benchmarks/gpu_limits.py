"""Checks the CUDA engine's random values, and what only a large GPU can show, unless `--tiny`."""

import sys

import numpy as np

from refflow.core import dtypes
from refflow.core.context import using
from refflow.core.errors import RefflowError
from refflow.core.registry import OPS
from refflow.engines.loading import load_engine
from refflow.ops.shape.shaping import full
from refflow.runtime.graph.compiler import Compiled
from refflow.runtime.host import from_numpy, to_numpy


def drawn(engine, op, shape, dtype):
    with using(engine=load_engine(engine)):
        draw = Compiled(lambda feeds: op(full(shape, 0, dtype), feeds["key"], **LAWS[op.name]))
        # From its second call on, it runs as a compiled graph.
        return [to_numpy(draw({"key": from_numpy(key, dtypes.int64)})) for key in range(3)]


LAWS = {
    "random_uniform": {"low": -0.3, "high": 1.4},
    "random_normal": {"mean": 0.3, "std": 1.7},
    "truncated_normal": {"mean": 0.3, "std": 1.7},
}


def check_random_values(shape, kinds):
    for name in LAWS:
        for dtype in kinds:
            got, wanted = (drawn(engine, OPS[name], shape, dtype) for engine in ("cuda", "numpy"))
            np.testing.assert_array_equal(got, wanted, f"{name} in {dtype.name}")
    print("Random values: equal to the numpy engine's")


def check_positions(size):
    positions = OPS["iota"](size=size)
    low_bytes = OPS["cast"](positions, dtype=dtypes.uint8)
    assert to_numpy(OPS["gather"](low_bytes, from_numpy(size - 1))) == (size - 1) % 256
    assert to_numpy(OPS["reduce_sum"](positions)) == size * (size - 1) // 2
    assert to_numpy(OPS["argmax"](positions, axis=0)) == size - 1
    print(f"{size:,} elements: right")


def check_a_full_gpu():
    try:
        OPS["iota"](size=2**40)
    except RefflowError as error:
        print(f"Past the memory: {error}")
    else:
        raise AssertionError("8 TiB were allocated")


if __name__ == "__main__":
    is_tiny = "--tiny" in sys.argv
    if is_tiny:
        check_random_values((40, 41), [dtypes.float64])
    else:
        check_random_values((1000, 1001), dtypes.FLOATS)
    with using(engine=load_engine("cuda")):
        check_positions(1003 if is_tiny else 2**31 + 2**20 + 3)
        check_a_full_gpu()
