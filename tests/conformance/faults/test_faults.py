import re

import pytest
from support.commands import ROOT

from conformance.faults import MUTANTS
from conformance.faults.score import DERIVED, Scorer
from conformance.goldens.suite import stored_cases


@pytest.fixture(scope="module")
def scorer():
    return Scorer(stored_cases(), [DERIVED])


@pytest.mark.parametrize("family", sorted({mutant.family for mutant in MUTANTS.values()}))
def test_the_committed_goldens_catch_every_fault(scorer, family):
    mutants = [mutant for mutant in MUTANTS.values() if mutant.family == family]
    assert [mutant.name for mutant in mutants if not scorer.catches(mutant)] == []


def test_each_reported_kind_of_fault_has_its_backend():
    page = (ROOT / "docs" / "concepts" / "faulty-backends.md").read_text()
    named = re.findall(r"^\| [^|]+ \| `(\w+)` \|$", page, re.MULTILINE)
    assert len(named) == 43
    assert set(named) <= set(MUTANTS)
    assert len(MUTANTS) >= 150
