"""Runs a user's script or module, in this process or on MPI ranks."""

import faulthandler
import importlib.util
import os
import runpy
import shutil
import sys
import sysconfig
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from types import TracebackType
from typing import NoReturn

from refflow.cli.alias import serve_oneflow
from refflow.core.errors import RefflowError
from refflow.dist.world import launched_ranks, world

_EXIT_GRACE_SECONDS = 5.0


@dataclass(frozen=True)
class Program:
    name: str
    arguments: tuple[str, ...]
    is_module: bool
    api: str
    engine: str | None
    ranks: int | None

    def launch(self, around: AbstractContextManager[object] | None = None) -> None:
        """Each process runs the program inside `around`. If it fails, `SystemExit` is raised."""
        if not self.is_module and not os.path.exists(self.name):
            raise RefflowError(f"there is no script {self.name}")
        if self.engine:
            os.environ["REFFLOW_ENGINE"] = self.engine
        launched = launched_ranks()
        if self.ranks in (None, launched):
            with around or nullcontext():
                self._run_here()
        elif launched > 1:
            raise RefflowError(f"-n is {self.ranks}, but the launcher started {launched} ranks")
        else:
            _restart_under_mpi(self.ranks)

    def _run_here(self) -> None:
        import refflow.runtime  # noqa: F401 - a missing engine is reported before the script runs

        serve_oneflow(self.api)
        transport = world()
        if transport.size > 1:
            faulthandler.enable()
        sys.argv = [self.name, *self.arguments]
        try:
            if self.is_module:
                sys.path.insert(0, os.getcwd())
                runpy.run_module(self.name, run_name="__main__", alter_sys=True)
            else:
                sys.path.insert(0, os.path.dirname(os.path.realpath(self.name)))
                runpy.run_path(self.name, run_name="__main__")
        except SystemExit as exit:
            if not exit.code:
                return
            if transport.size > 1:
                print(f"rank {transport.rank} exits with {exit.code}", file=sys.stderr)
                status = exit.code if isinstance(exit.code, int) else 1
                transport.abort(status, _EXIT_GRACE_SECONDS)
            raise
        except BaseException as error:
            frames = _from_program(error.__traceback__)
            from refflow.explain import VerificationError

            if isinstance(error, VerificationError):  # it names the op; how it was found is noise
                _cut_after_program(frames)
            sys.excepthook(type(error), error.with_traceback(frames), frames)
            sys.exit(130 if isinstance(error, KeyboardInterrupt) else 1)


def _from_program(frames: TracebackType | None) -> TracebackType | None:
    """A traceback without the frames that started the program."""
    while frames and frames.tb_frame.f_globals["__name__"] in (__name__, "runpy"):
        frames = frames.tb_next
    return frames


def _cut_after_program(frames: TracebackType | None) -> None:
    """Drops the frames of refflow with which a traceback ends."""
    last_own = frames
    while frames:
        if not frames.tb_frame.f_globals.get("__name__", "").startswith("refflow."):
            last_own = frames
        frames = frames.tb_next
    if last_own:
        last_own.tb_next = None


def _restart_under_mpi(ranks: int | None) -> NoReturn:
    """`mpiexec` takes this process's place, so that signals reach it and it cleans up."""
    search = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    mpiexec = shutil.which("mpiexec", path=search)
    if mpiexec is None or importlib.util.find_spec("mpi4py") is None:
        raise RefflowError("-n needs mpi4py and mpiexec: install refflow with its `mpi` extra")
    command = [sys.executable, "-m", "refflow", *sys.argv[1:]]
    os.execv(mpiexec, [mpiexec, "-n", str(ranks), *command])
