"""Functions from graph to graph. None of them changes a result.

Only kernels are merged, folded or dropped: any other call may have effects, or talk to other ranks.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from refflow.core import autodiff, registry
from refflow.core.context import context
from refflow.core.graph import Call, Function, Graph, Reference
from refflow.core.op import Composite, as_tuple
from refflow.core.traits import Role
from refflow.core.value import Value
from refflow.engines.shapes import SHAPES
from refflow.runtime.graph.executor import perform, run_graph
from refflow.runtime.graph.tracer import Trace

MOST_KEPT_BYTES = 2**22
"""A larger result is computed again, so that it does not take up memory in between."""


def decomposed(graph: Graph, kept: Collection[str] = ()) -> Graph | None:
    """Each composite replaced by the calls of its formula, if there is one and JSON can say so.

    The ops named in `kept` stay whole.
    """

    def opened(call: Call, inputs: Sequence[Value]) -> Sequence[Value]:
        if call.op not in kept and isinstance(op := registry.find(call.op), Composite):
            return as_tuple(SHAPES.decompose(op, inputs, op.defaults | call.attrs))
        return perform(call, inputs)

    others = (registry.find(call.op) for call in graph.calls if call.op not in kept)
    if not any(isinstance(op, Composite) for op in others):
        return None
    trace = Trace()
    with trace.recording():
        feeds = {name: trace.input(name, type) for name, type in graph.inputs.items()}
        for result in run_graph(graph, feeds, opened):
            trace.output(result)
    used = itertools.chain(trace.graph.outputs, *(call.inputs for call in trace.graph.calls))
    return trace.graph if all(isinstance(x, str) or x.is_literal for x in used) else None


def substituted(
    graph: Graph, stand_in: Callable[[Call], Reference | None], most_bytes: float = math.inf
) -> Graph:
    """Without the kernels for whose result there is a stand-in."""
    known: dict[Reference, Reference] = {}
    calls = []
    for call in graph.calls:
        if not known.keys().isdisjoint(call.inputs):
            call = replace(call, inputs=tuple(known.get(x, x) for x in call.inputs))
        is_small = call.kernel is not None and call.kernel[1].bytes <= most_bytes
        if is_small and (found := stand_in(call)) is not None:
            known[call.outputs[0]] = found
        else:
            calls.append(call)
    return Graph(graph.inputs, calls, [known.get(y, y) for y in graph.outputs])


def without_repeats(graph: Graph) -> Graph:
    """Common subexpressions are computed once."""
    first: dict[Hashable, Call] = {}

    def identity(x: Reference) -> Hashable:
        if isinstance(x, str):
            return x
        return x.type, repr(x.data) if x.is_literal else id(x.data)  # 0.0 equals -0.0

    def earlier(call: Call) -> str | None:
        same = first.setdefault((call.op, *map(identity, call.inputs), *call.attrs.items()), call)
        return None if same is call else same.outputs[0]

    return substituted(graph, earlier, MOST_KEPT_BYTES)


def with_constants_folded(graph: Graph, most_bytes: int = MOST_KEPT_BYTES) -> Graph:
    def constant(call: Call) -> Value | None:
        if any(isinstance(x, str) for x in call.inputs):
            return None
        return run_graph(Graph({}, [call], list(call.outputs)), {})[0]

    return substituted(graph, constant, most_bytes)


def without_dead_calls(graph: Graph) -> Graph:
    """A kernel that may refuse its data stays, though its result is unused."""
    live, calls = set(graph.outputs), []
    for call in reversed(graph.calls):
        if call.kernel is None or Role.INDEX in call.kernel[0].roles or call.outputs[0] in live:
            live.update(call.inputs)
            calls.append(call)
    return Graph(graph.inputs, calls[::-1], graph.outputs)


def with_values_released(graph: Graph) -> Graph:
    """Each call lets go of the values that it is the last to use. This pass comes last.

    A kernel's result takes the name of one of them, which is quicker than making a new entry.
    """
    last_use = {x: call for call in graph.calls for x in (*call.outputs, *call.inputs)}
    returned, calls = set(graph.outputs), []
    names: dict[Any, Any] = {}
    for call in graph.calls:
        own = dict.fromkeys(x for x in (*call.inputs, *call.outputs) if isinstance(x, str))
        spent = [names.get(x, x) for x in own if last_use[x] is call and x not in returned]
        if call.kernel and spent and spent[-1] != call.outputs[0]:
            names[call.outputs[0]] = spent.pop()
        inputs, outputs = (tuple(map(names.get, xs, xs)) for xs in (call.inputs, call.outputs))
        calls.append(replace(call, inputs=inputs, outputs=outputs, spent=tuple(spent)))
    return Graph(graph.inputs, calls, [names.get(y, y) for y in graph.outputs])


def with_regions_recomputed(graph: Graph) -> Graph:
    """Each region becomes one call, which keeps only its inputs and runs again going backward."""
    uses = Counter(itertools.chain(graph.outputs, *(call.inputs for call in graph.calls)))
    calls: list[Call] = []
    for region, run in _runs(graph):
        if not region:
            calls += run
            continue
        made = dict.fromkeys(y for call in run for y in call.outputs)
        own = Counter(x for call in run for x in call.inputs if isinstance(x, str))
        entering = tuple(x for x in own if x not in made)
        leaving = tuple(y for y in made if uses[y] > own[y])
        inner = with_values_released(Graph({}, run, list(leaving)))
        function = Function(partial(_recomputing, inner, entering))
        calls.append(Call("checkpointing", entering, {}, leaving, run[0].site, function=function))
    return Graph(graph.inputs, calls, graph.outputs)


def _runs(graph: Graph) -> Iterator[tuple[int, list[Call]]]:
    """The calls of one region in a row. An output ends the run, so all its gradient passes it."""
    outputs = set(graph.outputs)
    ends = itertools.accumulate((not outputs.isdisjoint(c.outputs) for c in graph.calls), initial=0)
    for (region, _), run in itertools.groupby(
        graph.calls, lambda call: (call.function.region if call.function else 0, next(ends))
    ):
        yield region, list(run)


def _recomputing(region: Graph, names: Sequence[str], *inputs: Value) -> list[Value]:
    drawn: dict[int, Sequence[Value]] = {}

    def impure_once(call: Call, operands: Sequence[Value]) -> Sequence[Value]:
        results = drawn[id(call)] if id(call) in drawn else perform(call, operands)
        if call.function and not call.function.is_pure:
            drawn[id(call)] = results
        return results

    def run(*values: Value) -> list[Value]:
        return run_graph(region, dict(zip(names, values, strict=True)), impure_once)

    with autodiff.recording(False):
        results = [y.with_node(None) for y in run(*inputs)]
    if context.grad_enabled and results and any(x.node is not None for x in inputs):
        pullback = autodiff.recomputing(run, inputs)
        autodiff.record_function("checkpointing", inputs, results, pullback)
    return results
