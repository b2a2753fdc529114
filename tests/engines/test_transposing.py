"""Arrays that lie crosswise in memory give what numpy gives."""

import itertools

import numpy as np
import pytest

from refflow.core.dtypes import float16, float32
from refflow.core.value import TensorType
from refflow.engines import transposing
from refflow.engines.base import Patch
from refflow.engines.host import NumpyEngine
from refflow.ops.shape.shaping import swap_axes
from refflow.runtime.host import from_numpy, to_numpy

random = np.random.default_rng(0)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_copy_has_the_same_elements(order):
    x = random.integers(999, size=(3, 601, 530)).transpose(order)[::-1]
    other = np.empty(x.shape)
    found = transposing.aligned(x, other)
    np.testing.assert_array_equal(found, x, strict=True)
    assert (found is not x) == (order[-1] == 1)


def test_a_loop_takes_a_transposed_operand():
    a, b = random.normal(size=(2, 1500, 1500))
    found = from_numpy(a) - swap_axes(from_numpy(b), 0, 1)
    np.testing.assert_array_equal(to_numpy(found), a - b.T)


@pytest.mark.parametrize("dtype", [float16, float32], ids=str)
def test_transposed_parts_are_assembled_in_row_major_order(dtype):
    a, b, c = random.integers(99, size=(3, 300, 300)).astype(dtype.numpy)
    top, bottom = (slice(0, 300), slice(None)), (slice(400, 700), slice(None))
    patches = [Patch(top, a.T, False), Patch(top, b, True), Patch(bottom, c.T, False)]
    found = NumpyEngine().assemble(TensorType((700, 300), dtype), patches, has_gaps=True)
    expected = np.concatenate([a.T + b, np.zeros((100, 300), dtype.numpy), c.T])
    np.testing.assert_array_equal(found, expected, strict=True)
    assert found.flags.c_contiguous
