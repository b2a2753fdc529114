"""Programs that are parallel by hand, each right and with mistakes that users make.

`DEBUG_ALL_MISTAKES=1` tries every mistake that they have, which takes a few minutes.
"""

import os
import re
from pathlib import Path

import pytest
from support.commands import succeeds

from refflow.debug.records import Process
from refflow.debug.report import MOST_LINES, Comparison

HERE = Path(__file__).parent
RANKS = 2 + 2 * ("DEBUG_ALL_MISTAKES" in os.environ)
QUICK = {
    "data_parallel:": "",
    "data_parallel:overlap": "pieces along dimension 0 that overlap",
    "data_parallel:sum": "exactly 2 times too large",
    "data_parallel:first steps": "and rank 1 never",
    "data_parallel:own metric": "each rank's own piece",
    "tensor_parallel:": "",
    "tensor_parallel:enter": "never reduced",
    "tensor_parallel:reversed": "another order",
    "pipeline:": "",
    "pipeline:order": "do not go together",
    "wrapped:": "",
    "wrapped:sampler rank": "share",
    "global_graph:": "",
    "global_graph:copies summed": "identical copies",
    "variations:": "",
    "token_stream:advance": "self.position is",
    "head_exchange:halo": "as if it had no neighbour",
    "low_rank:none": "pass over a reduction",
    "tagged_weights:root": "to one rank",
}


def every_case():
    for path in sorted(HERE.glob("programs/*.py")):
        if faults := re.findall(r'makes\("(.*?)"\)', path.read_text()):
            yield from (f"{path.stem}:{fault}" for fault in dict.fromkeys(["", *faults]))


CASES = QUICK if RANKS == 2 else dict.fromkeys(every_case(), "")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    for ranks in (1, RANKS):
        succeeds("run", "-n", ranks, HERE / "record_all.py", folder, *CASES)
    return folder


@pytest.mark.parametrize("case", CASES)
def test_the_faulty_line_is_named_and_a_right_program_passes(recorded, case):
    runs = [[Process(recorded / case / str(n), rank) for rank in range(n)] for n in (1, RANKS)]
    report = Comparison(*runs).report()
    name, _, fault = case.partition(":")
    assert report.status == bool(fault), str(report)
    if fault:
        path = HERE / "programs" / f"{name}.py"
        lines = enumerate(path.read_text().splitlines(), 1)
        (site,) = (f"{path}:{number}" for number, text in lines if text.endswith(f"# {fault}"))
        sites = [remark.site for remark in report.remarks]
        assert sites[0] == site, str(report)
        assert CASES[case] in str(report)
        lines = str(report).splitlines()
        assert len(lines) <= MOST_LINES
        assert all(re.match(r"\S+\.py:\d+: |    \S", line) for line in lines)
