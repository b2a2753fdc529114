"""Starts a recorded run, and ends it once every rank has recorded enough."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from refflow.debug.records import Process

_POLL_SECONDS = 0.02


def record(arguments: Sequence[str], ranks: int, folder: Path) -> list[Process]:
    """`arguments` are those of a refflow command that records into the folder."""
    folder.mkdir()
    alone = {"PMI_SIZE": "1"} if ranks == 1 else {}  # as under mpiexec, which need not start
    with (folder / "output").open("wb") as output:
        run = subprocess.Popen(
            [sys.executable, "-m", "refflow", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=os.environ | alone,
            start_new_session=True,
        )
    try:
        while run.poll() is None and not _have_stopped(folder, ranks):
            time.sleep(_POLL_SECONDS)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(run.pid, signal.SIGTERM)
        try:
            run.wait(3)
        except subprocess.TimeoutExpired:  # the program catches the signal
            os.killpg(run.pid, signal.SIGKILL)
            run.wait()
    return [Process(folder, rank) for rank in range(ranks)]


def _have_stopped(folder: Path, ranks: int) -> bool:
    stopped, finished = (len(list(folder.glob(f"*.{how}"))) for how in ("stopped", "finished"))
    return stopped > 0 and stopped + finished == ranks


def last_words(folder: Path) -> str:
    """The end of what a run wrote, for one that died without a Python exception."""
    lines = (folder / "output").read_text(errors="replace").strip().splitlines()
    return " ".join(line.strip() for line in lines[-3:])
