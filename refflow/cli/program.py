"""Runs a user's script or module, in this process or on MPI ranks."""

import faulthandler
import io
import os
import re
import runpy
import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from types import TracebackType
from typing import NoReturn

from refflow.cli.alias import explain_missing, serve_oneflow
from refflow.cli.launcher import LAUNCHER, parse_launch, redirect_output, set_variables
from refflow.core.errors import RefflowError, is_users
from refflow.dist.installations import launcher
from refflow.dist.world import launched_ranks, world
from refflow.engines.threads import core_count

MAX_STARTED_RANKS = 1024
_EXIT_GRACE_SECONDS = 5.0
_IMPORTS = re.compile(
    rb"^\s*(?:import|from) +(?:refflow|oneflow)(?:\.| +import +)(lazy|compatible|explain)\b", re.M
)


@dataclass(frozen=True)
class Program:
    name: str
    arguments: tuple[str, ...]
    is_module: bool
    api: str
    engine: str | None
    ranks: int | None
    log_folder: Path | None = None
    """If it is given, each rank's output goes to files under it."""

    def without_launcher(self) -> "Program":
        """What `-m oneflow.distributed.launch` would start. Any other program stays as it is."""
        if not (self.is_module and self.name == LAUNCHER):
            return self
        options = parse_launch(self.arguments)
        if self.ranks not in (None, options.ranks):
            raise RefflowError(f"-n is {self.ranks}, but {LAUNCHER} asks for {options.ranks}")
        set_variables(options)
        return replace(
            self,
            name=options.script,
            arguments=tuple(options.arguments),
            is_module=options.module,
            ranks=options.ranks,
            log_folder=options.logdir if options.redirect_stdout_and_stderr else None,
        )

    def check_exists(self) -> None:
        script = os.path.join(self.name, "__main__.py") if os.path.isdir(self.name) else self.name
        if not self.is_module and not os.path.exists(script):
            raise RefflowError(f"there is no script {script}")

    def launch(self, around: AbstractContextManager[object] | None = None) -> None:
        """Each process runs the program inside `around`. If it fails, `SystemExit` is raised."""
        self.check_exists()
        if self.engine:
            os.environ["REFFLOW_ENGINE"] = self.engine
        launched = launched_ranks()
        if self.ranks is None or self.ranks == launched:
            with around or nullcontext():
                self._run_here()
        elif launched > 1:
            raise RefflowError(f"-n is {self.ranks}, but the launcher started {launched} ranks")
        else:
            _restart_under_mpi(self.ranks)

    def _run_here(self) -> None:
        from refflow.engines.loading import default_engine

        default_engine()  # a missing engine is reported before the script runs
        serve_oneflow(self.api)
        transport = world()
        if self.log_folder:
            redirect_output(self.log_folder / f"local_rank_{transport.local_rank}")
        if transport.size > 1:
            faulthandler.enable()
            if isinstance(sys.stdout, io.TextIOWrapper):  # the launcher's pipe would hold it back
                sys.stdout.reconfigure(line_buffering=True)
        try:
            if transport.size > 1 and self._has_one_client():
                from refflow.lazy.process import client

                client.run(self._run_script)
            else:
                self._run_script()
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
            if isinstance(error, RefflowError):  # it names the cause; how that was found is noise
                _cut_after_program(frames)
            explain_missing(error, self.api)
            sys.excepthook(type(error), error.with_traceback(frames), frames)
            sys.exit(130 if isinstance(error, KeyboardInterrupt) else 1)

    def _has_one_client(self) -> bool:
        """A lazy program has, unless it starts listeners of its own, which every rank needs."""
        is_file = not self.is_module and os.path.isfile(self.name)
        imports = _IMPORTS.findall(Path(self.name).read_bytes()) if is_file else []
        return (self.api == "lazy" or bool(imports)) and b"explain" not in imports

    def _run_script(self) -> None:
        sys.argv = [self.name, *self.arguments]
        if self.is_module:
            sys.path.insert(0, os.getcwd())
            runpy.run_module(self.name, run_name="__main__", alter_sys=True)
        else:
            sys.path.insert(0, os.path.dirname(os.path.realpath(self.name)))
            runpy.run_path(self.name, run_name="__main__")


def _from_program(frames: TracebackType | None) -> TracebackType | None:
    """A traceback without the frames that started the program."""
    while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
        frames = frames.tb_next
    return frames


def _cut_after_program(frames: TracebackType | None) -> None:
    """Drops the frames of refflow with which a traceback ends."""
    last_own = frames
    while frames:
        if is_users(frames.tb_frame):
            last_own = frames
        frames = frames.tb_next
    if last_own:
        last_own.tb_next = None


def _restart_under_mpi(ranks: int) -> NoReturn:
    """`mpiexec` takes this process's place, so that signals reach it and it cleans up."""
    if ranks > MAX_STARTED_RANKS:
        raise RefflowError(
            f"-n starts at most {MAX_STARTED_RANKS:,} processes; without it, one simulates them all"
        )
    os.environ.setdefault("OMP_NUM_THREADS", str(max(core_count() // ranks, 1)))
    command = [*launcher(ranks), sys.executable, "-m", "refflow", *sys.argv[1:]]
    os.execvp(command[0], command)
