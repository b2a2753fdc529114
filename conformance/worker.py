"""Serves a Python adapter to the runner: `python worker.py MODULE:CLASS`.

This file runs in the backend's own environment. It needs Python 3.10, numpy and safetensors, and
imports nothing from refflow. docs/backends.md describes the protocol.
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
from typing import Any

import numpy as np
import safetensors.numpy

PROTOCOL = 1

# These show a fault in the adapter, so they never count as refusing a call.
_MISTAKES = (AttributeError, ImportError, KeyError, NameError, TypeError)


@dataclass
class Case:
    """A case without its answers. bfloat16 arrays come, and go back, as their bits in uint16."""

    id: str
    graph: dict[str, Any]
    inputs: dict[str, Any]
    cotangents: dict[int, Any]
    """The gradient of each output that has one, by position."""
    differentiate: list[str]
    """The inputs whose gradients are wanted."""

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
            attrs = {name: _plain(value) for name, value in call["attrs"].items()}
            result = ops[call["op"]](*map(resolve, call["inputs"]), **attrs)
            results = result if isinstance(result, tuple | list) else [result]
            values.update(zip(call["outputs"], results, strict=True))
        return [resolve(reference) for reference in self.graph["outputs"]]


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return float(value["float"]) if isinstance(value, dict) else value


def _answer(backend: Any, request: dict[str, Any]) -> dict[str, str]:
    with open(request["inputs"], "rb") as file:
        tensors = safetensors.numpy.load(file.read())
    inputs = {name: tensors[f"input/{name}"] for name in request["graph"]["inputs"]}
    cotangents = {at: tensors[f"cotangent/{at}"] for at in request["cotangents"]}
    case = Case(request["id"], request["graph"], inputs, cotangents, request["differentiate"])
    try:
        outputs, gradients = backend.run(case)
    except NotImplementedError as error:
        return {"status": "unsupported", "message": str(error)}
    except _MISTAKES:
        return {"status": "crashed", "message": traceback.format_exc(limit=-3)}
    except Exception as error:
        return {"status": "refused", "message": f"{type(error).__name__}: {error}"}
    results = {f"output/{at}": y for at, y in enumerate(outputs)}
    results.update({f"gradient/{name}": dx for name, dx in gradients.items()})
    arrays = {name: np.asarray(result, order="C") for name, result in results.items()}
    with open(request["results"], "wb") as file:
        file.write(safetensors.numpy.save(arrays))
    return {"status": "ok"}


def _make_importable() -> None:
    """Offers this package, without the other packages of the environment that it lies in."""
    folder = os.path.dirname(os.path.abspath(__file__))
    spec = importlib.util.spec_from_file_location(
        "conformance", os.path.join(folder, "__init__.py"), submodule_search_locations=[folder]
    )
    assert spec is not None
    sys.modules["conformance"] = importlib.util.module_from_spec(spec)
    sys.path[0] = os.getcwd()


def main(adapter: str) -> None:
    # Whatever the backend prints must not get into the replies.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    _make_importable()
    module, _, name = adapter.partition(":")
    backend = getattr(importlib.import_module(module), name)()
    print(
        json.dumps({"protocol": PROTOCOL, "decompose": getattr(backend, "decompose", False)}),
        file=replies,
    )
    for line in sys.stdin:
        print(json.dumps(_answer(backend, json.loads(line))), file=replies)


if __name__ == "__main__":
    main(sys.argv[1])
