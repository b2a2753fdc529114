"""A backend as a process that speaks the line protocol. A crash or a hang costs one case."""

import contextlib
import json
import os
import re
import select
import selectors
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from importlib.metadata import entry_points
from pathlib import Path

import safetensors.numpy

from conformance import worker
from conformance.judging.judge import Answer
from conformance.running.protocol import (
    MAX_MESSAGE,
    Abilities,
    Backend,
    BackendError,
    read_results,
    request_for,
)
from refflow.core.graph import Json
from refflow.io.golden import Golden

_START_SECONDS = 300
MAX_LINE_BYTES = 2**20
_LOG_BYTES = 2**14
_CAUSE = re.compile(r"check failed|fatal|error:|assertion", re.IGNORECASE)
_STACK_FRAME = re.compile(r"\s*(@|#\d+)\s+0x")


def adapter_command(name: str, python: str | None = None) -> list[str]:
    """The command that serves an adapter, given its entry point's name or `module:Class`."""
    known = {point.name: point.value for point in entry_points(group="refflow.backends")}
    if name not in known and ":" not in name:
        form = f"{name}:Class" if name.endswith(".py") else "module:Class"
        raise BackendError(
            f"there is no backend {name!r}; give {form} or one of {', '.join(sorted(known))}"
        )
    return [python or sys.executable, worker.__file__, known.get(name, name)]


class BackendProcess(Backend):
    """It is started when it is first needed, and again after each crash."""

    def __init__(self, command: Sequence[str], timeout: float) -> None:
        self._command, self._timeout = command, timeout
        self._folder = tempfile.TemporaryDirectory(prefix="refflow-", ignore_cleanup_errors=True)
        self._scratch = Path(self._folder.name)
        self._process: subprocess.Popen[bytes] | None = None
        self._abilities: Abilities | None = None
        self._unread = b""
        self._is_closed = False
        self._lock = threading.Lock()

    def abilities(self) -> Abilities:
        if self._abilities is None:
            self.launch()
            self._abilities = self._greeting()
        return self._abilities

    def launch(self) -> None:
        with self._lock:
            if self._is_closed:
                raise BackendError("the run has ended")
            if self._process is not None:
                return
            self._unread = b""
            pipe = subprocess.PIPE
            try:
                with (self._scratch / "log").open("wb") as log:
                    self._process = subprocess.Popen(
                        self._command,
                        0,
                        stdin=pipe,
                        stdout=pipe,
                        stderr=log,
                        start_new_session=True,
                    )
            except OSError as error:
                raise BackendError(f"the backend did not start: {error}") from None

    def _greeting(self) -> Abilities:
        try:
            greeting = self._reply("protocol", _START_SECONDS)
        except BackendError as error:
            raise BackendError(f"the backend did not start: {error}") from None
        if (version := greeting["protocol"]) != worker.PROTOCOL:
            cause = f"the backend speaks protocol {version!r:.40}, not {worker.PROTOCOL}"
            raise BackendError(cause)
        return Abilities.of(greeting)

    def _stop(self) -> None:
        with self._lock:
            process, self._process, self._abilities = self._process, None, None
        if process is not None:
            with process, contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    def close(self) -> None:
        self._is_closed = True
        self._stop()
        self._folder.cleanup()

    def ask(self, golden: Golden) -> Answer:
        self.abilities()
        inputs, results = (self._scratch / f"{name}.safetensors" for name in ("inputs", "results"))
        request, tensors = request_for(golden)
        # Writing a new file is quicker than truncating an old one.
        inputs.unlink(missing_ok=True)
        results.unlink(missing_ok=True)
        inputs.write_bytes(safetensors.numpy.save(tensors))
        request |= {"inputs": str(inputs), "results": str(results)}
        line = json.dumps(request, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"
        try:
            reply = self._reply("status", self._timeout, line)
            if reply["status"] not in ("ok", "refused", "unsupported", "crashed"):
                raise BackendError(f"it replied with the unknown status {reply['status']!r:.200}")
            if self._unread.strip():
                raise BackendError(f"it printed {self._unread[:200]!r} after its reply")
        except BackendError as error:
            self._stop()
            return Answer("crashed", str(error))
        if reply.get("restart"):
            self._stop()
        if reply["status"] == "ok":
            return read_results(results)
        return Answer(reply["status"], str(reply.get("message", ""))[:MAX_MESSAGE])

    def _reply(self, key: str, timeout: float, request: bytes = b"") -> Json:
        line = self._line(timeout, request)
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(reply := json.loads(line), dict) and key in reply:
                return reply
        raise BackendError(f"it printed {line[:200]!r} where a JSON object with {key!r} was due")

    def _line(self, timeout: float, unsent: bytes) -> bytes:
        """The time limit covers the sending too, since a program may have stopped reading."""
        process, deadline = self._process, time.monotonic() + timeout
        assert process is not None and process.stdin is not None and process.stdout is not None
        with selectors.PollSelector() as selector:
            selector.register(process.stdout, selectors.EVENT_READ)
            if unsent:
                selector.register(process.stdin, selectors.EVENT_WRITE)
            while unsent or b"\n" not in self._unread:
                if len(self._unread) > MAX_LINE_BYTES:
                    raise BackendError(f"it printed a line of more than {MAX_LINE_BYTES} bytes")
                ready = [key.fileobj for key, _ in selector.select(deadline - time.monotonic())]
                if not ready:
                    raise BackendError(f"it gave no answer in {timeout:g} s")
                if process.stdin in ready:
                    if not (unsent := _left_after_writing(process.stdin.fileno(), unsent)):
                        selector.unregister(process.stdin)
                elif chunk := process.stdout.read(2**16):
                    self._unread += chunk
                else:
                    raise BackendError(self._how_it_ended(process))
        line, _, self._unread = self._unread.partition(b"\n")
        return line

    def _how_it_ended(self, process: "subprocess.Popen[bytes]") -> str:
        try:
            status = process.wait(5)
        except subprocess.TimeoutExpired:
            return "it closed its standard output"
        cause = f" ({signal.strsignal(-status)})" if status < 0 else ""
        with (self._scratch / "log").open("rb") as log:
            log.seek(max(log.seek(0, os.SEEK_END) - _LOG_BYTES, 0))
            lines = log.read().decode(errors="replace").strip().splitlines()
        # A native stack trace may follow the line that gives the cause.
        lines = [line for line in lines if not _STACK_FRAME.match(line)]
        causes = [line for line in lines[:-2] if _CAUSE.search(line)]
        last_words = [line[:400].rstrip() for line in causes[-1:] + lines[-2:]]
        return "\n".join([f"it ended with status {status}{cause}", *last_words])


def _left_after_writing(pipe: int, data: bytes) -> bytes:
    """A pipe that is ready takes so much without blocking."""
    try:
        return data[os.write(pipe, data[: select.PIPE_BUF]) :]
    except BrokenPipeError:  # the missing reply will say how the program ended
        return b""
