"""The golden format: a JSON manifest for each group of cases, and one safetensors file beside it.

docs/golden-format.md describes it.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import safetensors.numpy

from refflow.core import dtypes
from refflow.core.dtypes import Array
from refflow.core.errors import FormatError, OpError
from refflow.core.graph import Graph, Json
from refflow.core.value import TensorType

FORMAT = "refflow-golden"
VERSION = 1


@dataclass
class Expected:
    """A result's type, its exact value, and how far each element may lie from that."""

    type: TensorType
    value: Array
    bound: Array


@dataclass
class Golden:
    id: str
    graph: Graph
    inputs: dict[str, Array]
    is_refused: bool = False
    cotangents: dict[int, Array] = field(default_factory=dict)
    outputs: list[Expected] = field(default_factory=list)
    gradients: dict[str, Expected] = field(default_factory=dict)

    @property
    def results(self) -> dict[str, Expected]:
        """Everything that a backend must return, under the names that it uses."""
        outputs = {f"output/{position}": y for position, y in enumerate(self.outputs)}
        return outputs | {f"gradient/{name}": dx for name, dx in self.gradients.items()}


def to_storage(array: Array) -> Array:
    """numpy alone has no bfloat16, so it is stored as its bits."""
    array = np.asarray(array, order="C")
    return array.view(np.uint16) if array.dtype == dtypes.bfloat16.numpy else array


def from_storage(array: Array, dtype: dtypes.DType) -> Array:
    is_bits = dtype is dtypes.bfloat16 and array.dtype == np.uint16
    return array.view(dtype.numpy) if is_bits else array


def write_group(folder: Path, name: str, goldens: Iterable[Golden]) -> None:
    """The manifest is replaced last and names its tensors by content, so a group is never torn."""
    tensors: dict[str, Array] = {}
    keys: dict[tuple[object, ...], str] = {}

    def store(array: Array) -> str:
        array = to_storage(array)
        key = keys.setdefault((array.dtype, array.shape, array.tobytes()), str(len(keys)))
        tensors[key] = array
        return key

    def expected(result: Expected) -> Json:
        entry = {"dtype": result.type.dtype.name, "value": store(result.value)}
        return entry | ({"bound": store(result.bound)} if result.bound.any() else {})

    def case(golden: Golden) -> Json:
        inputs = {name: store(array) for name, array in golden.inputs.items()}
        head = {"id": golden.id, "graph": golden.graph.to_json(), "inputs": inputs}
        if golden.is_refused:
            return head | {"refused": True}
        return head | {
            "outputs": [expected(y) for y in golden.outputs],
            "cotangents": {str(at): store(array) for at, array in golden.cotangents.items()},
            "gradients": {name: expected(dx) for name, dx in golden.gradients.items()},
        }

    lines = [json.dumps(case(golden), separators=(",", ":")) for golden in goldens]
    blob = safetensors.numpy.save(tensors)
    digest = hashlib.sha256(blob).hexdigest()
    blob_path = folder / f"{name}.{digest[:8]}.safetensors"
    head = {"format": FORMAT, "version": VERSION, "tensors": blob_path.name, "sha256": digest}
    manifest = json.dumps(head)[:-1] + ', "cases": [\n' + ",\n".join(lines) + "\n]}\n"
    _write_whole(blob_path, blob)
    _write_whole(folder / f"{name}.json", manifest.encode())
    for stale in folder.glob(f"{name}.{'[0-9a-f]' * 8}.safetensors"):
        if stale != blob_path:
            stale.unlink()


def _write_whole(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_bytes(content)
    draft.replace(path)


def manifests(folder: Path) -> list[Path]:
    found = sorted(folder.glob("*.json"))
    if not found:
        raise FormatError(f"{folder} holds no goldens")
    return found


def read_group(path: Path, id_contains: str = "") -> list[Golden]:
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["format"] != FORMAT:
            raise FormatError(f"{path} is not a golden manifest")
        if manifest["version"] != VERSION:
            raise FormatError(
                f"{path} has format version {manifest['version']}; this release reads {VERSION}"
            )
        cases = [case for case in manifest["cases"] if id_contains in case["id"]]
        tensors = _read_tensors(path, manifest) if cases else {}
        return [_golden(case, tensors) for case in cases]
    except (OSError, ValueError, LookupError, TypeError, AttributeError, OpError) as error:
        raise FormatError(f"{path} is damaged: {type(error).__name__}: {error}") from error


def _read_tensors(path: Path, manifest: Json) -> dict[str, Array]:
    if not re.fullmatch(r"\w[\w.-]*\.safetensors", manifest["tensors"]):
        raise FormatError(f"{path} names a file outside its folder: {manifest['tensors']!r}")
    blob = path.with_name(manifest["tensors"]).read_bytes()
    if hashlib.sha256(blob).hexdigest() != manifest["sha256"]:
        raise FormatError(f"{path.with_name(manifest['tensors'])} is damaged: its checksum differs")
    tensors: dict[str, Array] = safetensors.numpy.load(blob)
    return tensors


def _golden(case: Json, tensors: dict[str, Array]) -> Golden:
    def expected(entry: Json) -> Expected:
        value = tensors[entry["value"]]
        bound = tensors[entry["bound"]] if "bound" in entry else np.zeros(value.shape, np.float32)
        return Expected(TensorType(value.shape, dtypes.named(entry["dtype"])), value, bound)

    graph = Graph.from_json(case["graph"])
    inputs = {
        name: from_storage(tensors[case["inputs"][name]], type.dtype)
        for name, type in graph.inputs.items()
    }
    if case.get("refused"):
        return Golden(case["id"], graph, inputs, is_refused=True)
    outputs = [expected(entry) for entry in case["outputs"]]
    cotangents = {
        int(at): from_storage(tensors[key], outputs[int(at)].type.dtype)
        for at, key in case["cotangents"].items()
    }
    gradients = {name: expected(entry) for name, entry in case["gradients"].items()}
    return Golden(case["id"], graph, inputs, False, cotangents, outputs, gradients)
