"""Makes the table of docs/reference/framework-faults.md from reports of `refflow check --json`.

python benchmarks/frameworks.py one-each [SEED]    options that select one float32 case of each op
python benchmarks/frameworks.py table REPORT...    a row for each backend, from all its reports

A backend can express an op if it answers a valid float32 case of it, even by decomposition.
"""

import random
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

from conformance.goldens.suite import stored_cases
from conformance.reports import Report
from conformance.running.expectations import ExpectedFailures
from refflow.core.registry import OPS


def one_each(seed="0"):
    """Of the valid cases for one device, in the full tier."""
    command = [sys.executable, "-m", "refflow", "check", "--list", "--dtype", "float32"]
    listed = subprocess.check_output(
        [*command, "--exclude=*+on*", "--exclude=*mesh=*"], text=True
    ).split()
    by_op, refusals = defaultdict(list), invalid_cases()
    for case_id in listed:
        if case_id not in refusals and (op := case_id.split("/")[0]) in OPS:
            by_op[op].append(case_id)
    for op, ids in by_op.items():
        print(f"--case={random.Random(f'{seed} {op}').choice(ids)}")


def invalid_cases():
    return {case.id for case in stored_cases() if "refused" in case.group.cases[case.id]}


def table(*paths):
    """A case that ran on several seeds counts each time."""
    by_backend, refusals = defaultdict(list), invalid_cases()
    for report in (Report.from_json(Path(path).read_bytes()) for path in paths):
        by_backend[report.backend] += report.verdicts
    print("| backend | ops tried | can express | natively | cases run | failed | not native |")
    for backend, verdicts in by_backend.items():
        valid = [
            x for x in verdicts if x.op in OPS and x.dtype == "float32" and x.id not in refusals
        ]
        answered = [x for x in valid if x.status != "unsupported"]
        tried, expressed = ({x.op for x in some} for some in (valid, answered))
        native = {x.op for x in answered if not x.is_decomposed}
        known = ExpectedFailures(Path(backend))
        causes = Counter(known.cause_of(x) or f"NEW {x.id}" for x in verdicts if x.is_failure)
        row = (
            backend,
            *map(len, (tried, expressed, native)),
            sum(x.status != "unsupported" for x in verdicts),
            f"{causes.total()}: " + ", ".join(f"{k} {n}" for k, n in causes.most_common()),
            " ".join(sorted(tried - native)),
        )
        print("|", " | ".join(map(str, row)), "|")


if __name__ == "__main__":
    {"one-each": one_each, "table": table}[sys.argv[1]](*sys.argv[2:])
