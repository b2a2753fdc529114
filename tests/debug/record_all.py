"""Records many programs in one start of the ranks: `record_all.py FOLDER PROGRAM:FAULT ...`."""

import os
import runpy
import sys
from pathlib import Path

from refflow.debug.recording import recording
from refflow.dist.world import world

PROGRAMS = Path(__file__).parent / "programs"
sys.path.insert(0, str(PROGRAMS))


def _run_script(name):
    runpy.run_path(str(PROGRAMS / f"{name}.py"), run_name="__main__")


top, *cases = sys.argv[1:]
for case in cases:
    name, _, os.environ["FAULT"] = case.partition(":")
    folder = Path(top, case, str(world().size))
    folder.mkdir(parents=True, exist_ok=True)
    with recording(folder, [PROGRAMS], None):
        _run_script(name)
