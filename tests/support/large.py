"""Lets small tensors take the paths of large ones."""

import math
from contextlib import contextmanager

import pytest

from refflow.core.autodiff import Node
from refflow.engines import large, splitting
from refflow.engines.loops import blockwise, loop
from refflow.runtime.graph import fusing


@contextmanager
def as_if_large(is_fused=True, block_bytes=64):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(large, "LARGE", 4)
        patch.setattr(Node, "large", 4)
        patch.setattr(Node, "has_nested", False)
        patch.setattr(splitting, "PIECE", 8)
        patch.setattr(splitting, "_QUICK_PIECE", 16)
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


def assert_same_bits(got, wanted, label=""):
    """But for the sign and the payload of a NaN."""
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), label
    is_number = wanted == wanted
    assert ((got == got) == is_number).all(), label
    assert got[is_number].tobytes() == wanted[is_number].tobytes(), label
