"""Serves a Python adapter to the runner: `python worker.py MODULE:CLASS`.

This file runs in the backend's own environment. It needs Python 3.10, numpy and safetensors, and
imports nothing from refflow. docs/reference/protocol.md describes the protocol.
"""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import safetensors.numpy

PROTOCOL = 1
ABILITIES = {"decompose": False, "gradients": True, "ranks": 0}

Json = dict[str, Any]
Tensors = dict[str, Any]
Responder = Callable[[Json, Tensors], tuple[Json, Tensors]]

# These show a fault in the adapter, so they never count as refusing a call.
_MISTAKES = (AttributeError, ImportError, KeyError, NameError, TypeError)
_EXTRAS = {"tensorflow": "tensorflow", "torch": "torch", "mpi4py": "mpi", "numba": "cuda"}


@dataclass
class Case:
    """A case without its answers. bfloat16 arrays come, and go back, as their bits in uint16.

    In a case with `layouts`, every tensor comes and goes back as a dict from rank to piece.
    """

    id: str
    graph: Json
    inputs: dict[str, Any]
    cotangents: dict[int, Any]
    """The gradient of each output that has one, by position."""
    differentiate: list[str]
    """The inputs whose gradients are wanted."""
    layouts: dict[str, Json]
    """The `ranks`, `mesh` and `sbp` of input/x, cotangent/0, output/0 and gradient/x."""

    def dtype(self, name: str) -> str:
        return str(self.graph["inputs"][name]["dtype"])

    def evaluate(
        self,
        ops: Mapping[str, Callable[..., Any]],
        tensors: Mapping[str, Any],
        scalar: Callable[[Any, str], Any] = lambda number, dtype: number,
    ) -> list[Any]:
        """Makes the graph's calls through `ops`, on the backend's own `tensors`."""
        values = dict(tensors)

        def resolve(reference: Any) -> Any:
            if isinstance(reference, str):
                return values[reference]
            return scalar(_plain(reference["scalar"]), reference["dtype"])

        for call in self.graph["calls"]:
            if call["op"] not in ops:
                raise NotImplementedError(f"it has no {call['op']}")
        for call in self.graph["calls"]:
            attrs = {name: _plain(value) for name, value in call["attrs"].items()}
            result = ops[call["op"]](*map(resolve, call["inputs"]), **attrs)
            results = result if isinstance(result, tuple | list) else [result]
            if call["outputs"] and len(results) != len(call["outputs"]):
                raise TypeError(
                    f"{call['op']} gives {len(results)} results, not {len(call['outputs'])}"
                )
            values.update(zip(call["outputs"], results, strict=False))
        return [resolve(reference) for reference in self.graph["outputs"]]


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return float(value["float"]) if isinstance(value, dict) else value


def greeting(adapter: Any) -> Json:
    return {"protocol": PROTOCOL} | {k: getattr(adapter, k, v) for k, v in ABILITIES.items()}


def respond(backend: Any, request: Json, tensors: Tensors) -> tuple[Json, Tensors]:
    layouts = request["layouts"]

    def given(name: str) -> Any:
        if name in layouts:
            return {rank: tensors[f"{name}@{rank}"] for rank in layouts[name]["ranks"]}
        return tensors[name]

    inputs = {name: given(f"input/{name}") for name in request["graph"]["inputs"]}
    cotangents = {at: given(f"cotangent/{at}") for at in request["cotangents"]}
    case = Case(
        request["id"], request["graph"], inputs, cotangents, request["differentiate"], layouts
    )
    try:
        returned = backend.run(case)
    except NotImplementedError as error:
        return {"status": "unsupported", "message": str(error)}, {}
    except _MISTAKES:
        return {"status": "crashed", "message": traceback.format_exc(limit=-3)}, {}
    except Exception as error:
        return {"status": "refused", "message": f"{type(error).__name__}: {error}"}, {}
    try:
        return {"status": "ok"}, _named(returned)
    except Exception as error:
        cause = f"run must return a list of outputs and a dict of gradients: {error}"
        return {"status": "crashed", "message": cause}, {}


def _named(returned: Any) -> Tensors:
    match returned:
        case [list() | tuple() as outputs, Mapping() as gradients]:
            pass
        case [_, _]:
            raise TypeError(f"it gave {' and '.join(type(x).__name__ for x in returned)}")
        case _:
            raise TypeError(f"it gave one {type(returned).__name__}")
    results = {f"output/{at}": y for at, y in enumerate(outputs)}
    results.update({f"gradient/{name}": dx for name, dx in gradients.items()})
    arrays = {}
    for name, result in results.items():
        pieces = (
            {f"{name}@{r}": x for r, x in result.items()}
            if isinstance(result, dict)
            else {name: result}
        )
        for key, piece in pieces.items():
            arrays[key] = np.asarray(piece, order="C")
            if arrays[key].dtype.kind not in "biuf":
                raise TypeError(f"{key} has dtype {arrays[key].dtype}")
    return arrays


def _make_importable() -> None:
    """Offers this package, without the other packages of the environment that it lies in."""
    folder = os.path.dirname(os.path.abspath(__file__))
    spec = importlib.util.spec_from_file_location(
        "conformance", os.path.join(folder, "__init__.py"), submodule_search_locations=[folder]
    )
    assert spec is not None
    sys.modules["conformance"] = importlib.util.module_from_spec(spec)
    sys.path[0] = os.getcwd()


def _adapter_class(name: str) -> Any:
    source, _, attribute = name.rpartition(":")
    if source.endswith(".py"):
        folder, source = os.path.split(os.path.abspath(source.removesuffix(".py")))
        sys.path.insert(0, folder)
    module = importlib.import_module(source)
    if not hasattr(module, attribute):
        classes = [k for k, x in vars(module).items() if isinstance(x, type) and hasattr(x, "run")]
        sys.exit(f"{source} has no {attribute!r}; its adapters are: {', '.join(classes) or 'none'}")
    return getattr(module, attribute)


def main(name: str, hub: str = "") -> None:
    """With a `hub` to report to, this process is one rank of an adapter that has several."""
    # Whatever the backend prints or reads must not get into the protocol.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    _make_importable()
    from conformance import worker_ranks

    adapter = _adapter_class(name)
    responder: Responder
    if hub:
        backend = adapter()
        worker_ranks.serve_rank(hub, backend.rank, partial(respond, backend))
        return
    if getattr(adapter, "process_per_rank", False):
        responder = worker_ranks.Hub(
            adapter, [sys.executable, os.path.abspath(__file__), name]
        ).respond
    else:
        adapter = adapter()
        responder = partial(respond, adapter)
    print(json.dumps(greeting(adapter)), file=replies)
    for line in requests:
        request = json.loads(line)
        with open(request["inputs"], "rb") as file:
            reply, results = responder(request, safetensors.numpy.load(file.read()))
        if reply["status"] == "ok":
            with open(request["results"], "wb") as file:
                file.write(safetensors.numpy.save(results))
        print(json.dumps(reply), file=replies)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except ModuleNotFoundError as missing:
        extra = _EXTRAS.get(missing.name or "")
        sys.exit(f'{missing}; pip install "refflow[{extra}]" brings it' if extra else str(missing))
