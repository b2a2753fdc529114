"""Makes a function of values quicker, once it is called again with the same types.

It is traced down to kernels, so what composites and gradients work out from shapes is worked out
once. The passes then drop work that is repeated, constant or unused. The results keep their bits.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar

from refflow.core.context import context
from refflow.core.errors import OpError, RefflowError
from refflow.core.op import Attrs, Composite, Kind, Op, Primitive
from refflow.core.trees import leaves, map_leaves
from refflow.core.value import Value
from refflow.dist.world import world
from refflow.runtime import blocks
from refflow.runtime.graph import passes
from refflow.runtime.graph.executor import run_graph
from refflow.runtime.graph.tracer import Trace
from refflow.runtime.whole_ops import has_gradients, has_way

Feeds = Mapping[str, Value]
Result = TypeVar("Result")

_MOST_GRAPHS = 4
"""A job with dynamic shapes may be given any number of types."""
_PASSES = (
    passes.without_repeats,
    passes.with_constants_folded,
    passes.without_dead_calls,
    passes.with_values_released,
)


class _Flattening(Trace):
    """Records whole only what dispatch runs as one unit: on shards, in blocks, or its own way."""

    def takes_whole(self, op: Op[Any], inputs: Sequence[Value], attrs: Attrs) -> bool:
        if not isinstance(op, Composite) or self.runner.takes_whole(op):
            return True
        is_taped = context.grad_enabled and not op.vjps and any(x.node for x in inputs)
        if any(x.layout for x in inputs):
            return op.sharding_rule is not None
        if is_taped:
            return has_gradients(op, inputs, attrs)
        is_blocked = op.is_pointwise and blocks.is_large(inputs)
        return is_blocked or has_way(op, inputs, attrs, self.runner)

    def record(
        self, op: Op[Any], inputs: Sequence[Value], attrs: Attrs, results: Sequence[Value]
    ) -> None:
        kernel = None
        if isinstance(op, Primitive):
            if op.is_dynamic or op.kind is Kind.HOST:
                raise RefflowError(f"the type that {op.name} gives depends on data")
            kernel = None if results[0].layout else (op, results[0].type)
        self._add(op.name, inputs, attrs, results, kernel=kernel)


def _compiled(function: Callable[[Feeds], Result], feeds: Feeds) -> Callable[[Feeds], Result]:
    trace = _Flattening()
    with trace.recording():
        results = function({name: trace.input(name, x.type, x.layout) for name, x in feeds.items()})
    for result in leaves(results):
        trace.output(result)
    graph = trace.graph
    for rewrite in _PASSES:
        graph = rewrite(graph)

    def run(feeds: Feeds) -> Any:
        try:
            outputs = iter(run_graph(graph, {**feeds, **trace.feeds()}))
        except OpError:
            if world().size == 1 or all(call.kernel for call in graph.calls):  # no rank waits
                function(feeds)  # it meets the fault again, and names the call that the user made
            raise
        return map_leaves(lambda _: next(outputs).with_node(None), results)

    return run


class Compiled(Generic[Result]):
    """The function returns values, in any nesting, through which no gradient is taken.

    It runs as it is while a tool listens, and if its shapes depend on data.
    """

    def __init__(self, function: Callable[[Feeds], Result]) -> None:
        self._function = function
        self._versions: dict[Hashable, Callable[[Feeds], Result]] = {}
        self._latest: Hashable = None

    def __call__(self, feeds: Feeds) -> Result:
        if context.listeners or not context.engine.holds_data:
            return self._function(feeds)
        key = context.engine, *[(name, x.type, x.layout) for name, x in feeds.items()]
        if (version := self._versions.get(key)) is None:
            version = self._function
            if key == self._latest and len(self._versions) < _MOST_GRAPHS:
                with suppress(RefflowError):
                    version = _compiled(self._function, feeds)
                self._versions[key] = version
            self._latest = key
        return version(feeds)
