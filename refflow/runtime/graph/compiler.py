"""Makes a function of values quicker, once it is called again with the same types.

It is traced down to kernels, so what composites and gradients work out from shapes is worked out
once. The passes then drop work that is repeated, constant or unused. The results keep their bits.
"""

from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from typing import Any, Generic, TypeVar

from refflow.core.context import context
from refflow.core.errors import OpError, RefflowError
from refflow.core.trees import leaves, map_leaves
from refflow.core.value import Value
from refflow.dist.world import world
from refflow.runtime.graph.executor import run_graph
from refflow.runtime.graph.flattening import Flattening

Feeds = Mapping[str, Value]
Result = TypeVar("Result")

_MOST_GRAPHS = 4
"""A job with dynamic shapes may be given any number of types."""


def _compiled(function: Callable[[Feeds], Result], feeds: Feeds) -> Callable[[Feeds], Result]:
    trace = Flattening()
    with trace.recording():
        results = function({name: trace.input(name, x.type, x.layout) for name, x in feeds.items()})
    for result in leaves(results):
        trace.output(result)
    graph = trace.optimized(trace.graph)
    is_local = all(call.kernel for call in trace.graph.calls)

    def run(feeds: Feeds) -> Any:
        try:
            outputs = iter(run_graph(graph, {**feeds, **trace.feeds()}))
        except OpError:
            if world().size == 1 or is_local:  # no rank waits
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
