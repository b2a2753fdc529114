"""The reference's large products on another engine. `benchmarks/gpu.py` tries the real one."""

import os

import numpy as np
import pytest
from support.commands import refflow

from refflow.core.context import using
from refflow.core.errors import RefflowError
from refflow.engines.bounds import BoundsEngine, offloading
from refflow.engines.counting import CountingEngine
from refflow.runtime.host import from_numpy

A, B = np.random.default_rng(1).standard_normal((2, 300, 300))


def product(a, b):
    with using(engine=BoundsEngine()):
        return (from_numpy(a) @ from_numpy(b)).data


@pytest.fixture
def helper(monkeypatch):
    engine = CountingEngine()
    monkeypatch.setenv(offloading.REFERENCE_VARIABLE, "cuda")
    monkeypatch.setattr(offloading, "load_engine", {"cuda": engine}.get)
    return engine


def test_a_value_and_its_bound_both_come_from_the_other_engine(helper):
    found = product(np.stack([A, B]), B.T)
    assert helper.names == ["matmul"] * 2
    np.testing.assert_allclose(found.value[0], A @ B.T, atol=1e-12)
    np.testing.assert_allclose(found.error[0], 300 * 2.0**-53 * abs(A) @ abs(B.T))


@pytest.mark.parametrize(
    "a", [A[:8], np.where(A > 3, np.inf, A), np.where(A > 3, np.nan, A), A.astype(np.int64)]
)
def test_the_host_keeps_what_is_small_or_cannot_be_checked(helper, a):
    product(a, B.astype(a.dtype))
    assert not helper.names


@pytest.mark.parametrize("error", [1e-6, np.nan])
def test_one_wrong_element_is_an_error_and_never_an_answer(helper, monkeypatch, error):
    def get(data):
        data[17, 5] += error
        return data

    monkeypatch.setattr(helper, "get", get)
    with pytest.raises(RefflowError, match="the cuda engine gave a wrong product"):
        product(A, B)


@pytest.mark.parametrize("command", [["check", "--backend=numpy"], ["golden", "generate"]])
def test_a_command_stops_at_once_without_the_gpu_that_it_was_told_to_use(tmp_path, command):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = refflow(*command, "--op=exp", "--reference-engine=cuda", env=hidden, cwd=tmp_path)
    assert result.returncode == 2
    assert result.stderr.startswith("Error: the cuda engine")
    assert not list(tmp_path.iterdir())
