"""Runs a script on the emulator. After `--peers`, it may also use CuPy and PyTorch's GPU."""

import runpy
import sys
from pathlib import Path

from support import emulator

del sys.argv[0]
if sys.argv[0] == "--peers":
    from support.emulator import peers

    peers.install()
    del sys.argv[0]
emulator.install()
sys.path.insert(0, str(Path(sys.argv[0]).parent))  # as Python does for a script
runpy.run_path(sys.argv[0], run_name="__main__")
