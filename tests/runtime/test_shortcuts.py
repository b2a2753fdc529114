"""The numpy engine's shortcuts, against the formulas that they stand in for."""

import numpy as np
import pytest
from scipy import special

from refflow.core import dtypes
from refflow.core.registry import OPS
from refflow.engines.shortcuts import LARGE, SHORTCUTS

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
    x = random.choice([*SPECIALS, *random.normal(size=20)], (LARGE // 8, 40)).astype(np.float32)
    np.testing.assert_array_equal(
        *both("argsort", x, axis=axis, descending=descending), strict=True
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
