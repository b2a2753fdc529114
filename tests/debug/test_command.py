"""`refflow debug` from its command line, and `diff` and `--verify` on a user's own mistakes."""

from support.commands import refflow, script, succeeds

TRAINING = """
    import sys
    import oneflow as flow

    rank, world = flow.env.get_rank(), flow.env.get_world_size()
    model = flow.nn.parallel.DistributedDataParallel(flow.nn.Linear(3, 1))  # no seed is set
    optimizer = flow.optim.SGD(model.parameters(), lr=0.1)
    order = flow.arange(8 // world).tolist()  # a sampler's indices differ, and are no outcome
    while True:
        x = flow.randn(4, 3) if sys.argv[1:] else flow.arange(12.0).view(4, 3).sin()[rank::world]
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
"""


def test_an_endless_unseeded_program_is_seeded_and_stopped(tmp_path):
    output = succeeds("debug", "-n", 2, "--steps", 2, script(tmp_path, TRAINING))
    assert "agree, in 4 weight updates in 2 steps; the rest" in output


def test_runs_with_other_global_batches_cannot_be_told_apart(tmp_path):
    script(tmp_path, TRAINING)
    result = refflow("debug", "-n", 2, "--steps", 1, "program.py", "own", cwd=tmp_path)
    assert result.returncode == 2
    assert result.stdout.startswith("program.py:10: could not tell")
    assert "different global batches" in result.stdout


def test_a_failure_is_a_difference_only_if_one_rank_has_none(tmp_path):
    text = "import sys, oneflow as flow\n1 / (flow.env.get_rank() - int(sys.argv[1]))"
    script(tmp_path, text)
    for rank, status, words in [(0, 2, "fails on one rank"), (1, 1, "fails on 2, rank 1")]:
        result = refflow("debug", "-n", 2, "program.py", rank, cwd=tmp_path)
        assert result.returncode == status
        assert result.stdout.startswith("program.py:2: ")
        assert f"{words}: ZeroDivisionError" in result.stdout
    assert "at least 2" in refflow("debug", "program.py", cwd=tmp_path).stderr


def test_a_false_claim_that_does_no_harm_gets_a_note(tmp_path):
    text = """
        import oneflow as flow

        everyone = flow.placement("cpu", list(range(flow.env.get_world_size())))
        rows = flow.arange(6.0).view(3, 2).sin().to_global(everyone, flow.sbp.split(0))
        print(rows.mean().item())
    """
    agreed, note = succeeds("debug", "-n", 2, script(tmp_path, text)).splitlines()
    assert "agree" in agreed
    assert ":5: note: the pieces that are declared S(0) are identical" in note


def test_diff_joins_the_local_tensors_of_traces(tmp_path):
    program = script(
        tmp_path,
        """
        import oneflow as flow
        from refflow.explain import tracing

        rank, world = flow.env.get_rank(), flow.env.get_world_size()
        for axis in (0, 1):
            with tracing(f"axis{axis}-{world}"):
                flow.manual_seed(0)
                model = flow.nn.parallel.DistributedDataParallel(flow.nn.Linear(3, 2))
                y = model(flow.arange(12.0).view(4, 3).sin()[rank::world]).softmax(axis)
                y.square().mean().backward()
                flow.optim.SGD(model.parameters(), lr=0.1).step()
        """,
    )
    for ranks in (1, 2):
        succeeds("run", "-n", ranks, program, cwd=tmp_path)
    assert "agree" in succeeds("diff", "axis1-1", "axis1-2", cwd=tmp_path)
    result = refflow("diff", "axis0-2", "axis0-1", cwd=tmp_path)
    assert result.returncode == 1
    assert result.stdout.startswith("program.py:10: ") and "softmax sees only" in result.stdout


def test_verify_checks_what_is_claimed_of_local_tensors(tmp_path):
    program = script(
        tmp_path,
        """
        import oneflow as flow
        from refflow.explain import VerificationError, verifying

        rank, both = flow.env.get_rank(), flow.placement("cpu", [0, 1])
        same = flow.arange(4.0)
        B, P, S = flow.sbp.broadcast, flow.sbp.partial_sum, flow.sbp.split(0)
        claims = [(same + rank, B), (same, S), (same, P), (same * (1 - rank), B), (same + rank, S)]
        for local, sbp in claims:
            try:
                with verifying() as verifier:
                    local.to_global(both, sbp)
                found = list(verifier.doubts.values())
            except VerificationError as error:
                found = error.finding.problem
            if rank == 0:
                print(found)

        def doubts_of_gradient(sbp, local_work):
            x = flow.ones(4, 2, placement=both, sbp=B, requires_grad=True)
            with verifying() as verifier:
                local_work((x * 1).to_global(sbp=sbp).to_local()).sum().backward()
            return list(verifier.doubts.values())

        factors = flow.arange(2.0)
        for sbp, work in [(S, factors.mul), (B, factors.mul), (P, lambda x: x * (x + factors))]:
            try:
                found = doubts_of_gradient(sbp, work)
            except VerificationError as error:
                found = error.finding.problem
            if rank == 0:
                print(found)
        """,
    )
    lines = succeeds("run", "-n", 2, program).splitlines()
    differ, identical, summed, *right, of_copies, of_summands = lines
    assert "has the grad_sbp partial_sum, but the ranks' gradients are identical" in of_copies
    assert "has the grad_sbp broadcast, but the ranks' gradients differ" in of_summands
    assert differ.startswith("the copies declared broadcast differ")
    assert identical == "the pieces that are declared S(0) are identical"
    assert summed.startswith("['the summands are identical, so their sum is 2 times each")
    assert right == ["[]"] * 3
