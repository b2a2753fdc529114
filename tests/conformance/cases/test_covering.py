"""Of many drawn cases, the tier keeps those that bring new conditions together."""

import itertools
import random

from conformance.cases.large.point import Point
from conformance.cases.series import points_of
from conformance.cases.series.covering import covering
from conformance.goldens.tiers import entry_of, planned
from refflow.core import registry


def softmax(changes):
    return Point.named(f"softmax/float32/rows/{changes}")


def chosen(drawn, known=(), budget=100):
    return covering(drawn, known, budget, random.Random(0))


def test_a_case_like_a_known_one_is_left_out():
    twins, other = [softmax(f"n={n}") for n in range(301, 401, 2)], softmax("n=5000")
    assert chosen([*twins, other], known=[softmax("n=411")]) == [other]


def test_the_cheaper_of_two_alike_cases_is_kept():
    assert chosen([softmax("n=501"), softmax("n=301")] * 20) == [softmax("n=301")]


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


def test_few_of_an_ordinary_op_s_cases_prove_useless():
    goldens = [case.golden() for case in planned(0, "layer_norm") if case.cost < 2][::4]
    assert len(goldens) > 50
    assert goldens.count(None) < len(goldens) / 10


def test_a_recurrence_of_hundreds_of_steps_keeps_a_useful_bound():
    (loss,) = entry_of(Point.named("ctc_loss/float32/conformer/gradients=,"), 0).golden().outputs
    assert (loss.typical < 0.1).all()
