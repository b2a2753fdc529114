"""Turns the cases that ops declare into graphs with concrete inputs."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from refflow.core import dtypes
from refflow.core.cases import Case, Draw, Extent
from refflow.core.dtypes import Array, DType
from refflow.core.graph import Call, Graph, Reference
from refflow.core.op import Op
from refflow.core.registry import OPS
from refflow.core.value import Operand, TensorType, Value, as_values
from refflow.runtime.inference import result_types

# Wider unsigned types and int16 take the same code paths as these, and few backends have them.
TESTED_DTYPES = (
    dtypes.bool_,
    dtypes.uint8,
    dtypes.int8,
    dtypes.int32,
    dtypes.int64,
    *dtypes.FLOATS,
)


@dataclass
class Trial:
    """One case in one dtype."""

    id: str
    op: Op[Any]
    case: Case
    graph: Graph
    inputs: dict[str, Array]
    seed: int

    def seed_for(self, role: str) -> int:
        return _seed(self.seed, self.id, role)


def declared_ops() -> list[Op[Any]]:
    return sorted((op for op in OPS.values() if op.case_generators), key=lambda op: op.name)


def trials(op: Op[Any], seed: int = 0, extent: Extent = int) -> Iterator[Trial]:
    for dtype in (dtype for dtype in TESTED_DTYPES if dtype in op.dtypes):
        for generator in op.case_generators:
            for case in generator(extent):
                if dtype in case.dtypes and not (case.is_refused and dtype is not _usual(op, case)):
                    yield _trial(op, case, dtype, seed)


def _usual(op: Op[Any], case: Case) -> DType:
    """The one dtype in which a refusal is tried."""
    return next(d for d in (dtypes.float32, *TESTED_DTYPES) if d in op.dtypes and d in case.dtypes)


def _seed(seed: int, case_id: str, role: str) -> int:
    return (seed % 2**32) << 32 | zlib.crc32(f"{case_id}/{role}".encode())


def _trial(op: Op[Any], case: Case, dtype: DType, seed: int) -> Trial:
    case_id = f"{op.name}/{dtype.name}/{case.name}"
    graph, inputs = Graph(), {}
    operands: list[Operand] = []
    for position, operand in enumerate(case.operands):
        if isinstance(operand, Draw):
            name = op.input_name(position)
            inputs[name] = operand.sample(dtype, _seed(seed, case_id, name))
            graph.inputs[name] = TensorType(operand.shape, operand.dtype or dtype)
            operands.append(Value(name, graph.inputs[name]))
        else:
            operands.append(operand)
    values = as_values(tuple(operands))
    references: list[Reference] = [x if x.is_literal else x.data for x in values]
    attrs = op.defaults | case.attrs
    count = 1
    if not case.is_refused:
        types = result_types(op, tuple(x.type for x in values), tuple(attrs.items()))
        count = len(types) if isinstance(types, list) else 1
    outputs = tuple(f"y{position}" for position in range(count))
    graph.calls.append(Call(op.name, tuple(references), attrs, outputs))
    graph.outputs += outputs
    return Trial(case_id, op, case, graph, inputs, seed)
