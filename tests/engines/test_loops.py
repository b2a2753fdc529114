"""Loops, in numpy and compiled, against the formulas on whole arrays."""

import itertools

import numpy as np
import pytest
from support.large import as_if_large, assert_same_bits, results_and_gradients
from support.trials import ops_with

from conformance.cases.declared import trials
from refflow.core import dtypes
from refflow.core.context import using
from refflow.core.op import Kind
from refflow.core.registry import OPS
from refflow.core.value import TensorType, Value
from refflow.engines import halves, large, threads
from refflow.engines.host import NumpyEngine
from refflow.engines.loops import jit
from refflow.runtime.host import from_numpy

COMPILING = jit.create(patience=0)
both_engines = pytest.mark.parametrize("engine", [NumpyEngine(), COMPILING], ids=["numpy", "jit"])
random = np.random.default_rng(0)
EVERY_HALF = np.arange(2**16, dtype=np.uint16)


def with_long_rows(x):
    return np.tile(x, 19) if x.ndim and x.shape[-1] > 1 else x


@ops_with(lambda op: getattr(op, "kind", 0) is Kind.ELEMENTWISE or getattr(op, "is_pointwise", 0))
def test_a_loop_gives_the_bits_of_the_formulas(op):
    for trial in [trial for trial in trials(op) if not trial.case.is_refused][::5]:
        wanted = results_and_gradients(trial, with_long_rows)
        with as_if_large(block_bytes=1024, piece=2**20):
            in_numpy = results_and_gradients(trial, with_long_rows)
            with using(engine=COMPILING):
                compiled = results_and_gradients(trial, with_long_rows)
        for plain, got, quick in zip(wanted, in_numpy, compiled, strict=True):
            assert_same_bits(quick, got, trial.id)
            assert_same_bits(got + np.zeros_like(got), plain + np.zeros_like(got), trial.id)


def test_a_loop_is_compiled_only_once_it_is_hot(monkeypatch):
    compiled, compile = [], jit._Llvm.compiled
    monkeypatch.setattr(jit._Llvm, "compiled", lambda *x: compiled.append(x) or compile(*x))
    x = from_numpy(random.normal(size=large.LARGE).astype(np.float32))
    with using(engine=jit.create(patience=16 * large.LARGE)):
        first = OPS["sigmoid"](x).array
        assert not compiled
        for _ in range(40):
            assert_same_bits(OPS["sigmoid"](x).array, first)
    assert len(compiled) == 1


def hard_float32s():
    """Each float16 and bfloat16, each tie between two, and the numbers next to those."""
    fine = (EVERY_HALF.astype(np.uint32)[:, None] << 16) + np.arange(0, 2**16, 2**12, np.uint32)
    return np.concatenate([fine - 1, fine, fine + 1]).view(np.float32).ravel()


@both_engines
@pytest.mark.parametrize("half", [dtypes.float16, dtypes.bfloat16], ids=str)
@pytest.mark.parametrize("largest", [6e4, np.inf, np.nan])
def test_half_precision_converts_as_astype_does(engine, half, largest):
    with np.errstate(all="ignore"):
        for x, dtype in (
            (hard_float32s(), half),
            (np.tile(EVERY_HALF, 2).view(half.numpy), dtypes.float32),
        ):
            x = x if np.isnan(largest) else x[abs(x.astype(np.float32)) <= largest]
            assert_same_bits(large.converted(x, dtype, engine.compiler), x.astype(dtype.numpy))


def test_rounding_to_half_is_converting_twice():
    x = hard_float32s()
    with np.errstate(all="ignore"):
        wanted = x.astype(np.float16).astype(np.float32)
        halves.round_to_half(x, x)
    assert_same_bits(x, wanted)


@both_engines
def test_each_pair_of_dtypes_converts_as_astype_does(engine):
    numbers = np.tile([0, 1, 2, 100, 127, 0.5, 2.75, 1e-3], 5)
    integers = np.tile([0, -1, 255, 256, -129, 2**31, 2**24 + 1, -(2**63), 2**53 + 1], 4)
    with as_if_large(), np.errstate(all="ignore"):
        for source, target in itertools.permutations(dtypes.ALL, 2):
            x = (numbers if source.is_floating_point else integers).astype(source.numpy)
            got = large.converted(x, target, engine.compiler)
            assert_same_bits(got, x.astype(target.numpy), f"{source} to {target}")


@both_engines
@pytest.mark.parametrize("count", [1, 3])
def test_a_result_lies_in_memory_as_a_ufuncs_does(engine, count):
    base = random.normal(size=(3, 4, 2100)).astype(np.float32)
    swapped = np.ascontiguousarray(base.swapaxes(0, 1)).swapaxes(0, 1)
    strided = np.repeat(base, 2, axis=2)[..., ::2]
    repeated = np.broadcast_to(base[:1, :, :1], base.shape)
    arrays = [base, swapped, strided, repeated, base[::-1, :, ::-1], np.asfortranarray(base)]
    with as_if_large(block_bytes=4096), using(engine=engine), threads.limited(count):
        for a, b in itertools.product(arrays, [*arrays, base[0], base[:, :1, :1]]):
            values = [Value(x, TensorType(x.shape, dtypes.float32)) for x in (a, b)]
            got, wanted = OPS["squared_difference"](*values).array, np.square(a - b)
            assert_same_bits(got, wanted)
            assert got.strides == wanted.strides
