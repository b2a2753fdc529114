"""Cases that are cut from a program."""

import numpy as np
import pytest
from support.checks import checked, with_status
from support.commands import refflow, script, succeeds

import refflow.eager as flow
from conformance.fresh import recording
from conformance.goldens.suite import stored_cases
from refflow.core.errors import RefflowError

PIPELINE = """
    import numpy as np
    import oneflow as flow

    B, S = flow.sbp.broadcast, flow.sbp.split
    grid, last = flow.placement("cpu", [[0, 1], [2, 3]]), flow.placement("cpu", [2, 3])
    rank = flow.env.get_rank()

    def spread(shape, placement, sbp):
        x = flow.tensor(np.sin(np.arange(np.prod(shape))).reshape(shape), dtype=flow.float32)
        return x.to_global(placement, [B] * len(sbp)).to_global(sbp=sbp)

    class Model(flow.nn.Module):
        def __init__(self):
            super().__init__()
            self.first = flow.nn.Parameter(spread((6, 5), grid, [B, S(0)]))
            self.second = flow.nn.Parameter(spread((5, 3), last, [B]))

        def forward(self, x):
            return ((x @ self.first).tanh().to_global(last, [S(0)]) @ self.second).sum()

    class Step(flow.nn.Graph):
        def __init__(self):
            super().__init__()
            self.model = Model()
            self.add_optimizer(flow.optim.SGD(self.model.parameters(), 0.1))

        def build(self, x):
            self.model(x).backward()

    Model()(spread((4, 6), grid, [S(0), S(1)])).backward()
    Step()(spread((7, 6), grid, [S(0), S(1)]))
    flow.ones(10 + rank).exp()
    copies, rows = spread((9,), last, [B]), spread((9,), last, [S(0)])
    if rank == 3:
        copies.cos(), rows.sin()
        raise SystemExit(0)
    flow.set_grad_enabled(False)
"""


def test_a_program_is_cut_into_cases_at_its_real_shapes(tmp_path):
    program = script(
        tmp_path,
        """
        import numpy as np
        import oneflow as flow

        ranks = flow.placement("cpu", [0, 1, 2])
        x = flow.tensor(np.sin(np.arange(77.0)).reshape(7, 11), dtype=flow.float32)
        x = x.to_global(ranks, flow.sbp.broadcast).to_global(sbp=flow.sbp.split(0))
        weight = flow.ones(11, 13).to_global(ranks, flow.sbp.broadcast).requires_grad_()
        for step in range(3):
            flow.tanh(x @ weight).sum().backward()
        flow.exp(flow.ones(2000))
        """,
        "my model.py",
    )
    said = succeeds("golden", "record", "-o", tmp_path / "cut", "--max-elements", 1000, program)
    assert "left out for their size" in said
    goldens = [case.load() for case in stored_cases(tmp_path / "cut")]
    alone, product = (g for g in goldens if g.id.startswith("matmul/float32/my_model-forward"))
    assert (product.id, alone.layouts) == (f"{alone.id}+on3-S0-B", {})
    assert [x.shape for x in product.inputs.values()] == [(7, 11), (11, 13)]
    assert (product.layouts["input/a"].sbp, list(product.gradients)) == (("S(0)",), ["b"])
    assert any("-backward" in golden.id for golden in goldens)
    _, cases = checked(tmp_path, "--goldens", "cut")
    assert with_status(cases, "passed") == list(cases)


def test_a_program_that_fails_leaves_no_goldens(tmp_path):
    program = script(tmp_path, "import oneflow as flow\nflow.ones(3).exp()\nraise SystemExit(3)")
    assert refflow("golden", "record", "-o", tmp_path / "cut", program).returncode == 3
    assert not (tmp_path / "cut").exists()


def test_ranks_that_make_different_calls_give_one_set(tmp_path):
    program = script(tmp_path, PIPELINE)
    said = succeeds("golden", "record", "-o", tmp_path / "cut", "-n", 4, program, timeout=120)
    assert said.count(" cases in ") == 1
    assert "1 call is left out since only some ranks" in said
    goldens = [case.load() for case in stored_cases(tmp_path / "cut")]

    def found(op, label=""):
        return [g for g in goldens if g.id.startswith(op) and g.id.partition("+")[2] == label]

    assert [g.inputs["x"].size for g in found("exp/")] == [10, 11, 12, 13]
    eager, graph = found("matmul/float32/program-forward", "on2x2-S0S1-BS0")
    assert (list(eager.gradients), list(graph.gradients)) == (["b"], ["a", "b"])
    assert np.array_equal(graph.inputs["a"], np.sin(np.arange(42)).reshape(7, 6).astype("f4"))
    partial, _ = found("tanh/", "on2x2-S0P")
    assert np.allclose(partial.inputs["x"], eager.inputs["a"] @ eager.inputs["b"], atol=1e-5)
    assert found("cos/", "on2from2-B") and found("sgd_update/")
    assert any(g.id.endswith("-to-on2from2-S0") and "on2x2" in g.id for g in goldens)
    assert any("-backward" in g.id and "from2-S0-to-on2x2" in g.id for g in goldens)
    _, cases = checked(tmp_path, "--goldens", "cut", "-j", 1)
    assert with_status(cases, "passed") == list(cases)


def record(folder, sizes):
    with recording.recording_to(folder, "train.py", 1000, False, print):
        for size in sizes:
            flow.ones(size).exp()
    return [case.load().inputs["x"].size for case in stored_cases(folder)]


def test_a_recording_takes_the_place_of_a_longer_one_and_of_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "GROUP_BYTES", 1)
    own = tmp_path / "recorded_train.01234567.safetensors"
    own.write_text("the user's")
    assert sorted(record(tmp_path, [1, 2, 3])) == [1, 2, 3]
    assert len(list(tmp_path.iterdir())) == 7
    assert record(tmp_path, [4]) == [4]
    assert (len(list(tmp_path.iterdir())), own.read_text()) == (3, "the user's")
    with pytest.raises(RefflowError, match=r"no case could be cut.*for their size"):
        record(tmp_path, [2000])
    assert len(stored_cases(tmp_path)) == 1
