"""The transport of this process: MPI if a launcher started several, and simulation otherwise."""

import os
from functools import cache

from refflow.dist.transport import Transport

_WORLD_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


def launched_ranks() -> int:
    """How many processes `mpiexec` or `srun` started, or 0 if neither started this one."""
    return next((int(os.environ[name]) for name in _WORLD_SIZE_VARIABLES if name in os.environ), 0)


@cache
def world() -> Transport:
    if launched_ranks() <= 1:
        return Transport()
    from refflow.dist.mpi import MpiTransport  # importing mpi4py starts MPI

    return MpiTransport()
