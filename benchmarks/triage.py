"""How often the first five causes of a report are the five faults that were planted.

python benchmarks/triage.py [SEED]

Each fault is run once, on the cases in which it can show, and a draw joins the verdicts of five.
The cases are the stored ones, and a sample of the cheap large ones of the faults' ops. Those that
no fault reaches count as passed, as they do on the numpy backend. A draw succeeds if each of its
first five causes is another fault's, with at least 80% of its failures from that one.
"""

import contextlib
import random
import sys
import time
from collections import Counter
from functools import cache, partial

import numpy as np

from conformance import faults
from conformance.backends.refflow_engines import NumpyBackend
from conformance.cases.evaluate import Interpreter
from conformance.faults._mutant import holding
from conformance.faults.numerics import with_bits
from conformance.faults.score import _opened
from conformance.goldens.suite import Selection, stored_cases
from conformance.goldens.tiers import large_cases
from conformance.judging.causes import causes_of
from conformance.judging.judge import verdict_for
from conformance.judging.kinship import DEFINED_BY, kin_of
from conformance.running.protocol import InProcess
from conformance.running.runner import verdict_on
from refflow.runtime.host import to_numpy

DRAWS = 50
LARGE_CASES, MOST_COST = 4000, 3
"""All are kept in memory. A cost is a multiple of a stored case's time."""


class Spoiling(NumpyBackend):
    """Each result and gradient passes through `spoil`, piece by piece."""

    def __init__(self, spoil):
        super().__init__()
        self.spoil = spoil

    def run(self, case):
        def spoiled(kind, y):
            if isinstance(y, dict):
                return {rank: spoiled(kind, piece) for rank, piece in y.items()}
            return np.asarray(self.spoil(kind, np.array(y)), y.dtype)

        outputs, gradients = super().run(case)
        outputs = [spoiled("output", y) for y in outputs]
        return outputs, {name: spoiled("gradient", dx) for name, dx in gradients.items()}


class IgnoringStrides(Interpreter):
    def apply(self, op, inputs, attrs):
        def dense(x):
            is_column_major = not x.is_literal and x.array.flags.f_contiguous
            return holding(x, to_numpy(x).T.ravel()) if is_column_major else x

        return super().apply(op, list(map(dense, inputs)), attrs)


class Unstrided(NumpyBackend):
    def interpreter(self, layouts):
        return IgnoringStrides(layouts)


def few_bits(kind, y):
    return with_bits(y, 8, np.trunc) if y.dtype == np.float16 else y


def zeroed_past_4096(kind, y):
    y.reshape(-1)[4096:] = 0
    return y


def halved_gradient(kind, y):
    return y - np.uint16(128) * (y % 2**15 > 255) if kind == "gradient" else y


def last_is_zeroed(kind, y):
    y.reshape(-1)[-1:] = 0
    return y


def raising(error, kind, y):
    raise error


def is_uneven(golden):
    layouts = [(x, golden.layouts.get(f"input/{k}")) for k, x in golden.inputs.items()]
    splits = [(x, own) for x, own in layouts if own]
    return any(
        sbp.axis is not None and x.shape[sbp.axis] % count
        for x, own in splits
        for sbp, count in zip(own.sbp, own.placement.mesh, strict=True)
    )


WIDE = {
    "float16 keeps 8 bits": (lambda g: "/float16/" in g.id, partial(Spoiling, few_bits)),
    "transposed operands are read as dense": (
        lambda g: not g.layouts and any(c.op == "transpose" for c in g.graph.calls[:-1]),
        Unstrided,
    ),
    "results end at 4096 elements": (
        lambda g: any(y.type.size > 4096 for y in g.results.values()),
        partial(Spoiling, zeroed_past_4096),
    ),
    "bfloat16 gradients are halved": (
        lambda g: "/bfloat16/" in g.id and g.gradients,
        partial(Spoiling, halved_gradient),
    ),
    "uneven shards lose an element": (is_uneven, partial(Spoiling, last_is_zeroed)),
    "a mesh of two axes loses an element": (
        lambda g: any(len(x.sbp) > 1 for x in g.layouts.values()),
        partial(Spoiling, last_is_zeroed),
    ),
    "empty tensors crash": (
        lambda g: not all(x.size for x in g.inputs.values()),
        partial(Spoiling, partial(raising, KeyError(0))),
    ),
    "int8 is refused": (
        lambda g: "/int8/" in g.id,
        partial(Spoiling, partial(raising, RuntimeError("no kernel"))),
    ),
}
"""Faults of all ops: where each can show, and the backend that has it."""
IN_PRIMITIVES = (
    "exp_to_18_bits",
    "log1p_through_log",
    "matmul_in_tf32",
    "rsqrt_by_two_newton_steps",
    "sqrt_to_18_bits",
)
"""These are also planted in a backend that lacks every op which is defined through theirs."""


