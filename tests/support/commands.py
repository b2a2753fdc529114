"""Runs the `refflow` command as a user would."""

import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]


def refflow(*arguments, timeout=600, **options):
    command = [sys.executable, "-m", "refflow", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)


def succeeds(*arguments, **options):
    result = refflow(*arguments, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def script(folder, text, name="program.py"):
    path = folder / name
    path.write_text(textwrap.dedent(text))
    return path
