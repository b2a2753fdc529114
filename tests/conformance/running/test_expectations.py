"""Lists of known failures and baselines, as people save them."""

import json
from pathlib import Path

import pytest

from conformance import backends
from conformance.judging.verdicts import Fault, Verdict
from conformance.running.expectations import Expectations, ExpectedFailures, as_expected_failures
from refflow.core.errors import FormatError, RefflowError

LARGE = "reduce_sum/float32/all/n=65537+axes=0,"
IDS = ["exp/float32/0d", "sort/float16/nan+wide", LARGE, "exp/float32/0dx", "expand/float32/0d"]
LINES = ["exp/float32/0d", "sort/*/nan*", LARGE]


def listed(folder, content):
    (folder / "known.txt").write_bytes(content)
    known = ExpectedFailures(folder / "known.txt")
    return [case_id for case_id in IDS if case_id in known]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "form", ["{}\n", " {}\xa0\t# é\r\n\r\n", "{}\r", '"{}",\n', "- `{}`\n", "FAILED {}\n", "{};;\n"]
)
def test_a_list_means_the_same_however_it_is_saved(tmp_path, form, encoding):
    assert listed(tmp_path, "".join(map(form.format, LINES)).encode(encoding)) == IDS[:3]


def test_a_bare_word_is_an_op_or_a_dtype(tmp_path):
    assert listed(tmp_path, b"exp\nfloat16") == [IDS[0], IDS[1], IDS[3]]


@pytest.mark.parametrize(
    "line", ["exp/* wrong sign", "exp/*,sort/*", "exp/*;a note", r"exp\float32\0d", '{"cases": [']
)
def test_a_line_that_could_be_misread_is_named(tmp_path, line):
    with pytest.raises(FormatError, match="line 2"):
        listed(tmp_path, f"# ours\n{line}".encode())


@pytest.mark.parametrize(
    ("case_id", "messages", "cause"),
    [
        ("sort/float16/nan+wide", ["gradient/x is wrong: got 1"], "NaN is not ordered"),
        ("sort/float16/nan+wide", ["gradient/x is wrong", "output/0 is wrong"], None),
        ("sort/float16/nan+wide", [], None),
        ("sort/float32/nan+wide", ["gradient/x is wrong"], None),
        ("sort/float16/wide", ["gradient/x is wrong"], None),
        ("exp/float32/0d", ["it refuses\nthe call"], ""),
    ],
)
def test_a_fault_that_shows_sometimes_excuses_only_its_own_failures(
    tmp_path, case_id, messages, cause
):
    lines = "# NaN is not ordered", "sometimes sort/*nan* float16 : gradient/", "", "sometimes exp"
    (tmp_path / "known.txt").write_text("\n".join(lines))
    expected = Expectations.read(tmp_path / "known.txt", None)
    verdict = Verdict(case_id, "failed" if messages else "passed", list(map(Fault, messages)))
    assert expected.listed.cause_of(verdict) == cause
    assert expected.applied_to(verdict).is_expected_to_fail == (cause is not None)


def test_the_shipped_lists_are_found_by_name_and_excuse_no_plain_case(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "torch").mkdir()  # as in PyTorch's own source tree
    verdict = Verdict("add/float32/matrix", "failed", [Fault("output/0 is wrong")])
    for path in Path(backends.__file__).parent.glob("known/*.txt"):
        assert not ExpectedFailures(Path(path.stem)).covers(verdict)
    with pytest.raises(RefflowError, match=r"nor a shipped list: .*torch"):
        ExpectedFailures(Path("troch"))


def test_a_list_written_from_a_run_excuses_just_its_failures(tmp_path):
    fault = [Fault("two\nlines\x1b\u2028 # and more")]
    verdicts = [Verdict(x, "failed" if x in IDS[:3] else "passed", fault) for x in IDS]
    assert listed(tmp_path, as_expected_failures(verdicts).encode()) == IDS[:3]


@pytest.mark.parametrize(
    ("before", "now", "status", "is_excused"),
    [
        ("failed", "failed", "failed", True),
        ("passed", "failed", "failed", False),
        ("unsupported", "crashed", "crashed", False),
        ("passed", "unsupported", "failed", False),
        ("unsupported", "unsupported", "unsupported", False),
    ],
)
def test_a_baseline_excuses_only_what_failed_in_it(tmp_path, before, now, status, is_excused):
    report = json.dumps({"cases": [{"id": IDS[0], "status": before}]}, indent=2)
    (tmp_path / "base.json").write_bytes(report.replace("\n", "\r\n").encode("utf-16"))
    expected = Expectations.read(None, tmp_path / "base.json")
    verdict = expected.applied_to(Verdict(IDS[0], now, [Fault("why")]))
    assert (verdict.status, verdict.is_expected_to_fail) == (status, is_excused)
    assert not expected.applied_to(Verdict(IDS[1], "failed")).is_expected_to_fail