@cache
def goldens():
    ops = tuple({op for mutant in faults.MUTANTS.values() for op in mutant.ops})
    cheap = [x for x in large_cases("full", Selection(ops=ops), 0) if x.cost < MOST_COST]
    large = (x.golden() for x in random.Random(0).sample(cheap, LARGE_CASES))
    stored = (case.group[case.id] for case in stored_cases())
    right = InProcess(NumpyBackend())
    fair = (golden for golden in large if golden and not verdict_on(right, golden).is_failure)
    return {golden.id: golden for golden in (*stored, *fair)}


@cache
def passes():
    return {case_id: verdict_for(golden, "passed", []) for case_id, golden in goldens().items()}


def decomposing(name):
    (primitive,) = faults.MUTANTS[name].ops
    users = {v.op for v in passes().values() if DEFINED_BY + primitive in kin_of(v)}

    class Backend(getattr(faults, name)):
        decompose = True

        def run(self, case):
            if {call["op"] for call in case.graph["calls"]} & users - {primitive}:
                raise NotImplementedError
            return super().run(case)

    return lambda g: g.id.partition("/")[0] in users, InProcess(Backend())


@cache
def verdicts_under(name):
    if name in WIDE:
        can_show, backend = WIDE[name][0], InProcess(WIDE[name][1]())
    elif name.endswith(", decomposed"):
        can_show, backend = decomposing(name.removesuffix(", decomposed"))
    else:
        mutant = faults.MUTANTS[name]
        can_show, backend = lambda g: g.id.partition("/")[0] in mutant.ops, _opened(mutant)
    with contextlib.closing(backend):
        return {k: verdict_on(backend, g) for k, g in goldens().items() if can_show(g)}


def failing(name):
    return {case_id for case_id, v in verdicts_under(name).items() if v.is_failure}


def are_unrelated(names):
    """No two that have ops of their own share one, and none hides most of another."""
    ops = [{k.partition("/")[0] for k in verdicts_under(x)} for x in names if x not in WIDE]
    counts = Counter(case_id for name in names for case_id in failing(name))
    is_apart = sum(map(len, ops)) == len(set().union(*ops))
    return is_apart and all(
        2 * sum(counts[k] == 1 for k in failing(name)) > len(failing(name)) for name in names
    )


def drawn(choose, wide_count):
    wide = [*WIDE, *(f"{name}, decomposed" for name in IN_PRIMITIVES)]
    while True:
        names = choose(wide, wide_count) + choose(list(faults.MUTANTS), 5 - wide_count)
        if are_unrelated(names):
            return names


def causes_under(names, is_selected=False):
    """If the ops are selected, only those of the faults are run."""
    verdicts = {} if is_selected else dict(passes())
    for name in names:
        for case_id, verdict in verdicts_under(name).items():
            if not verdicts.setdefault(case_id, verdict).is_failure or verdict.status == "crashed":
                verdicts[case_id] = verdict
    return causes_of(verdicts.values())


def is_found(names, causes):
    def fault_of(cause):
        ids = {verdict.id for verdict in cause.failures}
        name = max(names, key=lambda name: len(ids & failing(name)) + 1 / len(failing(name)) / 2)
        return name if len(ids & failing(name)) >= 0.8 * len(ids) else None

    return set(map(fault_of, causes[:5])) == set(names)


if __name__ == "__main__":
    choose = random.Random(int(sys.argv[1]) if sys.argv[1:] else 0).sample
    for wide_count, is_selected in ((0, True), (0, False), (1, False), (2, False)):
        found = seconds = 0
        for _ in range(DRAWS):
            names = drawn(choose, wide_count)
            start = time.process_time()
            causes = causes_under(names, is_selected)
            seconds += time.process_time() - start
            found += is_found(names, causes)
        kind = "only their ops are run" if is_selected else f"{wide_count} of the 5 span ops"
        print(f"{kind}: {found} of {DRAWS}, {seconds / DRAWS:.2f} s for each")
