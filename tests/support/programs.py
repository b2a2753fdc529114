"""Small distributed programs, for the tests of the tools that watch them."""

import runpy
from pathlib import Path

import numpy as np

import refflow.eager as flow

PROGRAMS = Path(__file__).parents[1] / "explain" / "programs"
ROWS, COLUMNS, WHOLE = flow.sbp.split(0), flow.sbp.split(1), flow.sbp.broadcast

faulty = runpy.run_path(str(PROGRAMS / "faulty.py"))


def spread(shape, sbp, ranks=4, seed=0, dtype=flow.float32):
    """Random values on that many ranks, or on none."""
    local = flow.tensor(np.random.default_rng(seed).normal(size=shape), dtype=dtype)
    if not ranks:
        return local
    return local.to_global(flow.placement("cpu", list(range(ranks))), WHOLE).to_global(sbp=sbp)


def line_of(site):
    file, _, number = site.rpartition(":")
    return Path(file).read_text().splitlines()[int(number) - 1].strip()
