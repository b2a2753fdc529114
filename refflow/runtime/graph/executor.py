"""Runs graphs. Calls are made as a program makes them, so they can be traced or differentiated."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from refflow.core import registry
from refflow.core.context import context, using
from refflow.core.errors import OpError
from refflow.core.graph import Call, Graph
from refflow.core.op import Op, as_tuple
from refflow.core.value import Value

Perform = Callable[[Call, Sequence[Value]], Sequence[Value]]


def perform(call: Call, inputs: Sequence[Value]) -> Sequence[Value]:
    if call.function is not None:
        return call.function.formula(*inputs)
    return as_tuple(Op.dispatch(registry.find(call.op), tuple(inputs), call.attrs))


def run_calls(calls: Iterable[Call], values: dict[Any, Value], perform: Perform = perform) -> None:
    """Reads the inputs from `values`, and enters the results there."""
    run = context.engine.run
    with using(site=context.site, phase=context.phase, subject=context.subject):
        try:
            for call in calls:
                inputs: list[Any] = []
                for x in call.inputs:  # a comprehension costs a tenth of a tiny kernel's time
                    inputs.append(values[x] if x.__class__ is str else x)
                if call.kernel is not None:
                    op, type = call.kernel
                    values[call.outputs[0]] = Value(run(op, inputs, call.attrs, type), type)
                else:
                    context.site, context.phase = call.site, call.phase
                    context.subject = call.subject
                    values.update(zip(call.outputs, perform(call, inputs), strict=True))
                for name in call.spent:
                    del values[name]
        except OpError as error:
            error.op, error.site = error.op or call.op, error.site or call.site
            raise


def run_graph(graph: Graph, feeds: Mapping[str, Value], perform: Perform = perform) -> list[Value]:
    values = dict(feeds)
    run_calls(graph.calls, values, perform)
    return [values[y] if isinstance(y, str) else y for y in graph.outputs]
