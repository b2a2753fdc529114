import json

import numpy as np
import pytest
from support.commands import ROOT, refflow, script, succeeds
from support.programs import COLUMNS, ROWS, WHOLE, faulty, line_of, spread

import refflow.eager as flow
from refflow.explain import explaining

FOUR = flow.placement("cpu", [0, 1, 2, 3])


def explained(function, *arguments, shapes_only=False, **options):
    with explaining(shapes_only=shapes_only) as explanation:
        function(*arguments, **options)
    return explanation


def test_each_boxing_has_its_line_cause_collective_and_bytes():
    x, weight = spread((8, 12), ROWS), spread((12, 4), WHOLE).requires_grad_()
    with explaining() as explanation:
        y = x.to_global(sbp=COLUMNS)
        z = y @ weight.to_global(sbp=ROWS)
        loss = z.exp().sum()
        loss.backward()
        flow.optim.SGD([weight], lr=0.1).step()
    found = [
        (entry.phase, line_of(entry.site)[:4], transfer.cause, transfer.collective, transfer.bytes)
        for entry in explanation.entries
        for transfer in entry.transfers
        if transfer.bytes
    ]
    assert found[:2] == [
        ("forward", "y = ", "asked", "all-to-all", 8 * 12 * 4 * 3 // 4),
        ("forward", "loss", "signature", "reduce-scatter", 8 * 4 * 4 * 3),
    ]
    assert {row[0] for row in found[2:]} == {"backward"}
    assert all(row[2] in ("signature", "gradient") for row in found[2:])
    assert explanation.entries[-1].phase == "update"
    assert explanation.steps == 1
    assert sum(row[-1] for row in found) == explanation.bytes

    exp = next(entry for entry in explanation.entries if entry.op == "exp")
    assert exp.signature == "S(0) → S(0)"
    assert exp.reason.startswith("no signature on offer takes P")
    assert [(other.signature, other.bytes) for other in exp.decision.best[1:]] == [
        ("S(1) → S(1)", 384),
        ("B → B", 768),
    ]


def test_a_graph_is_explained_by_its_runs_with_the_phases_that_were_traced():
    class Step(flow.nn.Graph):
        def __init__(self):
            super().__init__()
            self.layer = flow.nn.Linear(4, 2, bias=False).to_global(FOUR, WHOLE)
            self.add_optimizer(flow.optim.SGD(self.layer.parameters(), lr=0.1))

        def build(self, x):
            loss = self.layer(x).sum()
            loss.backward()
            return loss

    step, x = Step(), spread((8, 4), ROWS)
    explanation = explained(lambda: [step(x) for _ in range(3)])
    ((entry, transfer),) = explanation.costliest()
    assert (entry.phase, entry.count, transfer.collective) == ("backward", 3, "all-reduce")
    assert transfer.is_implicit
    assert [totals.other_bytes for totals in explanation.ranks.values()] == [0] * 4


def test_repeated_steps_fold_into_one():
    few, many = (explained(faulty["train"], 3, steps=steps) for steps in (2, 8))
    assert [e.title for e in few.entries] == [e.title for e in many.entries]
    assert (many.steps, many.bytes) == (8, 4 * few.bytes)


def test_shapes_only_gives_the_same_facts():
    real, dry = (explained(faulty["train"], 3, shapes_only=flag) for flag in (False, True))
    assert dry.to_json()["entries"] == real.to_json()["entries"]
    assert [r.bytes_sent for r in dry.ranks.values()] == [
        r.bytes_counted for r in real.ranks.values()
    ]


def test_shapes_only_takes_tensors_that_no_machine_holds():
    with explaining(shapes_only=True) as explanation:
        x = flow.randn(2**20, 2**20, placement=FOUR, sbp=ROWS)
        assert (x @ x).sum().item() == 0
    gather = explanation.costliest()[0][1]
    assert (gather.collective, gather.bytes) == ("all-gather", 3 * 2**42)


@pytest.mark.parametrize("shapes_only", [False, True])
def test_peak_memory_follows_uneven_shards_lifetimes_and_views(shapes_only):
    x = spread((10, 25), ROWS)
    with explaining(shapes_only=shapes_only) as explanation:
        for _ in range(5):
            x.t().exp()  # x, a free view, and a result that is dropped
    assert [r.peak_memory for r in explanation.ranks.values()] == [600, 600, 400, 400]


def round_trip():
    spread((8, 8), ROWS).to_global(sbp=COLUMNS).tanh().to_global(sbp=ROWS)


def repeated_boxing():
    partial = spread((8, 8), COLUMNS) @ spread((8, 8), ROWS)
    return partial.tanh(), partial.exp()


def accidental_gather():
    spread((64, 64), ROWS) @ spread((64, 64), COLUMNS)


def rank_dependent():
    flow.nn.functional.batch_norm(spread((8, 3), ROWS), None, None, training=True)


def empty_shards():
    spread((3, 8), ROWS).exp()


@pytest.mark.parametrize(
    "program", [round_trip, repeated_boxing, accidental_gather, rank_dependent, empty_shards]
)
def test_traps(program):
    kinds = {trap.kind.replace(" ", "_").replace("-", "_") for trap in explained(program).traps}
    assert kinds == {program.__name__}


def test_a_change_of_split_that_an_op_needs_is_no_trap():
    def program():
        spread((8, 8), ROWS).to_global(sbp=COLUMNS).cumsum(0).to_global(sbp=ROWS)

    assert explained(program).traps == []


def test_a_global_tensor_draws_itself_in_a_notebook():
    x = flow.tensor(np.arange(100, 108).reshape(4, 2))
    assert x._repr_html_() is None
    picture = x.to_global(FOUR, WHOLE).to_global(sbp=ROWS)._repr_html_()
    assert [picture.count(f">{number}<") for number in range(100, 108)] == [1] * 8
    assert "[3:4, :]" in picture


def test_bytes_equal_those_that_the_mpi_transport_counts(tmp_path):
    program = script(
        tmp_path,
        f"""
        import json, sys
        sys.path.insert(0, {str(ROOT / "examples" / "lazy")!r})
        import gpt2, wide_and_deep
        from refflow.dist.world import world
        from refflow.explain import explaining

        transport, found = world(), []
        for model in (gpt2, wide_and_deep):
            before = transport.bytes_sent[transport.rank]
            with explaining() as explanation:
                model.train(steps=2)
            own = transport.bytes_sent[transport.rank] - before
            counted = transport.share((0, 1, 2, 3), "comparing", own)
            moves = [(e.count, t.bytes_sent) for e in explanation.entries for t in e.transfers]
            listed = [sum(n * sent.get(rank, 0) for n, sent in moves) for rank in range(4)]
            found.append([counted, listed, [r.bytes_sent for r in explanation.ranks.values()]])
        if transport.rank == 0:
            print(json.dumps(found))
        """,
    )
    for counted, listed, totals in json.loads(succeeds("run", "-n", 4, program)):
        assert counted == listed == totals
        assert min(counted) > 1000


def test_the_command_reports_once_under_mpi_and_tells_of_bytes_outside_boxing(tmp_path):
    program = script(
        tmp_path,
        """
        import oneflow as flow
        x = flow.ones(4)
        flow.comm.all_reduce(x)  # [bold]\x1b[2J
        flow.comm.send(x, 0) if flow.env.get_rank() else flow.comm.recv(1)
        """,
    )
    text = succeeds("explain", "--detail", "-n", 2, "--json", tmp_path / "a b.json", program)
    assert text.count(r"flow.comm.all_reduce(x)  # [bold]\x1b[2J") == 1
    assert text.count("outside any boxing") == 1
    ranks = json.loads((tmp_path / "a b.json").read_text())["ranks"]
    assert [r["bytes_sent"] for r in ranks] == [16, 16]
    assert ranks[0]["bytes_counted"] == 16
    assert ranks[1]["bytes_counted"] >= 32  # and a note of the device


def test_a_program_that_fails_is_explained_as_far_as_it_got(tmp_path):
    program = script(tmp_path, "import oneflow as flow\nflow.ones(2).exp()\n1 / 0")
    result = refflow("explain", "--detail", "--json", tmp_path / "new" / "a.json", program)
    assert result.returncode == 1 and (tmp_path / "new" / "a.json").exists()
    assert "ZeroDivisionError" in result.stderr and "The program failed" in result.stderr
    assert "flow.ones(2).exp()" in result.stdout
    for target, cause in [(program / "a" / "a.html", "Not a directory"), (program, "overwrite")]:
        assert cause in refflow("explain", "--html", target, program).stderr


def test_the_summary_fits_the_terminal_and_one_process_stands_for_a_cluster(tmp_path):
    program = script(
        tmp_path,
        """
        import os
        import oneflow as flow
        from oneflow import nn

        world = flow.env.get_world_size()
        assert world == int(os.environ["WORLD_SIZE"]) == 1024
        ranks = flow.placement("cpu", list(range(world)))

        class Layer(nn.Module):
            def forward(self, x):
                return (x.t() @ x).to_global(sbp=flow.sbp.broadcast)[:1] * x

        class Step(nn.Graph):
            def __init__(self):
                super().__init__()
                self.layers = nn.Sequential(*[Layer() for _ in range(6)])

            def build(self, x):
                return self.layers(x)

        Step()(flow.ones(2, 32).to_global(ranks, flow.sbp.split(0)))
        flow.comm.all_reduce(flow.ones(1024))
        """,
    )
    text = succeeds("explain", "--shapes-only", "--world", 1024, "program.py", cwd=tmp_path)
    assert len(text.splitlines()) < 40 and max(map(len, text.splitlines())) <= 80
    each = 2 * 1023 * 1024 * 4  # an all-reduce of 1,024 floats
    assert f"{7 * each:,} bytes sent" in text
    assert "86%  Sequential.*\n" in text
    assert "at program.py:12\n    from program.py:20 < program.py:22" in text
    assert "needs --shapes-only" in refflow("explain", "--world", 4, program).stderr
