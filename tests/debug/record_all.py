"""Records many programs in one start of the ranks: `record_all.py FOLDER PROGRAM:FAULT ...`.

A program is a path, or the name of one in `programs`.
"""

import os
import runpy
import sys
from pathlib import Path

from refflow.debug.recording import recording
from refflow.dist.world import world

PROGRAMS = Path(__file__).parent / "programs"
sys.path.insert(0, str(PROGRAMS))


def _run_script(path):
    runpy.run_path(str(path), run_name="__main__")


top, *cases = sys.argv[1:]
for case in cases:
    name, _, fault = case.partition(":")
    path, os.environ["FAULT"] = (PROGRAMS / name).with_suffix(".py"), fault
    folder = Path(top, f"{path.stem}:{fault}", str(world().size))
    folder.mkdir(parents=True, exist_ok=True)
    with recording(folder, [path.parent], None):
        _run_script(path)
