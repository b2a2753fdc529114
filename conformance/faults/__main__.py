"""Prints the case that catches each faulty backend, and then the score of each rule."""

import sys
from collections import Counter

from conformance.faults import MUTANTS
from conformance.faults.score import DERIVED, RULES, Scorer
from conformance.suite import stored_cases


def main() -> None:
    cases = stored_cases()
    scorer = Scorer(cases)
    scores: Counter[str] = Counter()
    for name, mutant in MUTANTS.items():
        caught = scorer.catches(mutant)
        scores.update(caught.keys())
        missed = "".join(f"; missed by {rule}" for rule in RULES if rule not in caught)
        print(f"{mutant.family}/{name}: {caught.get(DERIVED, 'NOT CAUGHT')}{missed}")
    alarms = Counter(rule for case in cases for rule in scorer.false_alarms(case.load()))
    for rule in RULES:
        print(
            f"{rule}: {scores[rule]} of {len(MUTANTS)} faults caught, "
            f"{alarms[rule]} false alarms in {len(cases)} cases"
        )
    sys.exit(scores[DERIVED] < len(MUTANTS) or alarms[DERIVED] > 0)


if __name__ == "__main__":
    main()
