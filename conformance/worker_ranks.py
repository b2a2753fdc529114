"""Serves an adapter that runs each rank as a process. Like the worker, it needs no refflow."""

from __future__ import annotations

import os
import pickle
import queue
import socket
import subprocess
import sys
import tempfile
import threading
from multiprocessing.connection import Client, Connection, Listener, wait
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from conformance.worker import Json, Responder, Tensors

_STRAGGLER_SECONDS = 5.0
_REPORT_SECONDS = 30.0
_CHUNK = 2**17
"""Bytes. Each read allocates all that a message still lacks, and a backend's new memory is
filled with dirt, so one long message would take time as the square of its length."""


class Hub:
    """Starts the ranks, gives each of them every request, and joins their replies.

    With a `launcher` such as mpiexec, that starts them. Otherwise they find each other through
    RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, as PyTorch and OneFlow do.
    """

    def __init__(self, adapter: Any, command: list[str]) -> None:
        self._adapter, self._command = adapter, command
        self._processes: list[subprocess.Popen[bytes]] = []
        self.greeting = self._gather(getattr(adapter, "first_ranks", adapter.ranks))

    def _gather(self, count: int) -> Json:
        """Starts so many ranks, and gives the greeting of the first."""
        with tempfile.TemporaryDirectory() as folder, Listener(os.path.join(folder, "hub")) as hub:
            command = [*self._command, f"--hub={hub.address}"]
            if launcher := getattr(self._adapter, "launcher", None):
                self._start([*launcher(count), *command], {})
            else:
                common = {
                    "WORLD_SIZE": count,
                    "MASTER_ADDR": "127.0.0.1",
                    "MASTER_PORT": _free_port(),
                }
                for rank in range(count):
                    self._start(command, {"RANK": rank, "LOCAL_RANK": rank, **common})
            joined = [hub.accept() for _ in range(count)]
        said = {connection: connection.recv() for connection in joined}
        self._ranks = sorted(joined, key=lambda connection: said[connection][0])
        return dict(said[self._ranks[0]][1])

    def _start(self, command: list[str], variables: dict[str, Any]) -> None:
        """When a rank ends unasked, so does the hub, and the runner starts them all anew."""
        environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}
        self._processes.append(process := subprocess.Popen(command, env=environment))

        def watch() -> None:
            status = process.wait()
            if process in self._processes:
                who = f"rank {variables['RANK']}" if variables else command[0]
                print(f"{who} ended with status {status}", file=sys.stderr, flush=True)
                os._exit(1)

        threading.Thread(target=watch, daemon=True).start()

    def _dismiss(self) -> None:
        processes, self._processes = self._processes, []
        for connection in self._ranks:
            connection.close()
        for process in processes:
            process.wait()

    def respond(self, request: Json, tensors: Tensors) -> tuple[Json, Tensors]:
        if any(max(layout["ranks"]) >= len(self._ranks) for layout in request["layouts"].values()):
            self._dismiss()
            self._gather(self._adapter.ranks)
        try:
            return self._joined(request, tensors)
        except (EOFError, ConnectionError):
            # A rank has died. Its watcher is about to say which, and how, and end this process.
            threading.Event().wait(_REPORT_SECONDS)
            raise

    def _joined(self, request: Json, tensors: Tensors) -> tuple[Json, Tensors]:
        """A case without layouts is for rank 0 alone."""
        waiting = list(self._ranks if request["layouts"] else self._ranks[:1])
        _send(waiting, (request, tensors))
        replies: list[Json] = []
        results: Tensors = {}
        while waiting:
            objections = [reply for reply in replies if reply["status"] != "ok"]
            ready = wait(waiting, _STRAGGLER_SECONDS if objections else None)
            if not ready:  # they wait in a collective for a rank that has given up
                return objections[0] | {"restart": True}, {}
            for connection in [c for c in waiting if c in ready]:
                reply, own = _received(connection)
                replies.append(reply)
                results.update(own)
                waiting.remove(connection)
        return next((reply for reply in replies if reply["status"] != "ok"), replies[0]), results


def _send(connections: list[Connection], message: tuple[Json, Tensors]) -> None:
    content = memoryview(pickle.dumps(message))
    for connection in connections:
        for start in range(0, len(content), _CHUNK):
            connection.send_bytes(content[start : start + _CHUNK])
        connection.send_bytes(b"")


def _received(connection: Connection) -> tuple[Json, Tensors]:
    message: tuple[Json, Tensors] = pickle.loads(b"".join(iter(connection.recv_bytes, b"")))
    return message


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def serve_rank(address: str, rank: int, greeting: Json, respond: Responder) -> None:
    hub = Client(address)
    hub.send((rank, greeting))
    requests: queue.Queue[tuple[Json, Tensors]] = queue.Queue()
    threading.Thread(target=_listen, args=(hub, requests), daemon=True).start()
    while True:
        _send([hub], respond(*requests.get()))


def _listen(hub: Connection, requests: queue.Queue[tuple[Json, Tensors]]) -> None:
    """Ends this rank when the hub is gone, even while it waits in a collective."""
    try:
        while True:
            requests.put(_received(hub))
    finally:
        os._exit(0)
