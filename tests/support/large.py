"""Lets small tensors take the paths of large ones."""

import math
from contextlib import contextmanager

import pytest

from refflow.core import autodiff
from refflow.core.autodiff import Node
from refflow.core.op import as_tuple
from refflow.engines import host, large, splitting
from refflow.engines.loops import blockwise, loop
from refflow.runtime.graph import fusing
from refflow.runtime.host import from_numpy, to_numpy
from support.trials import operands


@contextmanager
def as_if_large(is_fused=True, block_bytes=64, piece=8):
    """Sums take another order, unless a `piece` holds the whole tensor."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(large, "LARGE", 4)
        patch.setattr(host, "_SHORTCUTS_FROM", 4)
        patch.setattr(Node, "large", 4)
        patch.setattr(Node, "has_nested", False)
        patch.setattr(splitting, "PIECE", piece)
        patch.setattr(splitting, "_QUICK_PIECE", 2 * piece)
        patch.setattr(splitting, "_LONG_RUN", 1)
        patch.setattr(blockwise, "BLOCK_BYTES", block_bytes)
        patch.setattr(blockwise, "LEAST_SHARE", 4)
        patch.setattr(loop, "WORTH_SHARING", 0)
        patch.setattr(fusing, "WORTH_TRACING", 0 if is_fused else math.inf)
        patch.setattr(fusing, "_plans", type(fusing._plans)())
        large._loop.cache_clear()
        try:
            yield
        finally:
            large._loop.cache_clear()


def results_and_gradients(trial, reshaped=lambda array: array):
    """Each input has a term in its gradient already."""
    wanted = trial.question().differentiate
    values = {name: from_numpy(reshaped(x)) for name, x in trial.inputs.items()}
    values |= {name: autodiff.track(values[name]) for name in wanted}
    inputs, attrs = operands(trial, values)
    results = as_tuple(trial.op(*inputs, **attrs))
    leaves = [values[name] for name in wanted]
    gradients = autodiff.gradients([(x, x.with_node(None)) for x in (*leaves, *results)], leaves)
    return [to_numpy(x) for x in (*results, *gradients)]


def assert_same_bits(got, wanted, label=""):
    """But for the sign and the payload of a NaN."""
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), label
    is_number = wanted == wanted
    assert ((got == got) == is_number).all(), label
    assert got[is_number].tobytes() == wanted[is_number].tobytes(), label
