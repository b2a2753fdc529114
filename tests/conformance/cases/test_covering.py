"""Of many drawn cases, the tier keeps those that bring new conditions together."""

import itertools
import random

from support.checks import checked

from conformance.cases.large.point import Point
from conformance.cases.series import points_of
from conformance.cases.series.covering import covering
from conformance.goldens.tiers import entry_of
from refflow.core import registry


def softmax(changes):
    return Point.named(f"softmax/float32/rows/{changes}")


def chosen(drawn, known=(), budget=100):
    return covering(drawn, known, budget, random.Random(0))


def test_a_case_like_a_known_one_is_left_out():
    twins, other = [softmax(f"n={n}") for n in range(301, 331, 2)], softmax("n=5000")
    assert chosen([*twins, other], known=[softmax("n=333")]) == [other]


def test_the_cheaper_of_two_alike_cases_is_kept():
    assert chosen([softmax("n=331"), softmax("n=301")] * 20) == [softmax("n=301")]


def test_no_case_is_added_once_the_budget_is_spent():
    drawn = [softmax(f"n={2**power + odd}") for power in range(6, 14) for odd in (0, 1, 2)]
    kept = chosen(drawn, budget=5)
    assert sum(x.cost for x in kept[:-1]) < 5 <= sum(x.cost for x in kept)


def test_any_three_settings_meet_in_every_way():
    def switches(point):
        attrs = point.case.attrs
        flags = [attrs[name] for name in ("ceil_mode", "count_include_pad", "channels_last")]
        return *flags, attrs["divisor"] is None, point.dtype.is_half

    found = list(map(switches, points_of(registry.find("avg_pool"), 3)))
    for three in itertools.combinations(range(5), 3):
        assert len({tuple(own[at] for at in three) for own in found}) == 8


def test_a_case_that_could_accuse_a_right_backend_is_counted_as_left_out(tmp_path):
    fair, unfair = (
        f"layer_norm/float32/affine/features=64+data={x}" for x in ("wide", "near-limit")
    )
    result, cases = checked(tmp_path, "--backend", "numpy", "--case", fair, "--case", unfair)
    assert list(cases) == [f"{fair},"]
    assert not result.stderr
    assert "1 left out" in result.stdout


def test_a_recurrence_of_hundreds_of_steps_keeps_a_useful_bound():
    (loss,) = entry_of(Point.named("ctc_loss/float32/conformer/gradients=,"), 0).golden().outputs
    assert (loss.typical < 0.1).all()
