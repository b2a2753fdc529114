"""A program as data: named values and the op calls between them. It serialises to JSON."""

import math
from dataclasses import dataclass, field
from typing import Any

from refflow.core import dtypes
from refflow.core.op import Attrs
from refflow.core.value import TensorType, Value, literal

Json = dict[str, Any]
Reference = str | Value
"""The name of a value, or a literal."""


@dataclass(frozen=True)
class Call:
    op: str
    inputs: tuple[Reference, ...]
    attrs: Attrs
    outputs: tuple[str, ...]
    site: str = ""

    def to_json(self) -> Json:
        return {
            "op": self.op,
            "inputs": [_encode(reference) for reference in self.inputs],
            "attrs": {name: _encode(value) for name, value in self.attrs.items()},
            "outputs": list(self.outputs),
        } | ({"site": self.site} if self.site else {})

    @classmethod
    def from_json(cls, json: Json) -> "Call":
        attrs = {
            name: dtypes.named(value) if name.endswith("dtype") and value else _decode(value)
            for name, value in json["attrs"].items()
        }
        inputs, outputs = _decode(json["inputs"]), _decode(json["outputs"])
        return cls(json["op"], inputs, attrs, outputs, json.get("site", ""))


@dataclass
class Graph:
    inputs: dict[str, TensorType] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    outputs: list[Reference] = field(default_factory=list)

    def to_json(self) -> Json:
        return {
            "inputs": {
                name: {"dtype": type.dtype.name, "shape": list(type.shape)}
                for name, type in self.inputs.items()
            },
            "calls": [call.to_json() for call in self.calls],
            "outputs": [_encode(reference) for reference in self.outputs],
        }

    @classmethod
    def from_json(cls, json: Json) -> "Graph":
        inputs = {
            name: TensorType(tuple(type["shape"]), dtypes.named(type["dtype"]))
            for name, type in json["inputs"].items()
        }
        calls = [Call.from_json(call) for call in json["calls"]]
        return cls(inputs, calls, list(_decode(json["outputs"])))


def _encode(value: Any) -> Any:
    if isinstance(value, Value):
        return {"scalar": _encode(value.data), "dtype": value.dtype.name}
    if isinstance(value, dtypes.DType):
        return value.name
    if isinstance(value, tuple):
        return [_encode(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}  # JSON has no NaN or infinity
    return value


def _decode(json: Any) -> Any:
    if isinstance(json, list):
        return tuple(_decode(item) for item in json)
    if isinstance(json, dict):
        if "scalar" in json:
            return literal(_decode(json["scalar"]), dtypes.named(json["dtype"]))
        return float(json["float"])
    return json
