"""Traces a program into a graph without computing it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from refflow.core.context import context, using
from refflow.core.dtypes import Array
from refflow.core.errors import RefflowError, require
from refflow.core.graph import Call, Formula, Function, Graph, Reference
from refflow.core.op import Attrs, Op
from refflow.core.origin import current_site
from refflow.core.value import TensorType, Value
from refflow.dist.layout import Layout
from refflow.engines.base import Engine
from refflow.engines.shapes import SHAPES, ShapesEngine


@dataclass(frozen=True, eq=False)
class _Symbol:
    """Stands in for the data of a traced value."""

    trace: "Trace"
    name: str
    present: Any = None
    """The data that a source has while it is traced, if the program may look at it."""


class _Tracing(ShapesEngine):
    """Computes nothing. Constants belong to the engine that will run the graph, and can be read."""

    def __init__(self, outer: Engine) -> None:
        self._outer = outer
        self.made: dict[int, Any] = {}

    def put(self, array: Array) -> Any:
        data = self._outer.put(array)
        return self.made.setdefault(id(data), data)

    def get(self, data: Any) -> Array:
        data = data.present if isinstance(data, _Symbol) else data
        if data is None:
            raise RefflowError("a tensor has no values while it is traced")
        return self._outer.get(data)


class Trace:
    """A graph being built. Real values that the program uses become its constants."""

    def __init__(self) -> None:
        self.graph = Graph()
        self.runs = 0
        self.runner = context.engine
        """The engine that is expected to run the graph."""
        self._sources: dict[Hashable, tuple[_Symbol, Callable[[], Value]]] = {}
        self._count = 0

    def recording(self) -> using:
        """Inside, each op that the program calls becomes a call of the graph."""
        self._engine = _Tracing(context.engine)
        return using(engine=self._engine, trace=self, tracer=self)

    def holds(self, value: Value) -> bool:
        return isinstance(value.data, _Symbol) and value.data.trace is self

    def has_made(self, value: Value) -> bool:
        """Whether it is a constant that the program made while it was traced."""
        return id(value.data) in self._engine.made

    def input(self, name: str, type: TensorType, layout: Layout | None = None) -> Value:
        if name in self.graph.inputs:
            raise RefflowError(f"the graph already has an input named {name!r}")
        self.graph.inputs[name] = type
        return Value(_Symbol(self, name), type, layout)

    def source(self, key: Hashable, make: Callable[[], Value], now: Value) -> Value:
        """An input like `now`, which `make` supplies anew for each run. Equal keys name one."""
        if key not in self._sources:
            self.input(name := f"source{len(self.graph.inputs)}", now.type)
            self._sources[key] = _Symbol(self, name, now.data), make
        return Value(self._sources[key][0], now.type, now.layout)

    def feeds(self) -> dict[str, Value]:
        """What one run needs besides the declared inputs: each source's next value."""
        self.runs += 1
        return {symbol.name: make() for symbol, make in self._sources.values()}

    def output(self, value: Value) -> int:
        """Makes the graph return a value, and gives its position among the results."""
        self.graph.outputs.append(self.reference(value))
        return len(self.graph.outputs) - 1

    def takes_whole(self, op: Op[Any], inputs: Sequence[Value], attrs: Attrs) -> bool:
        """Whether the op is recorded as one call, rather than as the calls of its formula."""
        return True

    def record(
        self, op: Op[Any], inputs: Sequence[Value], attrs: Attrs, results: Sequence[Value]
    ) -> None:
        self._add(op.name, inputs, attrs, results)

    def record_function(
        self, name: str, function: Function, inputs: Sequence[Value], like: Sequence[Value]
    ) -> list[Value]:
        """Records a function as one call. Its results have the types and layouts of `like`."""
        results = [Value(None, y.type, y.layout) for y in like]
        self._add(name, inputs, {}, results, function=function)
        return results

    def _add(
        self, op: str, inputs: Sequence[Value], attrs: Attrs, results: Sequence[Value], **more: Any
    ) -> None:
        references = tuple(map(self.reference, inputs))
        names = tuple(f"%{self._count + position}" for position in range(len(results)))
        self._count += len(results)
        for result, name in zip(results, names, strict=True):
            result.data = _Symbol(self, name)
        labels = current_site(), context.phase, context.subject
        self.graph.calls.append(Call(op, references, attrs, names, *labels, **more))

    def reference(self, value: Value) -> Reference:
        if isinstance(value.data, _Symbol):
            if value.data.trace is not self:
                raise RefflowError("a tensor from one job or graph is used in another")
            return value.data.name
        if value.layout and any(x is None or isinstance(x, _Symbol) for x in value.shards.values()):
            raise RefflowError(f"a graph cannot make {value!r} in this way; make it outside")
        return value.with_node(None)


def is_traced(value: Value) -> bool:
    """Whether its data is unknown until the graph runs."""
    return isinstance(value.data, _Symbol) and value.data.present is None


def per_run(
    make: Callable[[], Value], type: TensorType, layout: Layout | None = None, key: Hashable = None
) -> Value:
    """`make()` now, or on each run of the graph being traced: a random key, or a reader's batch."""
    trace, like = context.trace, Value(None, type, layout)
    return make() if trace is None else trace.source(key or object(), make, like)


def opaque(name: str, formula: Formula, like: Sequence[Value]) -> Formula:
    """A formula that needs real data, made safe to call now, even if a program is being traced.

    In a trace it is one call, which every run makes. Its results have the types and layouts `like`.
    """
    if (tracer := context.tracer) is None:
        return (lambda *_: like) if context.engine is SHAPES else formula

    def record(*traced: Value) -> list[Value]:
        types = [x.type for x in traced]

        def run(*inputs: Value) -> Sequence[Value]:
            is_as_traced = [x.type for x in inputs] == types
            require(is_as_traced, f"in a graph, {name} takes no shape that depends on data")
            return opaque(name, formula, like)(*inputs)

        return tracer.record_function(name, Function(run), traced, like)

    return record
