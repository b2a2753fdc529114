"""Prints the case that catches each faulty backend, and each rule's score and false alarms.

The arguments name the right backends on which false alarms are counted. The default is numpy.
"""

import contextlib
import sys
from collections import Counter

from conformance.faults import MUTANTS
from conformance.faults.score import ANSWERED, DERIVED, RULES, Scorer, false_alarms
from conformance.goldens.suite import stored_cases
from conformance.running.process import BackendProcess, adapter_command


def main(names: list[str]) -> None:
    cases = stored_cases()
    scorer = Scorer(cases)
    scores: Counter[str] = Counter()
    for name, mutant in MUTANTS.items():
        caught = scorer.catches(mutant)
        scores.update(caught.keys())
        missed = "".join(f"; missed by {rule}" for rule in RULES if rule not in caught)
        print(f"{mutant.family}/{name}: {caught.get(DERIVED, 'NOT CAUGHT')}{missed}")
    with contextlib.ExitStack() as stack:
        backends = {name: BackendProcess(adapter_command(name), timeout=60) for name in names}
        for backend in backends.values():
            stack.callback(backend.close)
        alarms = false_alarms(backends, cases)
    print(f"rule: faults caught of {len(MUTANTS)}; false alarms in half precision + in the rest")
    for rule in (*RULES, ANSWERED):
        counts = (f"{k} {alarms[k, 'half', rule]} + {alarms[k, 'other', rule]}" for k in names)
        print(f"{rule}: {scores.get(rule, '')}; {', '.join(counts)}")
    sys.exit(scores[DERIVED] < len(MUTANTS) or any(rule == DERIVED for *_, rule in alarms))


if __name__ == "__main__":
    main(sys.argv[1:] or ["numpy"])
