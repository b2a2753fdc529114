"""The numpy engine's shortcuts, against the formulas that they stand in for."""

from functools import partial

import numpy as np
import pytest
from scipy import special

from refflow.core import dtypes
from refflow.core.registry import OPS
from refflow.engines.shortcuts import LARGE, SHORTCUTS
from refflow.runtime.host import from_numpy, to_numpy

random = np.random.default_rng(0)
SPECIALS = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e-42, -1e-42, 1.5, -1.5, 3e38]


def both(name, *operands, **attrs):
    with np.errstate(all="ignore"):
        quick = SHORTCUTS[OPS[name]](*operands, **attrs)
        assert quick is not None
        return quick, OPS[name].formula(*operands, **attrs)


@pytest.mark.parametrize("dtype", [x.accumulator for x in dtypes.ALL], ids=str)
def test_where_selects_the_same_bits(dtype):
    condition = random.random((LARGE, 3)) < 0.5
    pool = SPECIALS if dtype.is_floating_point else [0, 1, 100]
    a, b = (random.choice(pool, shape).astype(dtype.numpy) for shape in [(3, LARGE), (2, 1, 3)])
    numbers = (0.0, -0.0, np.nan) if dtype.is_floating_point else (False, True)
    for pair in [(a.T, b), *((a.T, x) for x in numbers), *((x, b[:, :, ::-1]) for x in numbers)]:
        quick, plain = both("where", condition, *pair)
        assert (quick.dtype, quick.shape) == (plain.dtype, plain.shape)
        assert quick.tobytes() == plain.tobytes()


@pytest.mark.parametrize("axes", [(0,), (-1,), (0, 2), (2, 1), ()])
@pytest.mark.parametrize("keepdims", [False, True])
def test_sums_of_short_rows(axes, keepdims):
    x = random.integers(-9, 9, (LARGE // 8, 5, 7)).astype(np.float32)
    np.testing.assert_array_equal(*both("reduce_sum", x, axes=axes, keepdims=keepdims), strict=True)


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("descending", [False, True])
def test_argsort_keeps_ties_zeros_and_nans_in_order(axis, descending):
    shape = LARGE // 8, 40
    for x in [
        random.choice([*SPECIALS, *random.normal(size=20)], shape).astype(np.float32),
        random.choice([-(2**31), -1, 0, 7, 2**31 - 1], shape).astype(np.int32),
        random.integers(2**64, size=shape, dtype=np.uint64),
        random.normal(size=shape),
    ]:
        found = both("argsort", x, axis=axis, descending=descending)
        np.testing.assert_array_equal(*found, strict=True)
    for pool in (SPECIALS, [np.nan], [2**62, -(2**62), 0]):
        tied = random.choice(pool, shape)
        assert SHORTCUTS[OPS["argsort"]](tied, axis=axis, descending=descending) is None


@pytest.mark.parametrize("dtype", dtypes.FLOATS, ids=str)
def test_a_large_tensor_gets_what_its_elements_get(dtype):
    calls = [OPS["isinf"], OPS["isnan"]]
    for limit in (0, -1.5, 0.1, np.inf, np.nan):
        calls += [lambda x, y=limit, op=op: OPS[op](x, y) for op in ("maximum", "minimum")]
        calls.append(partial(OPS["clip"], low=limit, high=1))
    for call in calls:
        with np.errstate(all="ignore"):
            small, large = (from_numpy(np.tile(SPECIALS, (n, 1)), dtype) for n in (1, LARGE))
        assert call(large).dtype is call(small).dtype
        np.testing.assert_array_equal(
            *(to_numpy(call(x))[-1].astype(float) for x in (small, large))
        )


@pytest.mark.parametrize("name", ["erf", "erfc"])
def test_the_error_functions_are_within_two_ulps_of_scipys_float64(name):
    every_kind = np.arange(0, 2**32, 9973).astype(np.uint32).view(np.float32)
    x = np.concatenate([every_kind, random.uniform(-11, 11, 400_000), SPECIALS], dtype=np.float32)
    quick, plain = both(name, x)
    with np.errstate(all="ignore"):
        exact = getattr(special, name)(x.astype(np.float64))
        assert np.nanmax(abs(quick - exact) / np.spacing(abs(plain))) <= 2
    np.testing.assert_array_equal(np.isnan(quick), np.isnan(x))
    np.testing.assert_array_equal(np.signbit(quick[x == x]), np.signbit(plain[x == x]))


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_a_reshape_copies_short_rows_whole_and_only_if_it_must(dtype):
    x = random.integers(0, 9, (LARGE // 8, 5, 7)).astype(dtype.numpy)
    for view in (x, x[::-1, :, 1:4], x.swapaxes(0, 1), np.broadcast_to(x[:1], x.shape)):
        quick, plain = both("reshape", view, shape=(-1, 5))
        np.testing.assert_array_equal(quick, plain, strict=True)
        assert np.shares_memory(quick, x) == np.shares_memory(plain, x)
