"""Traces a program into a graph without computing it, and runs graphs."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from refflow.core import registry
from refflow.core.context import Phase, context, using
from refflow.core.dtypes import Array
from refflow.core.errors import OpError, RefflowError
from refflow.core.graph import Call, Graph, Reference
from refflow.core.op import Attrs, Composite, Op, as_tuple
from refflow.core.origin import current_site
from refflow.core.value import TensorType, Value
from refflow.dist.layout import Layout
from refflow.engines.base import Engine
from refflow.engines.shapes import SHAPES, ShapesEngine
from refflow.runtime.dispatch import apply


@dataclass(frozen=True, eq=False)
class _Symbol:
    """Stands in for the data of a traced value."""

    trace: "Trace"
    name: str
    present: Any = None
    """The data that a source has while it is traced, if the program may look at it."""


@dataclass(frozen=True)
class _TracedCall(Call):
    """A graph may hold a backward pass, and listeners are told so on each run."""

    phase: Phase = "forward"
    subject: str = ""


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
    """A graph being built. Real values that the program uses become inputs, kept in `captured`."""

    def __init__(self) -> None:
        self.graph = Graph()
        self.captured: dict[str, Value] = {}
        self._captured_names: dict[int, str] = {}
        self._sources: dict[Hashable, tuple[Value, Callable[[], Value]]] = {}
        self._count = 0
        self.runs = 0

    @contextmanager
    def recording(self) -> Iterator[None]:
        self._engine = _Tracing(context.engine)
        with using(engine=self._engine, trace=self, tracer=self._record):
            yield

    def holds(self, value: Value) -> bool:
        return isinstance(value.data, _Symbol) and value.data.trace is self

    def has_made(self, value: Value) -> bool:
        """Whether it is a constant that the program made while it was traced."""
        return id(value.data) in self._engine.made

    def source(
        self,
        key: Hashable,
        make: Callable[[], Value],
        type: TensorType,
        layout: Layout | None,
        present: Any = None,
    ) -> Value:
        """An input that `make` supplies anew for each run. Equal keys name one input."""
        if key not in self._sources:
            value = self.input(f"source{len(self._sources)}", type, layout)
            value.data = _Symbol(self, value.data.name, present)
            self._sources[key] = value, make
        return self._sources[key][0]

    def feeds(self) -> dict[str, Value]:
        """What one run needs besides the declared inputs: the constants, and each source's next."""
        self.runs += 1
        drawn = {value.data.name: make() for value, make in self._sources.values()}
        return self.captured | drawn

    def input(self, name: str, type: TensorType, layout: Layout | None = None) -> Value:
        if name in self.graph.inputs:
            raise RefflowError(f"the graph already has an input named {name!r}")
        self.graph.inputs[name] = type
        return Value(_Symbol(self, name), type, layout)

    def output(self, value: Value) -> int:
        """Makes the graph return a value, and gives its position among the results."""
        self.graph.outputs.append(self._reference(value))
        return len(self.graph.outputs) - 1

    def _reference(self, value: Value) -> Reference:
        if value.is_literal:
            return value
        if isinstance(value.data, _Symbol):
            if value.data.trace is not self:
                raise RefflowError("a tensor from one job or graph is used in another")
            return value.data.name
        if id(value.data) not in self._captured_names:
            name = self._captured_names[id(value.data)] = f"constant{len(self.captured)}"
            self.graph.inputs[name] = value.type
            self.captured[name] = value.with_node(None)
        return self._captured_names[id(value.data)]

    def _record(
        self, op: Op[Any], inputs: Sequence[Value], attrs: Attrs, results: Sequence[Value]
    ) -> None:
        references = tuple(map(self._reference, inputs))
        names = tuple(f"%{self._count + position}" for position in range(len(results)))
        self._count += len(results)
        for result, name in zip(results, names, strict=True):
            result.data = _Symbol(self, name)
        labels = current_site(), context.phase, context.subject
        self.graph.calls.append(_TracedCall(op.name, references, attrs, names, *labels))


def is_traced(value: Value) -> bool:
    """Whether its data is unknown until the graph runs."""
    return isinstance(value.data, _Symbol) and value.data.present is None


def per_run(
    make: Callable[[], Value], type: TensorType, layout: Layout | None = None, key: Hashable = None
) -> Value:
    """`make()` now, or on each run of the graph being traced: a random key, or a reader's batch."""
    trace = context.trace
    return make() if trace is None else trace.source(key or object(), make, type, layout)


def run_graph(
    graph: Graph,
    feeds: Mapping[str, Value],
    perform: Callable[[Op[Any], tuple[Value, ...], Attrs], Any] = apply,
) -> list[Value]:
    """Makes the calls in order, as a program would, so gradients can be taken through them."""
    values = dict(feeds)
    last_use = {name: call for call in graph.calls for name in (*call.outputs, *call.inputs)}
    returned = set(graph.outputs)

    def resolve(reference: Reference) -> Value:
        return values[reference] if isinstance(reference, str) else reference

    with using(phase=context.phase, site="", subject=context.subject):
        for call in graph.calls:
            context.site = call.site
            if isinstance(call, _TracedCall):
                context.phase, context.subject = call.phase, call.subject
            inputs = tuple(map(resolve, call.inputs))
            try:
                result = perform(registry.find(call.op), inputs, call.attrs)
            except OpError as error:
                error.site = call.site
                raise
            values.update(zip(call.outputs, as_tuple(result), strict=True))
            for name in (*call.inputs, *call.outputs):
                if isinstance(name, str) and last_use[name] is call and name not in returned:
                    values.pop(name, None)
    return [resolve(reference) for reference in graph.outputs]


def decomposed(graph: Graph) -> Graph | None:
    """The graph with each composite replaced by the calls of its formula, if it has any."""

    def perform(op: Op[Any], inputs: tuple[Value, ...], attrs: Attrs) -> Any:
        if isinstance(op, Composite):
            return SHAPES.decompose(op, inputs, op.defaults | attrs)
        return apply(op, inputs, attrs)

    if not any(isinstance(registry.find(call.op), Composite) for call in graph.calls):
        return None
    trace = Trace()
    with trace.recording():
        feeds = {name: trace.input(name, type) for name, type in graph.inputs.items()}
        for result in run_graph(graph, feeds, perform):
            trace.output(result)
    return None if trace.captured else trace.graph
