"""Runs every primitive on the CUDA engine without a GPU: `simulate` or `emulate`."""

import sys

import numpy as np

from conformance.cases.declared import declared_ops, trials
from refflow.core import dtypes
from refflow.core.context import using
from refflow.core.errors import OpError
from refflow.core.op import Kind, Primitive
from refflow.engines.loading import load_engine
from refflow.runtime.host import from_numpy, to_numpy
from support import emulator
from support.trials import operands

PRIMITIVES = [op for op in declared_ops() if isinstance(op, Primitive) and op.kind is not Kind.HOST]
# The others share these ops' code for loading, rounding and storing each dtype.
IN_EVERY_DTYPE = ("cast", "multiply", "reduce_max", "argsort", "cumsum", "segment_sum")


def tiny_trials(op):
    small = [t for t in trials(op) if all(x.size <= 128 for x in t.inputs.values())]
    kinds = list(dict.fromkeys(trial.id.split("/")[1] for trial in small))
    usual = [kind for kind in ("float32", "int32") if kind in kinds] or kinds[:1]
    for kind in kinds if op.name in IN_EVERY_DTYPE else usual:
        own = [trial for trial in small if trial.id.split("/")[1] == kind]
        yield from own if kind in usual else own[:1]


def outcome(trial, engine):
    with using(engine=load_engine(engine)):
        inputs, attrs = operands(trial, {name: from_numpy(x) for name, x in trial.inputs.items()})
        try:
            return to_numpy(trial.op(*inputs, **attrs))
        except OpError as error:
            return str(error)


def compare(trial):
    op, got, wanted = trial.op, outcome(trial, "cuda"), outcome(trial, "numpy")
    if isinstance(got, str) or isinstance(wanted, str):
        assert got == wanted, trial.id
        return
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), trial.id
    if roundoff := dtypes.of_array(got).roundoff:
        slack = 64 * roundoff if op.kind in (Kind.SUM, Kind.PRODUCT, Kind.FOURIER) else 0
        rtol = slack + 4 * op.ulps * roundoff
        got, wanted = got.astype(float), wanted.astype(float)
        np.testing.assert_allclose(got, wanted, rtol, slack, err_msg=trial.id)
    else:
        np.testing.assert_array_equal(got, wanted, trial.id)


def multiply_many_small_matrices():
    a, b = (np.arange(np.prod(x)).reshape(x) % 7 - 3 for x in [(3, 100, 2, 5), (100, 5, 3)])
    for dtype in (dtypes.float16, dtypes.float64, dtypes.int32):
        with using(engine=load_engine("cuda")):
            np.testing.assert_array_equal(
                to_numpy(from_numpy(a, dtype) @ from_numpy(b, dtype)), a @ b
            )


def simulate():
    for op in PRIMITIVES:
        for trial in tiny_trials(op):
            compare(trial)
    print(f"{len(PRIMITIVES)} primitives simulated")


def emulate():
    """Each kernel is compiled to PTX for sm_90, and that is what runs."""
    launched = emulator.install()
    for op in PRIMITIVES:
        firsts = {}
        for trial in trials(op):
            if not trial.case.is_refused:
                firsts.setdefault(trial.id.split("/")[1], trial)
        kinds = (
            firsts if op.name in (*IN_EVERY_DTYPE, "matmul") else ("float32", "float64", "int32")
        )
        for trial in [firsts[kind] for kind in kinds if kind in firsts] or firsts.values():
            compare(trial)
    multiply_many_small_matrices()
    print(f"{len(launched)} kernels compiled")


if __name__ == "__main__":
    {"simulate": simulate, "emulate": emulate}[sys.argv[1]]()
