"""A backend as a process that speaks the line protocol. A crash or a hang costs one case."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from importlib.metadata import entry_points
from pathlib import Path
from typing import IO, Any

import safetensors
import safetensors.numpy

from conformance import worker
from conformance.judge import Answer
from refflow.core.errors import RefflowError
from refflow.io.golden import Golden, to_storage

_START_SECONDS = 300


class BackendError(RefflowError):
    """The backend's process ended, hung or broke the protocol."""


def adapter_command(name: str, python: str | None = None) -> list[str]:
    """The command that serves an adapter, given its entry point's name or `module:Class`."""
    known = {point.name: point.value for point in entry_points(group="refflow.backends")}
    if name not in known and ":" not in name:
        raise BackendError(
            f"there is no backend {name!r}; give module:Class or one of {', '.join(sorted(known))}"
        )
    return [python or sys.executable, worker.__file__, known.get(name, name)]


class BackendProcess:
    def __init__(self, command: Sequence[str], scratch: Path, timeout: float) -> None:
        self._command, self._scratch, self._timeout = command, scratch, timeout
        self.wants_decomposition = False
        self._log = scratch / "log"
        self._process: subprocess.Popen[bytes] | None = None
        self._lines: queue.Queue[bytes] = queue.Queue()

    def start(self) -> None:
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        self._lines = queue.Queue()
        threading.Thread(
            target=_pump, args=(self._process.stdout, self._lines), daemon=True
        ).start()
        try:
            greeting = self._reply("protocol", _START_SECONDS)
        except BackendError as error:
            raise BackendError(f"the backend did not start: {error}") from None
        version, self.wants_decomposition = greeting["protocol"], bool(greeting.get("decompose"))
        if version != worker.PROTOCOL:
            raise BackendError(f"the backend speaks protocol {version}, not {worker.PROTOCOL}")

    def stop(self) -> None:
        if self._process is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            with contextlib.suppress(BrokenPipeError):
                assert self._process.stdin is not None
                self._process.stdin.close()
            self._process = None

    def ask(self, golden: Golden) -> Answer:
        if self._process is None:
            self.start()
        results = self._scratch / "results.safetensors"
        results.unlink(missing_ok=True)
        try:
            self._request(golden, results)
            reply = self._reply("status", self._timeout)
            if reply["status"] == "ok":
                return Answer("ok", tensors=safetensors.numpy.load(results.read_bytes()))
            if reply["status"] not in ("refused", "unsupported", "crashed"):
                raise BackendError(f"it replied with the unknown status {reply['status']!r}")
            return Answer(reply["status"], str(reply.get("message", "")))
        except (BackendError, OSError, safetensors.SafetensorError) as error:
            self.stop()
            return Answer("crashed", str(error))

    def _request(self, golden: Golden, results: Path) -> None:
        tensors = {f"input/{name}": array for name, array in golden.inputs.items()}
        tensors |= {f"cotangent/{at}": array for at, array in golden.cotangents.items()}
        inputs = self._scratch / "inputs.safetensors"
        inputs.unlink(missing_ok=True)
        inputs.write_bytes(safetensors.numpy.save({k: to_storage(v) for k, v in tensors.items()}))
        request = {
            "id": golden.id,
            "graph": golden.graph.to_json(),
            "cotangents": list(golden.cotangents),
            "differentiate": list(golden.gradients),
            "inputs": str(inputs),
            "results": str(results),
        }
        assert self._process is not None and self._process.stdin is not None
        self._process.stdin.write(json.dumps(request).encode() + b"\n")
        self._process.stdin.flush()

    def _reply(self, key: str, timeout: float) -> dict[str, Any]:
        try:
            line = self._lines.get(timeout=timeout)
        except queue.Empty:
            raise BackendError(f"it gave no answer in {timeout:g} s") from None
        if not line:
            assert self._process is not None
            last_words = self._log.read_text(errors="replace").strip().splitlines()[-3:]
            raise BackendError(
                "\n".join([f"it ended with status {self._process.wait()}", *last_words])
            )
        with contextlib.suppress(ValueError):
            if isinstance(reply := json.loads(line), dict) and key in reply:
                return reply
        raise BackendError(f"it replied with {line[:200]!r}, which has no {key!r}")


def _pump(stream: IO[bytes], lines: "queue.Queue[bytes]") -> None:
    with stream:
        for line in stream:
            lines.put(line)
    lines.put(b"")
