"""Judges right backends on the `full` tier of a fresh seed, to look for false alarms.

python benchmarks/fresh_seeds.py SEED numpy numpy-avx2 mpi torch torch-avx2 [-o VERDICTS.tsv]

It does what `check --seed` does for each backend, but they all share each answer. A name that ends
in `-avx2` runs without AVX-512. A backend is held to the stock profile of its name, if any.
"""

import argparse
import multiprocessing
import os
import random
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path

from threadpoolctl import threadpool_limits

from conformance.goldens.profiles import STOCK, STRICT
from conformance.goldens.suite import Selection
from conformance.goldens.tiers import cases_in
from conformance.running.expectations import ExpectedFailures
from conformance.running.launching import Launch, keep_freed_memory
from conformance.running.process import BackendProcess, adapter_command
from conformance.running.runner import verdict_on

WITH_KNOWN_FAULTS = ("torch", "torch-compile", "tensorflow", "jax", "onnxruntime")
WITHOUT_AVX512 = [
    "NPY_DISABLE_CPU_FEATURES=X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE=Haswell",
    "ATEN_CPU_CAPABILITY=avx2",
    "MKL_ENABLE_INSTRUCTIONS=AVX2",
    "ONEDNN_MAX_CPU_ISA=AVX2",
]


@cache
def judge_of(label):
    name = label.removesuffix("-avx2")
    command = ["env", *WITHOUT_AVX512 * (name != label), *adapter_command(name)]
    backend = BackendProcess(command, options.timeout, Launch(copies=options.j))
    known = ExpectedFailures(Path(name) if name in WITH_KNOWN_FAULTS else None)
    return backend, STOCK.get(name, STRICT), known


def rows_of(position):
    """For each backend: its name, the id, the status, whether it was decomposed, and the cause."""
    case = cases[position]
    try:
        golden = case.golden()
    except Exception as error:
        return [("reference", case.id, "crashed", False, repr(error))]
    if not golden:
        return [("reference", case.id, "left out", False, "")]
    rows = []
    for label in options.backends:
        # On one rank, the MPI backend is the numpy one.
        if label.startswith("mpi") and not golden.layouts:
            continue
        backend, profile, known = judge_of(label)
        verdict = verdict_on(backend, golden, profile=profile)
        if verdict.status == "crashed" and not verdict_on(backend, golden, profile=profile).faults:
            rows.append((label, case.id, "crashed after another", False, ""))
            continue
        status, cause = verdict.status, ""
        if verdict.is_failure:
            cause = " ".join(verdict.faults[0].message.split())
        if excuse := known.cause_of(verdict):
            status, cause = "known fault", f"{excuse}: {cause}"
        rows.append((label, case.id, status, verdict.is_decomposed, cause))
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("seed", type=int)
    parser.add_argument("backends", nargs="+")
    parser.add_argument("--share", type=float, default=1.0)
    parser.add_argument("--op", action="append", default=[])
    parser.add_argument("--large-only", action="store_true", help="a seed changes no other case")
    parser.add_argument("--ids", type=Path, help="a file with the only cases to run")
    parser.add_argument("--timeout", type=float)
    parser.add_argument("-j", type=int, default=2)
    parser.add_argument("-o", default=os.devnull)
    options = parser.parse_args()
    keep_freed_memory()
    threadpool_limits(1)
    chance, counts = random.Random(options.seed), defaultdict(Counter)
    ids = options.ids and frozenset(options.ids.read_text().split())
    cases = cases_in("full", None, Selection(ops=tuple(options.op), ids=ids), options.seed)
    cases = [x for x in cases if x.tier != "quick" or not options.large_only]
    cases = [x for x in cases if chance.random() < options.share]
    with multiprocessing.get_context("fork").Pool(options.j) as pool, open(options.o, "w") as log:
        for rows in pool.imap_unordered(rows_of, range(len(cases)), 1 + len(cases) // 2000):
            for row in rows:
                print(*row, sep="\t", file=log, flush=True)
                counts[row[0]][row[2]] += 1
                if row[2] in ("failed", "crashed"):
                    print("FAIL", row[0], row[1], "::", row[-1], flush=True)
    for label, count in counts.items():
        print(label, dict(count))
