"""Runs the tests of OneFlow v0.9.0 on as many MPI ranks as ONEFLOW_TEST_DEVICE_NUM says.

The ranks stay up from one method to the next, and start again after one that fails.
"""

import json
import os
import re
import select
import subprocess
import sys
import sysconfig
import tempfile
import traceback
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest.mock import patch

from tools.upstream import eager, eager_suite
from tools.upstream.runner import (
    Environment,
    Outcome,
    Outcomes,
    Suite,
    load,
    main,
    restore_numpy_names,
    run_method,
)

_WORKER = "--as-rank"
SUITE = eager_suite.suite(eager.serve)


def _work(checkout: Path) -> None:
    """Rank 0 reads the jobs. A rank that fails answers, and rank 0 does if none has."""
    from refflow.dist.world import world

    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    restore_numpy_names()
    SUITE.prepare(checkout)
    transport, loaded = world(), cache(load)
    everyone = tuple(range(transport.size))
    while job := transport.share(everyone, "a job", "" if transport.rank else input())[0]:
        file, method = json.loads(job)
        try:
            with patch.dict(os.environ):  # a test's settings must not reach the next
                outcome = run_method(SUITE, loaded(Path(file)), method)
        except Exception:
            outcome = "failed", traceback.format_exc()
        if outcome[0] == "failed":
            print(json.dumps(("failed", outcome[1][-3000:])), file=answers)
        elif transport.share(everyone, "the end of a method", None) and not transport.rank:
            print(json.dumps(outcome), file=answers)


def _environments(file: Path) -> Mapping[str, Environment]:
    """A file that says nothing of ranks is left to the run on one."""
    is_distributed = re.search("globaltest|skip_unless_1n[24]d", file.read_text(encoding="utf-8"))
    return SUITE.environments(file) if is_distributed else {}


class Ranks:
    def __init__(self, count: int) -> None:
        self._count = count
        self._scratch = tempfile.TemporaryDirectory()
        self._process: subprocess.Popen[str] | None = None

    def start_in(self, checkout: Path) -> None:
        self._checkout = checkout

    def run_file(
        self, suite: Suite, file: Path, environment: Environment, methods: list[str], timeout: float
    ) -> Outcomes:
        """Here the time-out is for each method."""
        return {method: self._run(file, method, timeout) for method in methods}

    def stop(self) -> None:
        if self._process is not None:
            self._process.terminate()
            self._process.communicate()
        self._process = None

    def _run(self, file: Path, method: str, timeout: float) -> Outcome:
        if self._process is None:
            mpiexec = Path(sysconfig.get_path("scripts"), "mpiexec")
            worker = [sys.executable, "-m", "tools.upstream.ranks", _WORKER, self._checkout]
            self._process = subprocess.Popen(
                [mpiexec, "-n", str(self._count), *worker],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
                cwd=self._scratch.name,
                env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])},
            )
        print(json.dumps([str(file), method]), file=self._process.stdin, flush=True)
        status, message = "failed", f"no result in {timeout:g} s"
        if select.select([self._process.stdout], [], [], timeout)[0]:
            line = self._process.stdout.readline()
            status, message = (
                json.loads(line) if line.startswith("[") else ("failed", "a rank died")
            )
        if status == "failed":
            self.stop()
        return status, message


if __name__ == "__main__":
    if sys.argv[1:2] == [_WORKER]:
        sys.exit(_work(Path(sys.argv[2])))
    ranks = Ranks(int(os.environ.setdefault("ONEFLOW_TEST_DEVICE_NUM", "2")))
    try:
        sys.exit(
            main(
                replace(
                    SUITE,
                    environments=_environments,
                    prepare=ranks.start_in,
                    run_file=ranks.run_file,
                )
            )
        )
    finally:
        ranks.stop()
