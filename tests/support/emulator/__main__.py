"""Runs a script on the emulator. After `--peers`, it may also use CuPy and PyTorch's GPU."""

import runpy
import sys

from support import emulator

del sys.argv[0]
if sys.argv[0] == "--peers":
    from support.emulator import peers

    peers.install()
    del sys.argv[0]
emulator.install()
runpy.run_path(sys.argv[0], run_name="__main__")
