"""The command and the environment with which a backend's program is started."""

import ctypes
import os
import platform
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import entry_points

from conformance import worker
from conformance.running.protocol import BackendError
from refflow.engines.threads import core_count

DEVICE_VARIABLE = "REFFLOW_DEVICE"

# glibc then fills new memory with 0xFE bytes: NaN in float16, and vast in the wider dtypes.
_PERTURB_VARIABLE, _DIRTY = "MALLOC_PERTURB_", "1"
# Otherwise glibc gives each large tensor back to the system, and every page of the next one faults.
_KEEPING_FREED_MEMORY = {
    "MALLOC_TRIM_THRESHOLD_": (-1, 2**27),
    "MALLOC_MMAP_THRESHOLD_": (-3, 2**25),
}
"""By a variable's name, the same setting's number for `mallopt`, and its value."""


def keep_freed_memory() -> None:
    """In this process, as in a backend's."""
    if platform.libc_ver()[0] == "glibc":
        for setting in _KEEPING_FREED_MEMORY.values():
            ctypes.CDLL(None).mallopt(*setting)


@dataclass(frozen=True)
class Adapter:
    """A Python class, and what it is made with."""

    name: str
    """An entry point's name, `module:Class` or `file.py:Class`."""
    python: str | None = None
    settings: Mapping[str, str] = field(default_factory=dict)
    imports: Sequence[str] = ()
    offers: Mapping[str, str] = field(default_factory=dict)
    """Settings that it gets only if it takes them, and that the user's own override."""

    @property
    def source(self) -> str:
        known = {point.name: point.value for point in entry_points(group="refflow.backends")}
        if self.name not in known and ":" not in self.name:
            form = f"{self.name}:Class" if self.name.endswith(".py") else "module:Class"
            names = ", ".join(sorted(known))
            raise BackendError(f"there is no backend {self.name!r}; give {form} or one of {names}")
        return known.get(self.name, self.name)

    def command(self) -> list[str]:
        options = [f"--set={name}={value}" for name, value in self.settings.items()]
        options += [f"--offer={name}={value}" for name, value in self.offers.items()]
        options += [f"--import={module}" for module in self.imports]
        return [self.python or sys.executable, worker.__file__, self.source, *options]


@dataclass(frozen=True)
class Launch:
    """How an adapter's worker, or any program that speaks the line protocol, is started."""

    device: str | None = None
    is_foreground: bool = False
    """Whether it prints to the terminal, and has no time limit."""
    copies: int = 1
    """How many of it may run at once."""

    def start(self, command: Sequence[str]) -> "subprocess.Popen[bytes]":
        if not (self.is_foreground and worker.__file__ in command):
            return self._start(command)
        with open(os.dup(0), "rb") as keyboard:
            return self._start(command, keyboard.fileno())

    def _start(self, command: Sequence[str], *keyboard: int) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            [*command, *(f"--input={descriptor}" for descriptor in keyboard)],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if self.is_foreground else subprocess.PIPE,
            start_new_session=not self.is_foreground,
            pass_fds=keyboard,
            env=self._environment(),
        )

    @property
    def variables(self) -> dict[str, str]:
        """Those that bear on a result. The user's own setting of the allocator stands."""
        dirt = {_PERTURB_VARIABLE: os.environ.get(_PERTURB_VARIABLE, _DIRTY)}
        return dirt | ({DEVICE_VARIABLE: self.device} if self.device else {})

    def _environment(self) -> dict[str, str]:
        """Only `--device` chooses a device."""
        inherited = {name: x for name, x in os.environ.items() if name != DEVICE_VARIABLE}
        reuse = {name: str(size) for name, (_, size) in _KEEPING_FREED_MEMORY.items()}
        return reuse | self._thread_limits() | inherited | self.variables

    def _thread_limits(self) -> dict[str, str]:
        """Copies share the cores, and do not spin. Each keeps two threads, so that races show."""
        if self.copies == 1:
            return {}
        return {
            "OMP_NUM_THREADS": str(max(core_count() // self.copies, 2)),
            "OMP_WAIT_POLICY": "PASSIVE",
            "OPENBLAS_THREAD_TIMEOUT": "4",
        }
