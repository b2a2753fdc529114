import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from refflow.debug.relations import Grade, relate

WHOLE = np.random.default_rng(0).standard_normal((6, 4))
OTHER = np.random.default_rng(1).standard_normal((6, 4))


@pytest.mark.parametrize(
    ("parts", "form", "scale", "order"),
    [
        ([WHOLE, WHOLE], "equal", 1, ""),
        ([2 * WHOLE, 2 * WHOLE], "equal", 2, ""),
        ([WHOLE[:, :3], WHOLE[:, 3:]], "pieces", 1, ""),
        ([WHOLE[::2] / 2, WHOLE[1::2] / 2], "pieces", 0.5, "interleaved"),
        ([WHOLE[:3], WHOLE[:3]], "pieces", 1, "same"),
        ([WHOLE[:4], WHOLE[2:]], "pieces", 1, "repeated"),
        ([WHOLE[:2], WHOLE[3:]], "pieces", 1, "incomplete"),
        ([WHOLE[::-1], WHOLE[::-1]], "pieces", 1, "permuted"),
        ([WHOLE.ravel()[:13], np.append(WHOLE.ravel()[13:], [0, 0])], "elements", 1, ""),
        ([np.pad(WHOLE, [(0, 2), (0, 0)])] * 2, "equal", 1, ""),
        ([OTHER, WHOLE - OTHER], "sum", 1, ""),
        ([WHOLE + OTHER, WHOLE - OTHER], "mean", 1, ""),
        ([WHOLE, OTHER], "drift", 1, ""),
        ([OTHER[:3], OTHER[3:]], "none", 1, ""),
        ([WHOLE * np.nan, WHOLE * np.nan], "none", 1, ""),
    ],
)
def test_each_relation_is_told_from_the_others(parts, form, scale, order):
    found = relate(parts, WHOLE, 2, 1e-5)
    assert (found.form, found.scale, found.order) == (form, pytest.approx(scale), order)


@given(st.permutations(range(6)), st.integers(1, 5), st.booleans())
def test_rows_in_any_order_are_found_through_rounding_and_a_wrong_one_is_not(rows, cut, is_spoilt):
    joined = WHOLE[rows].astype(np.float32).astype(np.float64)
    joined[0, 0] += 0.01 * is_spoilt
    found = relate(np.split(joined, [cut]), WHOLE, 2, 1e-5)
    assert found.grade == (Grade.LOST if is_spoilt else Grade.EXACT)
    assert is_spoilt or np.concatenate(found.rows).tolist() == rows
