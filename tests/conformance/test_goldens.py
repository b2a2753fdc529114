import json

import numpy as np
import pytest
from support.commands import refflow, succeeds

from conformance.generate import generate, goldens_of, stored_differences
from refflow.core import dtypes
from refflow.core.errors import FormatError
from refflow.engines.bounds import BoundsEngine
from refflow.io.golden import read_group
from refflow.ops.elementary import exp, tanh
from refflow.ops.reductions import reduce_sum
from refflow.runtime.context import using
from refflow.runtime.host import from_numpy


def test_the_committed_goldens_are_what_the_code_gives():
    assert " 0 differences" in succeeds("golden", "verify")


def test_only_a_change_of_meaning_is_rewritten(tmp_path, monkeypatch):
    assert generate(tmp_path, [exp, tanh]) == ["exp", "tanh"]
    monkeypatch.setattr(exp, "formula", lambda x: np.exp(x) * (1 + 2.0**-52 * np.isfinite(x)))
    monkeypatch.setattr(tanh, "formula", lambda x: np.tanh(x) * 1.000001)
    found = stored_differences(tmp_path, "tanh", goldens_of(tanh))
    assert "tanh/float16/matrix: output/0 differs" in found
    assert generate(tmp_path, [exp, tanh]) == ["tanh"]
    assert len(list(tmp_path.iterdir())) == 4


def test_verify_tells_one_seed_from_another(tmp_path):
    succeeds("golden", "generate", tmp_path, "--op", "exp", "--seed", 1)
    succeeds("golden", "verify", tmp_path, "--op", "exp", "--seed", 1)
    succeeds("check", "--goldens", tmp_path)
    assert refflow("golden", "verify", tmp_path, "--op", "exp").returncode == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 99}, "has format version 99"),
        ({"sha256": "0"}, "its checksum differs"),
        ({"tensors": "../exp.safetensors"}, "outside its folder"),
        ({"cases": [{"id": "exp"}]}, "exp.json is damaged"),
    ],
)
def test_a_damaged_golden_is_refused_by_name(tmp_path, change, cause):
    generate(tmp_path, [exp])
    path = tmp_path / "exp.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(FormatError, match=cause):
        read_group(path)


def test_bounds_follow_worked_arithmetic():
    u = 2.0**-24
    with using(engine=BoundsEngine()):
        total = reduce_sum(from_numpy([1, -2, 4], dtypes.float32))
        power = exp(total)
    # Three terms of total size 7, and then the result's own rounding.
    assert total.data.error == pytest.approx(3 * u * 7 + u * 3)
    # The derivative times that, and 2 ULPs of exp's own.
    assert power.data.error == pytest.approx(np.exp(3) * (24 * u + 4 * u), rel=1e-5)
