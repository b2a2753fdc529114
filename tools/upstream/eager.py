"""Runs the tests of OneFlow v0.9.0 against refflow's eager API."""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np

from tools.upstream import eager_suite
from tools.upstream.runner import main

_HELPERS = ("test_utils", "support", "framework")


def _cpu_broadcast(data: bytes | None, source: int) -> bytes:
    """The helpers send every value that they draw through this, so the source waits for nobody."""
    from refflow.dist.world import world

    transport = world()
    if data is None:
        return transport.receive(source).tobytes()
    for rank in set(range(transport.size)) - {source}:
        transport.send(np.frombuffer(data, np.uint8), rank)
    return data


class _ArgsTree:
    def __init__(self, tree: object) -> None:
        from refflow.eager.tensors.trees import tensors_in

        self.iter_nodes = lambda: tensors_in(tree)


def _add_module(parent: ModuleType, name: str, **members: object) -> None:
    full_name = f"{parent.__name__.replace('refflow.eager', 'oneflow')}.{name}"
    module = sys.modules[full_name] = ModuleType(full_name)
    vars(module).update(members)
    setattr(parent, name, module)


class _HelperFinder:
    """Looks for the helpers in the checkout, before refflow is asked for them."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> object:
        is_helper = name.startswith(tuple(f"oneflow.{package}." for package in _HELPERS))
        return PathFinder.find_spec(name, path) if is_helper else None


def serve(checkout: Path) -> None:
    """The tests' helpers lie inside OneFlow's package, and use a few of its internals."""
    from refflow.cli.alias import serve_oneflow

    serve_oneflow("eager")
    flow = importlib.import_module("oneflow")
    sys.meta_path.insert(0, _HelperFinder())
    for name in _HELPERS:
        _add_module(flow, name, __path__=[str(checkout / "python" / "oneflow" / name)])
    eager = SimpleNamespace(Sync=flow.cuda.synchronize)
    _add_module(
        flow, "_oneflow_internal", Tensor=flow.Tensor, cpu_broadcast=_cpu_broadcast, eager=eager
    )
    _add_module(flow, "sysconfig", with_cuda=lambda: False, get_cuda_version=lambda: 0)
    _add_module(flow.nn.graph, "util", ArgsTree=_ArgsTree)
    # The harness looks for a placement among the arguments of each method that is written in
    # Python, and fails on those that OneFlow writes in C. Here every placement is on the CPU.
    importlib.import_module(eager_suite.HARNESS).get_global_test_device = lambda arguments: "cpu"


if __name__ == "__main__":
    sys.exit(main(eager_suite.suite(serve)))
