"""Runs one graph many times. On one device, it is first flattened into calls of the engine.

What composites work out from shapes is then worked out once, as are small constants, and work
that is repeated or unused is dropped. The results have the bits that `run_graph` gives.
"""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from refflow.core.context import context, using
from refflow.core.errors import OpError
from refflow.core.graph import Graph
from refflow.core.op import Attrs, Composite, Kind, Op, Primitive, as_tuple
from refflow.core.registry import OPS
from refflow.core.value import TensorType, Value
from refflow.engines.base import Engine
from refflow.engines.shapes import ShapesEngine
from refflow.runtime import blocks
from refflow.runtime.dispatch import apply
from refflow.runtime.graphs import run_graph
from refflow.runtime.inference import result_types
from refflow.runtime.relayout import Relayout

_MOST_KEPT_BYTES = 2**22
"""A larger result is computed again, so that it does not take up memory in between."""


class _Slot(int):
    """Stands in for data: its place among the values of a run."""


@dataclass(slots=True)
class _Step:
    op: Op[Any]
    inputs: Sequence[int]
    attrs: Attrs
    type: TensorType | None
    """A primitive's result. A composite has none."""
    outputs: Sequence[int]
    spent: list[int] = field(default_factory=list)


class _DependsOnData(Exception):
    pass


class _Flattening(ShapesEngine):
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.steps: list[_Step] = []
        self.constants: list[Value | None] = []
        self._known: dict[Hashable, _Slot] = {}

    def slot(self, constant: Value | None = None) -> _Slot:
        self.constants.append(constant)
        return _Slot(len(self.constants) - 1)

    def slot_of(self, x: Value) -> _Slot:
        if isinstance(x.data, _Slot):
            return x.data
        key = x.type, repr(x.data) if x.is_literal else id(x.data)  # 0.0 equals -0.0
        if key not in self._known:
            self._known[key] = self.slot(x)
        return self._known[key]

    def run(self, op: Primitive, inputs: Sequence[Value], attrs: Attrs, result: TensorType) -> Any:
        if op.is_dynamic or op.kind is Kind.HOST:
            raise _DependsOnData
        slots = [self.slot_of(x) for x in inputs]
        key = op, *slots, *attrs.items()
        if key in self._known:
            return self._known[key]
        is_kept = result.bytes <= _MOST_KEPT_BYTES
        constants = [x for at in slots if (x := self.constants[at]) is not None]
        if is_kept and len(constants) == len(slots):
            slot = self.slot(Value(self.engine.run(op, constants, attrs, result), result))
        else:
            self.steps.append(_Step(op, slots, attrs, result, [slot := self.slot()]))
        if is_kept:
            self._known[key] = slot
        return slot

    def decompose(self, op: Composite[Any], inputs: Sequence[Value], attrs: Attrs) -> Any:
        if not (op.is_pointwise and blocks.is_large(inputs)):
            return super().decompose(op, inputs, attrs)
        types = result_types(op, tuple(x.type for x in inputs), tuple(attrs.items()))
        results = [Value(self.slot(), type) for type in types]
        slots = [self.slot_of(x) for x in inputs]
        self.steps.append(_Step(op, slots, attrs, None, [y.data for y in results]))
        return types.packed(results)


class _Flat:
    def __init__(self, graph: Graph, feeds: Mapping[str, Value]) -> None:
        flattening = _Flattening(context.engine)
        symbols = {name: Value(flattening.slot(), x.type) for name, x in feeds.items()}
        with using(engine=flattening):
            self._outputs = [flattening.slot_of(y) for y in run_graph(graph, symbols)]
        self._constants = flattening.constants
        self._steps = _needed(flattening.steps, self._outputs)

    def run(self, feeds: Mapping[str, Value]) -> list[Value]:
        values: list[Any] = [*feeds.values(), *self._constants[len(feeds) :]]
        run, fetch = context.engine.run, values.__getitem__
        for step in self._steps:
            op: Any = step.op
            inputs = tuple(map(fetch, step.inputs))
            if (type := step.type) is not None:
                values[step.outputs[0]] = Value(run(op, inputs, step.attrs, type), type)
            else:
                for at, y in zip(
                    step.outputs, as_tuple(apply(op, inputs, step.attrs)), strict=True
                ):
                    values[at] = y
            for at in step.spent:
                values[at] = None
        return [values[at].with_node(None) for at in self._outputs]


def _needed(steps: Sequence[_Step], outputs: Sequence[int]) -> list[_Step]:
    """Also notes the values that each is the last to use. A step that may refuse is needed."""
    live, kept = set(outputs), []
    for step in reversed(steps):
        may_refuse = step.type is None or "index" in step.op.input_names
        if may_refuse or not live.isdisjoint(step.outputs):
            step.spent = [at for at in (*step.inputs, *step.outputs) if at not in live]
            live.update(step.inputs)
            kept.append(step)
    return kept[::-1]


class Replay:
    """No gradient is taken through its runs. The graph must be complete before the first."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._flat: dict[Hashable, _Flat | None] = {}

    def run(self, feeds: Mapping[str, Value]) -> list[Value]:
        try:
            if (flat := self._flattened(feeds)) is not None:
                return flat.run(feeds)
        except OpError:
            pass  # ops are pure, so the run below meets it again, and names the call and its line
        return run_graph(self._graph, feeds)

    def _flattened(self, feeds: Mapping[str, Value]) -> _Flat | None:
        if context.listeners or not context.engine.holds_data:
            return None
        key = context.engine, *[(name, x.type, x.layout) for name, x in feeds.items()]
        if key not in self._flat:
            self._flat[key] = None
            moves = any(isinstance(OPS[call.op], Relayout) for call in self._graph.calls)
            if not moves and all(x.layout is None for x in feeds.values()):
                with suppress(_DependsOnData):
                    self._flat[key] = _Flat(self._graph, feeds)
        return self._flat[key]
