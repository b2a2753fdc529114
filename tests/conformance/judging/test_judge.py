"""What the judge leaves free, what it does not, and what its reports say."""

from dataclasses import replace
from functools import cache
from xml.etree import ElementTree

import numpy as np
import pytest

from conformance.backends.refflow_engines import NumpyBackend
from conformance.cases.pieces import cut
from conformance.goldens.suite import stored_cases
from conformance.judging.judge import Answer, judge
from conformance.reports import Report, terminal
from conformance.reports.junit import to_junit
from conformance.reports.page import to_html
from conformance.running.protocol import InProcess


@cache
def every_case():
    return {case.id: case for case in stored_cases()}


def answered(case_id):
    golden = every_case()[case_id].load()
    return golden, {
        k: np.array(x) for k, x in InProcess(NumpyBackend()).ask(golden).tensors.items()
    }


def faults(golden, tensors):
    return [fault.message for fault in judge(golden, Answer("ok", tensors=tensors)).faults]


def test_the_summands_of_a_partial_value_are_free_but_not_their_sum():
    golden, got = answered("boxing/float32/even+on4-B-to-on4-P")
    got["output/0@1"], got["output/0@2"] = 2 * got["output/0@0"], -2 * got["output/0@0"]
    assert faults(golden, got) == []
    got["output/0@3"][5, 2] = 1
    assert "the worst is [5, 2] summed over ranks [0, 1, 2, 3]" in faults(golden, got)[0]


def test_given_summands_are_unequal_of_mixed_sign_and_exact_in_any_order():
    golden, _ = answered("boxing/float32/even+on4-P-to-on4-B")
    x = golden.inputs["x"]
    a, b, c, d = cut(x, golden.layouts["input/x"]).values()
    assert ((a + b) + (c + d) == x).all() and (((d + b) + c) + a == x).all()
    assert (b / x).min() < 0 < (b / x).max()


def test_a_failure_names_its_rank_and_maps_its_errors():
    golden, got = answered("boxing/float32/even+on4-S0-to-on4-B")
    got["output/0@2"][6:, 1] = np.nan
    (fault,) = judge(golden, Answer("ok", tensors=got)).faults
    assert (fault.result, fault.index, fault.ranks) == ("output/0", [6, 1], [2])
    assert fault.map == ["...."] * 6 + [".#.."] * 2


def test_ties_may_swap_but_positions_must_stay_right():
    case_id = next(k for k in every_case() if k.startswith("argsort/float32/ties"))
    golden, got = answered(case_id)
    x, attrs = golden.inputs["x"], golden.graph.calls[0].attrs
    backward = np.flip(x, attrs["axis"]) * (-1 if attrs["descending"] else 1)
    last_first = x.shape[attrs["axis"]] - 1 - backward.argsort(attrs["axis"], kind="stable")
    assert (last_first != got["output/0"]).any()
    assert faults(golden, {"output/0": last_first}) == []
    assert (
        "points at the wrong value"
        in faults(golden, {"output/0": np.flip(last_first, attrs["axis"])})[0]
    )
    assert "twice" in faults(golden, {"output/0": 0 * last_first})[0]


@pytest.mark.parametrize("seed", range(3))
def test_another_generator_passes_and_another_law_does_not(seed):
    golden, got = answered("random_uniform/float32/matrix+5to1025")
    draws = np.random.default_rng(seed).random(got["output/0"].shape, np.float32)
    assert faults(golden, {"output/0": draws}) == []
    assert "another distribution" in faults(golden, {"output/0": draws**1.3})[0]
    assert "outside its range" in faults(golden, {"output/0": np.minimum(draws + 0.001, 1)})[0]


def test_any_dropout_mask_passes_if_the_gradient_follows_it():
    golden, _ = answered("dropout/float32/matrix+7to1025")
    x, dy = golden.inputs["x"], golden.cotangents[0]
    factor = (np.random.default_rng(0).random(x.shape) > 0.3) / np.float32(0.7)
    assert faults(golden, {"output/0": x * factor, "gradient/x": dy * factor}) == []
    (fault,) = faults(golden, {"output/0": x * factor, "gradient/x": dy * factor[::-1]})
    assert fault.startswith("gradient/x is wrong")


def test_a_mask_shows_in_the_gradient_where_the_operand_is_zero():
    golden, got = answered("dropout/float32/wide_and_deep-forward23")
    assert (golden.inputs["x"] == 0).any()
    assert faults(golden, got) == []


def test_errors_within_the_worst_case_still_fail_in_the_mean_square():
    golden, got = answered("matmul/float32/matrices+7to1025")
    y = golden.outputs[0]
    got["output/0"] = (y.value + y.bound / 10).astype(np.float32)
    assert "root mean square" in faults(golden, got)[0]
    assert faults(replace(golden, outputs=[replace(y, typical=None)]), got) == []


def test_a_backends_text_stays_text():
    text = '<script>alert("x")</script> ]]> &amp; \x00\x1b[2J \ud800'
    golden, _ = answered("exp/float32/matrix")
    verdicts = [judge(golden, Answer(status, text)) for status in ("crashed", "unsupported")]
    verdicts.append(replace(verdicts[0], id='"><img src=x>/<b>/c'))
    report = Report("<i>name", verdicts, ["refflow", "check"])
    page = to_html(report).encode()
    assert not any(markup in page for markup in (b"<script>alert", b"<img", b"<i>", b"<b>"))
    assert b"&lt;script&gt;alert" in page
    (suite,) = ElementTree.fromstring(to_junit(report).encode())
    assert (suite.get("errors"), suite.get("skipped")) == ("2", "1")
    assert suite.find("testcase/error").get("message").startswith('<script>alert("x")</script> ]]>')
    assert "\x1b" not in "".join(terminal.lines_of(report, is_verbose=True))


def test_the_matrix_keeps_a_wrong_gradient_apart_from_right_values():
    golden, got = answered("exp/float32/matrix")
    got["gradient/x"] *= 2
    page = to_html(Report("b", [judge(golden, Answer("ok", tensors=got))], ["refflow", "check"]))
    assert page.index('<td class="passed') < page.index('<td class="failed')
    assert "refflow check --case exp/float32/matrix" in page
