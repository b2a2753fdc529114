"""Runs the tensor and module tests of OneFlow v0.9.0 against refflow's eager API."""

import base64
import importlib
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

from tools.upstream import eager_suite
from tools.upstream.runner import main


def _cpu_broadcast(data: bytes | None, source: int) -> bytes:
    from refflow.dist.world import world

    note = None if data is None else base64.b64encode(data).decode()
    notes = world().share(tuple(range(world().size)), "cpu_broadcast", note)
    return base64.b64decode(notes[source])


def _add_module(flow: ModuleType, name: str, **members: object) -> None:
    module = sys.modules[f"oneflow.{name}"] = ModuleType(f"oneflow.{name}")
    vars(module).update(members)
    setattr(flow, name, module)


def serve(checkout: Path) -> None:
    """The tests' helpers lie inside OneFlow's package, and use a few of its internals."""
    from refflow.cli.alias import serve_oneflow

    serve_oneflow("eager")
    flow = importlib.import_module("oneflow")
    for name in ("test_utils", "support"):
        _add_module(flow, name, __path__=[str(checkout / "python" / "oneflow" / name)])
    eager = SimpleNamespace(Sync=flow.cuda.synchronize)
    _add_module(
        flow, "_oneflow_internal", Tensor=flow.Tensor, cpu_broadcast=_cpu_broadcast, eager=eager
    )
    _add_module(flow, "sysconfig", with_cuda=lambda: False, has_rpc_backend_grpc=lambda: True)
    importlib.import_module("oneflow.test_utils.automated_test_util")


if __name__ == "__main__":
    sys.exit(main(eager_suite.suite(serve)))
