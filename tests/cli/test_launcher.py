"""`oneflow.distributed.launch`, and launchers that are not MPI's."""

import os

import pytest
from support.commands import refflow, script, succeeds

from refflow.cli.launcher import LAUNCHER
from refflow.cli.program import Program
from refflow.core.errors import RefflowError
from refflow.dist.world import launched_ranks


def test_a_projects_own_launch_line(tmp_path):
    text = """
    import os, sys
    names = "RANK LOCAL_RANK WORLD_SIZE MASTER_ADDR MASTER_PORT".split()
    print(*(os.environ[name] for name in names), *sys.argv[1:])
    import oneflow as flow
    print(flow.env.get_world_size(), file=sys.stderr)
    """
    script(tmp_path, text)
    options = "--nproc_per_node 2 --nnodes 1 --node_rank 0 --master_port 12345".split()
    options += ["--redirect_stdout_and_stderr", "--logdir=logs", "-m", "program", "--nnodes", "5"]
    assert succeeds("run", "-m", LAUNCHER, *options, cwd=tmp_path) == ""
    for rank in (0, 1):
        folder = tmp_path / "logs" / f"local_rank_{rank}"
        assert (folder / "stdout").read_text() == f"{rank} {rank} 2 127.0.0.1 12345 --nnodes 5\n"
        assert (folder / "stderr").read_text() == "2\n"


@pytest.mark.parametrize(
    ("ranks", "options", "cause"),
    [
        (None, "--nnodes 2 --nproc_per_node 4", "put `mpiexec -n 8`"),
        (None, "--node_rank 1", "--nnodes is 1"),
        (None, "--no_python", "not built"),
        (2, "--nproc_per_node 4", "-n is 2"),
    ],
)
def test_a_launch_that_cannot_be_made_is_refused(ranks, options, cause):
    program = Program(LAUNCHER, (*options.split(), "train.py"), True, "eager", None, ranks)
    with pytest.raises(RefflowError, match=cause):
        program.without_launcher()


@pytest.mark.parametrize(
    "variables", [{"SLURM_STEP_NUM_TASKS": "4"}, {"WORLD_SIZE": "4", "RANK": "1"}]
)
def test_processes_that_mpi_does_not_join_are_refused(tmp_path, variables):
    result = refflow("run", script(tmp_path, "print('ran')"), env=os.environ | variables)
    assert (result.returncode, result.stdout) == (2, "")
    assert "4 processes were started" in result.stderr and "--mpi=pmi2" in result.stderr


def test_an_sbatch_script_is_one_process(monkeypatch):
    for name, value in {"SLURM_NTASKS": "4", "SLURM_PROCID": "0", "WORLD_SIZE": "4"}.items():
        monkeypatch.setenv(name, value)
    assert launched_ranks() == 0
