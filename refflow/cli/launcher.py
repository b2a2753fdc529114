"""The command line of `oneflow.distributed.launch`."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from refflow.core.errors import RefflowError
from refflow.dist.world import DEFAULT_MASTER, launched_ranks

LAUNCHER = "oneflow.distributed.launch"


def _count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def parse_launch(arguments: Sequence[str]) -> argparse.Namespace:
    """The options, with `ranks` for the number of processes on all hosts."""
    parser = argparse.ArgumentParser(f"refflow run -m {LAUNCHER}")
    add = parser.add_argument
    add("--nproc_per_node", type=_count, default=1, help="ranks on each host")
    add("--nnodes", type=_count, default=1, help="hosts; more than one needs mpiexec or srun")
    add("--node_rank", type=int, default=0, help="only checked, since MPI numbers the ranks")
    add("--master_addr", default=DEFAULT_MASTER["MASTER_ADDR"], help="sets MASTER_ADDR")
    add("--master_port", type=int, default=DEFAULT_MASTER["MASTER_PORT"], help="sets MASTER_PORT")
    add("-m", "--module", action="store_true", help="the script is a module")
    add("--no_python", action="store_true", help="is refused")
    add("--redirect_stdout_and_stderr", action="store_true", help="to files under LOGDIR")
    add("--logdir", type=Path, default="log")
    add("script")
    add("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args(arguments)
    options.ranks = options.nnodes * options.nproc_per_node
    if options.no_python:
        raise RefflowError("--no_python is not built: refflow runs the script in its own Python")
    if options.node_rank not in range(options.nnodes):
        raise RefflowError(f"--node_rank is {options.node_rank}, but --nnodes is {options.nnodes}")
    if options.nnodes > 1 and launched_ranks() != options.ranks:
        raise RefflowError(
            f"with --nnodes {options.nnodes}, MPI must start the ranks on all hosts: put "
            f"`mpiexec -n {options.ranks}` or `srun --mpi=pmi2 -n {options.ranks}` before `refflow`"
        )
    return options


def set_variables(options: argparse.Namespace) -> None:
    os.environ.update(MASTER_ADDR=options.master_addr, MASTER_PORT=str(options.master_port))
    if options.nproc_per_node > 1:
        os.environ.setdefault("OMP_NUM_THREADS", "1")


def redirect_output(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, stream in (("stdout", sys.stdout), ("stderr", sys.stderr)):
        stream.flush()
        with open(folder / name, "wb") as file:
            os.dup2(file.fileno(), stream.fileno())
