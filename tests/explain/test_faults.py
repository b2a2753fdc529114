"""Planted distribution faults: `--verify` and `diff` must name the op, the ranks and the line."""

from contextlib import suppress

import pytest
from support.commands import refflow, succeeds
from support.programs import PROGRAMS, faulty, line_of

from refflow.explain import VerificationError, compare, tracing, verifying
from refflow.runtime import sharded

train = faulty["train"]

FAULTS = {
    "mean_of_uneven_means": ("reduce_mean", [0, 1, 2], "loss = ", "forward"),
    "bias_on_each_partial": ("add", [1, 2], "scores = ", "forward"),
    "no_backward_reduction": ("outer_sum", [0, 1, 2], "hidden = ", "backward"),
    "drifting_replica": ("sgd_update", [2], "optimizer.step()", "update"),
    "no_shard_offset": ("gather", [1, 2], "embedded = ", "forward"),
}


@pytest.fixture(scope="module")
def right_runs(tmp_path_factory):
    """Traces of the program on local tensors, and on 2 and 3 ranks."""
    folders = {ranks: tmp_path_factory.mktemp("right") for ranks in (0, 2, 3)}
    for ranks, folder in folders.items():
        with tracing(folder), verifying():
            train(ranks)
    return folders


@pytest.fixture(params=FAULTS)
def planted(request, monkeypatch, right_runs):
    faulty[request.param](monkeypatch.setattr)
    sharded._choice.cache_clear()
    yield FAULTS[request.param]
    sharded._choice.cache_clear()


def named(finding):
    event = finding.event
    return event.op, finding.ranks, line_of(event.site), event.notes["phase"]


def assert_names(finding, planted):
    op, ranks, line, phase = named(finding)
    assert (op, ranks, line[: len(planted[2])], phase) == planted


def test_verify_names_the_fault(planted):
    with pytest.raises(VerificationError) as caught, verifying():
        train(3)
    assert_names(caught.value.finding, planted)


def test_diff_names_the_fault_against_any_right_run_in_either_order(planted, right_runs, tmp_path):
    with tracing(tmp_path):
        train(3)
    for right in right_runs.values():
        for finding in (compare(right, tmp_path).finding, compare(tmp_path, right).finding):
            assert_names(finding, planted)
            assert str(tmp_path) in finding.problem
    assert compare(tmp_path, tmp_path).finding is None


def test_right_runs_agree_however_they_are_split(right_runs):
    for first in right_runs.values():
        for second in right_runs.values():
            comparison = compare(first, second)
            assert comparison.finding is None
            assert comparison.matched >= 50


def test_a_program_cannot_hide_a_failure(monkeypatch):
    faulty["drifting_replica"](monkeypatch.setattr)
    with pytest.raises(VerificationError, match="rank 2"), verifying(), suppress(Exception):
        train(3)


def test_under_mpi_verify_stops_the_run_and_a_trace_matches_a_simulated_one(right_runs, tmp_path):
    program = PROGRAMS / "faulty.py"
    failed = refflow("run", "-n", 3, "--verify", program, 3, "no_shard_offset")
    assert failed.returncode != 0
    assert "gather, ranks 1-2" in failed.stderr
    assert "listening.py" not in failed.stderr

    right = refflow("run", "-n", 2, "--verify", "--trace", tmp_path / "a run", program, 2)
    assert right.returncode == 0, right.stderr
    assert right.stderr.count("verified") == 1
    assert "the runs agree" in succeeds("diff", right_runs[2], tmp_path / "a run")


def test_diff_finds_mistakes_in_a_program_that_is_parallel_by_hand(tmp_path):
    for name in ("right", "mean-of-means", "no-reduction"):
        succeeds("run", "-n", 2, "--trace", tmp_path / name, PROGRAMS / "by_hand.py", name)
    finding = compare(tmp_path / "right", tmp_path / "mean-of-means").finding
    assert named(finding)[:3] == ("reduce_mean", [0, 1], "gradient = (x * errors).mean(0) / ranks")
    result = refflow("diff", tmp_path / "right", tmp_path / "no-reduction")
    assert result.returncode == 1
    assert "all_reduce, ranks 0-1" in result.stdout
    assert "flow.comm.all_reduce(gradient)" in result.stdout
