"""A program as data: named values and the op calls between them. It serialises to JSON."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from refflow.core import dtypes
from refflow.core.context import Phase
from refflow.core.op import Attrs, Primitive
from refflow.core.registry import OPS
from refflow.core.value import TensorType, Value, literal

Json = dict[str, Any]
Reference = str | Value
"""The name of a value, or a constant. The only constants that JSON holds are literals."""
Formula = Callable[..., Sequence[Value]]


class Function(NamedTuple):
    """What a call makes in place of a registered op, such as one step of a lazy job."""

    formula: Formula
    is_pure: bool = True
    """False if it reads or changes state, so that it must run exactly once."""
    region: int = 0
    """Calls in a row with one region other than zero may be recomputed in the backward pass."""


@dataclass(frozen=True, slots=True)
class Call:
    """JSON holds the fields up to `site`. The tracer and the passes fill in the rest."""

    op: str
    inputs: tuple[Reference, ...]
    attrs: Attrs
    outputs: tuple[str, ...]
    site: str = ""
    phase: Phase = "forward"
    subject: str = ""
    function: Function | None = None
    kernel: tuple[Primitive, TensorType] | None = None
    """A primitive on local values and the type of its result, which go straight to the engine."""
    spent: tuple[str, ...] = ()
    """The values that are not needed after this call."""

    def to_json(self) -> Json:
        return {
            "op": self.op,
            "inputs": [_encode(reference) for reference in self.inputs],
            "attrs": {name: _encode(value) for name, value in self.attrs.items()},
            "outputs": list(self.outputs),
        } | ({"site": self.site} if self.site else {})

    @classmethod
    def from_json(cls, json: Json) -> "Call":
        op = OPS.get(str(json["op"]))  # a file may name an op that this release lacks
        attrs = {
            name: dtypes.named(value) if op and name in op.dtype_attrs and value else _decode(value)
            for name, value in json["attrs"].items()
        }
        inputs, outputs = _operands(json["inputs"]), tuple(map(str, json["outputs"]))
        return cls(str(json["op"]), inputs, attrs, outputs, json.get("site", ""))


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

    def describe(self, call: Call) -> str:
        """As a program would write it, with the types of the graph's inputs."""
        operands = [
            str(self.inputs.get(x, x) if isinstance(x, str) else x.data) for x in call.inputs
        ]
        attrs = [
            f"{k}={x.name if isinstance(x, dtypes.DType) else x}" for k, x in call.attrs.items()
        ]
        return f"{call.op}({', '.join(operands + attrs)})"

    @classmethod
    def from_json(cls, json: Json) -> "Graph":
        inputs = {name: type_from_json(type) for name, type in json["inputs"].items()}
        calls = [Call.from_json(call) for call in json["calls"]]
        return cls(inputs, calls, list(_operands(json["outputs"])))


def counts(json: Any) -> tuple[int, ...]:
    if not (isinstance(json, list) and all(type(x) is int and x >= 0 for x in json)):
        raise ValueError(f"{json!r:.80} is not a list of counts")
    return tuple(json)


def type_from_json(json: Json) -> TensorType:
    return TensorType(counts(json["shape"]), dtypes.named(json["dtype"]))


def _operands(json: Any) -> tuple[Reference, ...]:
    found = tuple(_decode(json))
    if not all(isinstance(x, Reference) for x in found):
        raise ValueError(f"{json!r:.80} is not a list of names and scalars")
    return found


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
