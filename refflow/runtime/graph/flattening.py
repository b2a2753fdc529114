"""A trace that goes down to kernels, and the passes that make its graph quick."""

from collections.abc import Sequence
from typing import Any

from refflow.core.context import context
from refflow.core.errors import RefflowError
from refflow.core.graph import Graph
from refflow.core.op import Attrs, Composite, Kind, Op, Primitive
from refflow.core.value import TensorType, Value
from refflow.engines.host import NumpyEngine
from refflow.engines.tables import has_table
from refflow.runtime.graph import loops, passes
from refflow.runtime.graph.tracer import Trace
from refflow.runtime.whole_ops import has_gradients, has_way


class Flattening(Trace):
    """Records whole only what dispatch runs as one unit: on shards, by a table, or its own way."""

    def __init__(self) -> None:
        super().__init__()
        self._types: dict[str, TensorType] = {}

    def takes_whole(self, op: Op[Any], inputs: Sequence[Value], attrs: Attrs) -> bool:
        if not isinstance(op, Composite) or self.runner.takes_whole(op):
            return True
        is_taped = context.grad_enabled and not op.vjps and any(x.node for x in inputs)
        if any(x.layout for x in inputs):
            return op.sharding_rule is not None
        if is_taped:
            return has_gradients(op, inputs, attrs)
        is_looked_up = self.runner.__class__ is NumpyEngine and has_table(op, inputs)
        return is_looked_up or has_way(op, inputs, attrs, self.runner)

    def record(
        self, op: Op[Any], inputs: Sequence[Value], attrs: Attrs, results: Sequence[Value]
    ) -> None:
        kernel = None
        if isinstance(op, Primitive):
            if op.is_dynamic or op.kind is Kind.HOST:
                raise RefflowError(f"the type that {op.name} gives depends on data")
            kernel = None if results[0].layout else (op, results[0].type)
        self._add(op.name, inputs, attrs, results, kernel=kernel)

    def _add(
        self, op: str, inputs: Sequence[Value], attrs: Attrs, results: Sequence[Value], **more: Any
    ) -> None:
        super()._add(op, inputs, attrs, results, **more)
        self._types.update(
            zip(self.graph.calls[-1].outputs, (y.type for y in results), strict=True)
        )

    def optimized(self, graph: Graph, largest_constant: int = passes.MOST_KEPT_BYTES) -> Graph:
        """The graph has some of this trace's calls. Its results keep their bits."""
        graph = passes.with_constants_folded(passes.without_repeats(graph), largest_constant)
        engine, types = self.runner, self.graph.inputs | self._types
        if isinstance(engine, NumpyEngine) and engine.__class__ is NumpyEngine:
            graph = passes.without_dead_calls(loops.without_idle_views(graph, types))
            graph = loops.with_loops(graph, types, engine.compiler)
        return passes.with_values_released(passes.without_dead_calls(graph))
