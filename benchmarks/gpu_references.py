"""Answers large cases with their products on the GPU, and on the host. They must mean the same."""

import os
import sys
import time

from conformance.goldens.frozen import staleness
from conformance.goldens.reference import solve
from conformance.goldens.tiers import recipe_named
from refflow.engines.bounds.offloading import REFERENCE_VARIABLE

SIZES = [256] if "--tiny" in sys.argv else [256, 1024, 2049]


def answered(case_id, engine):
    os.environ[REFERENCE_VARIABLE] = engine
    question, start = recipe_named(case_id).question(0), time.perf_counter()
    if "--tiny" in sys.argv:
        question.differentiate = []
    return solve(question), time.perf_counter() - start


for size in SIZES:  # the first also loads the engine, and compiles
    case_id = f"matmul/float32/matrices/m={size}+k={size}+n={size}"
    (ours, on_gpu), (theirs, on_host) = (answered(case_id, name) for name in ("cuda", "numpy"))
    assert not (cause := staleness(ours, theirs)), f"{case_id}: {cause}"
    print(f"{case_id}: the same, in {on_gpu:.2f} s with the GPU and {on_host:.2f} s without")
