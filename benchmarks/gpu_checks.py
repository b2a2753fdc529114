"""Compares the CUDA engine with the numpy engine on random shapes, strides and dtypes.

The data are small whole numbers, so every sum is exact in any order and the results must be equal.
"""

import argparse
import sys

import numpy as np

from refflow.core import dtypes
from refflow.core.context import using
from refflow.core.op import as_tuple
from refflow.core.registry import OPS
from refflow.dist.layout import Layout, Placement
from refflow.engines.loading import load_engine
from refflow.ops.shape.shaping import as_dtype, swap_axes
from refflow.ops.shape.slicing import narrow
from refflow.runtime.host import from_numpy, to_numpy
from refflow.runtime.movement import box


class Sampler:
    """Draws the same tensors and attributes on each engine."""

    def __init__(self, seed, elements):
        self.random, self.elements = np.random.default_rng(seed), elements
        self.dtype = self.pick(dtypes.NUMBERS + dtypes.FLOATS[2:] * 2)

    def pick(self, items):
        return items[self.random.integers(len(items))]

    def shape(self, ndim=None):
        shares = self.random.dirichlet([0.7] * (ndim or self.random.integers(1, 6)))
        return tuple(int(self.elements**share) for share in shares)

    def tensor(self, shape, dtype=None, low=-3, high=4):
        """It is contiguous, transposed, or reversed along an axis."""
        dtype = dtype or self.dtype
        array = self.random.integers(low if dtype.is_signed else 0, high, shape)
        axis, way = int(self.random.integers(len(shape))), self.random.integers(3)
        if way == 0:
            return swap_axes(from_numpy(array.swapaxes(axis, -1), dtype), axis, -1)
        x = from_numpy(array, dtype)
        return narrow(x, axis, shape[axis] - 1, shape[axis], -1) if way == 1 else x

    def with_axis(self):
        x = self.tensor(self.shape())
        return x, int(self.random.integers(x.ndim))

    def indices(self, shape, size):
        return self.tensor(shape, dtypes.int64, 0, size)


def chain(draw):
    shape = draw.shape()
    x, y = (draw.tensor([draw.pick([1, n, n]) for n in shape]) for _ in range(2))
    product = x * y
    return OPS["where"](product > x, product + 1, OPS["maximum"](x, y)), product


def reduction(draw):
    x = draw.tensor(draw.shape())
    axes = tuple(axis for axis in range(x.ndim) if draw.pick([True, False]))
    op = OPS[draw.pick(["reduce_sum", "reduce_max", "reduce_min"])]
    return op(x * x - x, axes=axes, keepdims=draw.pick([True, False]))


def rows(draw):
    x = draw.tensor(draw.shape())
    top = OPS["reduce_max"](x + 1, axes=(-1,), keepdims=True)
    total = OPS["reduce_sum"](top - x, axes=(-1,), keepdims=True)
    return OPS["minimum"](total, x + top), top, total + 1


def ordering(draw):
    x, axis = draw.with_axis()
    order = OPS["argsort"](x, axis=axis, descending=draw.pick([True, False]))
    return order, OPS["argmax"](x, axis=axis), OPS["argmin"](x, axis=axis)


def scans(draw):
    x, axis = draw.with_axis()
    signs = 2 * as_dtype(x > 0, dtypes.float32) - 1
    return OPS["cumsum"](x, axis=axis), OPS["cumprod"](signs, axis=axis), OPS["flat_nonzero"](x > 1)


def gathers(draw):
    x, axis = draw.with_axis()
    size = x.shape[axis]
    along, flat = draw.indices(x.shape, size), draw.indices((size,), size)
    return (
        OPS["gather"](x, flat, axis=axis),
        OPS["gather_along"](x, along, axis=axis),
        OPS["segment_sum"](x, flat, axis=axis, size=size + 1),
        OPS["scatter_sum_along"](x, along, axis=axis, size=size),
        OPS["last_writer"](along, axis=axis, size=size),
    )


def products(draw):
    *batch, m, k, n = draw.shape(draw.pick([3, 3, 4, 5]))
    dtype = draw.pick(OPS["matmul"].dtypes)
    return draw.tensor((*batch, m, k), dtype) @ draw.tensor(
        (*batch[draw.pick([0, 1]) :], k, n), dtype
    )


def boxing(draw):
    x, axis = draw.with_axis()
    placement = Placement.of("cuda", range(3))
    for sbp in (f"S{axis}", "P", "S0"):
        x = box(x, Layout.of(placement, [sbp])) * 2
    return x


PROGRAMS = [chain, reduction, rows, ordering, scans, gathers, products, boxing]


def results(program, engine, seed, elements):
    with using(engine=load_engine(engine)):
        return [to_numpy(y) for y in as_tuple(program(Sampler(seed, elements)))]


def mismatches(seeds, elements):
    for seed in seeds:
        for program in PROGRAMS:
            got, wanted = (results(program, name, seed, elements) for name in ("cuda", "numpy"))
            for position, (a, b) in enumerate(zip(got, wanted, strict=True)):
                if a.dtype != b.dtype or not np.array_equal(a, b):
                    yield f"{program.__name__} {seed}: result {position}, {b.dtype}{b.shape}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--elements", type=int, default=1_000_000, help="in each tensor")
    parser.add_argument("--seeds", type=int, nargs=2, default=[0, 10], metavar=("FIRST", "STOP"))
    options = parser.parse_args()
    found = list(mismatches(range(*options.seeds), options.elements))
    print(*found, f"{len(found)} mismatches", sep="\n")
    sys.exit(bool(found))
