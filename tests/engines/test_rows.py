"""Primitives on arrays that are really large, against their formulas."""

import numpy as np
import pytest
from support.large import assert_same_bits

from refflow.core.dtypes import of_array
from refflow.core.registry import OPS
from refflow.core.value import TensorType, Value
from refflow.engines import threads

random = np.random.default_rng(0)


def run(name, *arrays, **attrs):
    """It gives the same bits on any number of threads."""
    values = [Value(x, TensorType(x.shape, of_array(x))) for x in arrays]
    found = []
    for count in (1, 2, 5):
        with threads.limited(count):
            found.append(OPS[name](*values, **attrs).array)
        assert_same_bits(found[-1], found[0], name)
    return found[0], np.asarray(OPS[name].formula(*arrays, **attrs))


def layouts(*shape):
    x = random.uniform(0.999, 1.001, shape).astype(np.float32)
    return x, np.asfortranarray(x), x[::-1], np.broadcast_to(x[:1], shape)


@pytest.mark.parametrize("shape", [(3, 70, 3001), (300, 700, 3), (3001, 2, 130)], ids=str)
def test_reductions(shape):
    for x in layouts(*shape):
        for axes in (None, (0,), (1,), (-1,), (1, 2), (0, 2)):
            got, _ = run("reduce_sum", x, axes=axes, keepdims=axes == (1,))
            np.testing.assert_allclose(
                got, x.sum(axes, float, keepdims=axes == (1,)), 3001 * 2**-24
            )
            assert_same_bits(*run("reduce_max", x, axes=axes, keepdims=axes != (1,)))


@pytest.mark.parametrize("name", ["cumsum", "cumprod", "argmax"])
def test_ops_along_an_axis(name):
    for x in layouts(5, 200, 300):
        for axis in range(3):
            assert_same_bits(*run(name, x, axis=axis))


@pytest.mark.parametrize(("rows", "length"), [(900, 300), (50, 5000), (90_000, 3)])
def test_lookups_and_their_sums(rows, length):
    x = random.normal(size=(rows, length)).astype(np.float32)
    x[::7] = -0.0
    index = np.where(random.random(rows) < 0.3, 3, random.integers(0, rows // 2, rows))
    assert_same_bits(*run("gather", x, index, axis=0))
    assert_same_bits(*run("segment_sum", x, index, size=rows, axis=0))
    for name, attrs in (("gather", {}), ("segment_sum", {"size": rows})):
        with pytest.raises(IndexError):
            run(name, x, np.r_[index[1:], rows], axis=0, **attrs)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
def test_narrow_parts_are_joined(dtype):
    x = random.integers(0, 99, (140_000, 12)).astype(dtype)
    parts = x[:, :1], x[:, 1:3], x[:, 3:6], x[:, ::5], x[:, :0], x[:, 4:]
    assert_same_bits(*run("concat", *parts, axis=-1))


def test_a_sum_at_one_index_or_into_nothing():
    x = random.normal(size=2**17).astype(np.float32)
    assert_same_bits(*run("segment_sum", x, np.array(2), size=4, axis=1))
    index = np.zeros(2**17, np.int64)
    assert_same_bits(*run("segment_sum", np.ones((2, 2**17, 0)), index, size=3, axis=1))
