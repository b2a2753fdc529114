"""Builds an ONNX model by tracing: an op on symbolic tensors appends a node."""

import itertools
from dataclasses import dataclass, field
from functools import cache, partialmethod
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from conformance.backends.tables import Table, offered

OLDEST_OPSET = 21
"""A model gets a later one only for an op that is newer, since providers lag behind."""

_IR_VERSION = 11
_LONGEST_SHAPE = 64
_names = (f"t{number}" for number in itertools.count())


@dataclass(eq=False)
class Symbol:
    """A model's input, a constant, or a node's result. A size that depends on data is -1."""

    shape: tuple[int, ...]
    dtype: str
    array: Any = None
    is_input: bool = False
    node: Any = None
    opset: int = OLDEST_OPSET
    operands: list["Symbol"] = field(default_factory=list)
    name: str = field(default_factory=_names.__next__)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def type(self) -> Any:
        return helper.make_tensor_type_proto(
            code(self.dtype), [n if n >= 0 else None for n in self.shape]
        )

    def _with(self, op: str, other: Any, is_reflected: bool = False) -> Any:
        pair = self, other if isinstance(other, Symbol) else constant(other, self.dtype)
        return OPS[op](*pair[:: -1 if is_reflected else 1])

    __add__ = __radd__ = partialmethod(_with, "add")
    __mul__ = __rmul__ = partialmethod(_with, "multiply")
    __sub__ = partialmethod(_with, "subtract")
    __rsub__ = partialmethod(_with, "subtract", is_reflected=True)
    __truediv__ = partialmethod(_with, "divide")
    __rtruediv__ = partialmethod(_with, "divide", is_reflected=True)
    __lt__ = partialmethod(_with, "less")
    __le__ = partialmethod(_with, "less_equal")
    __gt__ = partialmethod(_with, "greater")
    __ge__ = partialmethod(_with, "greater_equal")
    __and__ = partialmethod(_with, "logical_and")
    __or__ = partialmethod(_with, "logical_or")

    def __neg__(self) -> Any:
        return node("Neg", self)

    def __invert__(self) -> Any:
        return node("Not", self)


def constant(values: Any, dtype: str) -> Symbol:
    with np.errstate(over="ignore"):
        array = np.asarray(values).astype(dtype)
    return Symbol(array.shape, dtype, array)


def ints(values: Any) -> Symbol:
    return constant(values, "int64")


def code(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def is_double(x: Symbol) -> bool:
    return x.dtype == "float64"


OPS = Table(constant, lambda x: x.dtype)
translates = OPS.enter


@cache
def _opset(op: str, oldest: int) -> int:
    later = range(oldest, onnx.defs.onnx_opset_version() + 1)
    version = next((version for version in later if onnx.defs.has(op, version)), 0)
    offered(version, f"this release of ONNX has no {op}")
    return version


def node(
    op: str, *operands: Symbol | None, results: Any = 1, since: Any = OLDEST_OPSET, **attrs: Any
) -> Any:
    """Infers the types of the results, and so refuses what ONNX's own checker refuses."""
    opset, given = _opset(op, since), [x for x in operands if x is not None]
    schema = onnx.defs.get_schema(op, opset)
    if any(map(is_double, given)):
        floats = (x for x in attrs.values() if isinstance(x, float))
        offered(all(float(np.float32(x)) == x for x in floats), "its attributes are float32")
    for at, x in enumerate(operands):
        allowed = schema.inputs[min(at, len(schema.inputs) - 1)].types
        if x is not None:
            kind = onnx.TensorProto.DataType.Name(code(x.dtype)).lower()
            offered(f"tensor({kind})" in allowed, f"{op} takes no {x.dtype}")
    names = [next(_names) for _ in range(results)]
    proto = helper.make_node(op, [x.name if x else "" for x in operands], names)
    proto.attribute.extend(
        helper.make_attribute(name, value, attr_type=int(schema.attributes[name].type))
        for name, value in attrs.items()
    )
    known = (x for x in given if x.array is not None and x.array.size <= _LONGEST_SHAPE)
    data = {x.name: numpy_helper.from_array(x.array) for x in known if not x.is_input}
    types = onnx.shape_inference.infer_node_outputs(
        schema,
        proto,
        {x.name: x.type for x in given},
        data,
        opset_imports=[helper.make_opsetid("", opset)],
    )
    found = []
    for name in names:
        type = types[name].tensor_type if name in types else given[0].type.tensor_type
        shape = tuple(n.dim_value if n.HasField("dim_value") else -1 for n in type.shape.dim)
        dtype = helper.tensor_dtype_to_np_dtype(type.elem_type).name
        found.append(Symbol(shape, dtype, node=proto, opset=opset, operands=given, name=name))
    return found[0] if results == 1 else tuple(found)


def model(outputs: list[Symbol]) -> tuple[Any, list[Symbol]]:
    """The model that computes some symbols, and its inputs."""
    needed: dict[str, Symbol] = {}
    waiting = list(outputs)
    while waiting:
        if needed.setdefault((x := waiting.pop()).name, x) is x:
            waiting += [operand for operand in x.operands if operand.name not in needed]
    ordered = sorted(needed.values(), key=lambda x: int(x.name[1:]))
    nodes = list({id(x.node): x.node for x in ordered if x.node}.values())
    inputs = [x for x in ordered if x.is_input]
    graph = helper.make_graph(
        nodes,
        "case",
        [helper.make_value_info(x.name, x.type) for x in inputs],
        [helper.make_tensor_value_info(y.name, code(y.dtype), None) for y in outputs],
        [numpy_helper.from_array(x.array, x.name) for x in ordered if not (x.node or x.is_input)],
    )
    opset = helper.make_opsetid("", max(x.opset for x in ordered))
    return helper.make_model(graph, opset_imports=[opset], ir_version=_IR_VERSION), inputs
