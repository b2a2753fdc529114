import runpy
from functools import cache

import numpy as np
import pytest
from support.commands import ROOT, succeeds

EXAMPLES = ROOT / "examples/lazy"


@cache
def history(name, **options):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))["train"](**options)


@pytest.mark.parametrize(
    ("name", "options", "share_left"),
    [
        ("wide_and_deep", {}, 0.3),
        ("gpt2", {}, 0.5),
        ("insightface", {}, 0.1),
        ("insightface", {"samples": 32}, 0.1),
        ("bert", {}, 0.6),
        ("bert", {"mixed_precision": True}, 0.6),
        ("dcgan", {}, 0.6),
        ("alexnet", {}, 0.4),
        ("yolov3", {}, 0.2),
        ("srgan", {}, 0.2),
    ],
)
def test_each_model_learns(name, options, share_left):
    losses = history(name, **options)
    assert np.mean(losses[-3:]) < share_left * losses[0]


@pytest.mark.parametrize(
    ("name", "single"),
    [
        ("wide_and_deep", {"devices": 1}),
        ("gpt2", {"mesh": (1, 1)}),
        ("gpt2", {"mesh": (1, 1), "checkpointing": True}),
        ("insightface", {"devices": 1}),
        ("bert", {"devices": 1}),
        ("alexnet", {"devices": 1, "pieces": 1}),
        ("yolov3", {"devices": 1}),
        ("srgan", {"devices": 1}),
    ],
)
def test_a_sharded_model_follows_one_device(name, single):
    np.testing.assert_allclose(history(name)[:8], history(name, steps=8, **single), rtol=1e-4)


def test_gpt2_on_four_processes_follows_the_simulation():
    first, *_, last = history("gpt2")
    assert succeeds("run", "-n", 4, EXAMPLES / "gpt2.py") == f"loss {first:.4f} -> {last:.4f}\n"


def test_an_op_of_ones_own_runs_and_has_its_gradient():
    output = succeeds("run", EXAMPLES / "own_op.py")
    assert output.splitlines() == ["gradient", "[0. 0. 1. 1.]", "[0. 0. 1. 2.]"]
