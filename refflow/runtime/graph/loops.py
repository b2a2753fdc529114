"""The pass that gathers elementwise kernels on large arrays into loops. It changes no bits."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from refflow.core.graph import Call, Function, Graph, Reference
from refflow.core.op import Kind, Primitive
from refflow.core.value import TensorType, Value
from refflow.engines import large
from refflow.engines.loops.loop import Compiler, Link, Loop, program_of
from refflow.ops.shape.positions import iota
from refflow.ops.shape.shaping import reshape
from refflow.runtime.graph.passes import substituted

LOOP = "loop"
_MOST_LINKS = 96
"""A longer chain would need more buffers than the cache holds."""

Types = Mapping[str, TensorType]


def _type(x: Reference, types: Types) -> TensorType:
    return types[x] if isinstance(x, str) else x.type


def without_idle_views(graph: Graph, types: Types) -> Graph:
    """A view that gives its input would end a loop. `iota` takes its reshape's place in one."""
    counts = {call.outputs[0] for call in graph.calls if call.kernel and call.kernel[0] is iota}

    def same(call: Call) -> Reference | None:
        is_idle = call.op in ("identity", "stop_gradient", "reshape", "broadcast_to")
        is_idle = is_idle and _shape(call, types) == _type(call.inputs[0], types).shape != ()
        return call.inputs[0] if is_idle and isinstance(call.inputs[0], str) else None

    def counting(call: Call) -> Call:
        if not (call.kernel and call.kernel[0] is reshape and call.inputs[0] in counts):
            return call
        if (type := call.kernel[1]).size < large.LARGE:
            return call
        return replace(call, op=iota.name, inputs=(), attrs={}, kernel=(iota, type))

    return substituted(Graph(graph.inputs, [*map(counting, graph.calls)], graph.outputs), same)


@lru_cache(maxsize=4096)
def _has_steps(
    op: Primitive, types: tuple[TensorType, ...], attrs: Any, result: TensorType
) -> bool:
    link = Link.of(op, range(len(types)), dict(attrs), result.dtype)
    return program_of(types, [link], [len(types)]) is not None


def _can_join(call: Call, types: Types) -> bool:
    if call.kernel is None or call.kernel[1].size < large.LARGE:
        return False
    op, result = call.kernel
    own = tuple(_type(x, types) for x in call.inputs)
    is_elementwise = op.kind is Kind.ELEMENTWISE
    return op is iota or (is_elementwise and _has_steps(op, own, (*call.attrs.items(),), result))


def _stages(calls: Sequence[Call], types: Types) -> Iterator[Call | list[Call]]:
    """A list has kernels with one shape, and nothing between them that must run in between.

    Any other kernel moves before the open list, or after it if it needs what that makes.
    """
    stage: list[Call] = []
    later: list[Call] = []
    inside: set[Reference] = set()
    after: set[Reference] = set()
    for call in calls:
        joins = _can_join(call, types)
        is_alike = joins and stage and _shape(stage[0], types) == _shape(call, types)
        if stage and (
            not call.kernel or (joins and not (is_alike and after.isdisjoint(call.inputs)))
        ):
            yield stage
            yield from later
            stage, later, inside, after = [], [], set(), set()
        if joins:
            stage.append(call)
            inside.update(call.outputs)
        elif inside.isdisjoint(call.inputs) and after.isdisjoint(call.inputs):
            yield call
        else:
            later.append(call)
            after.update(call.outputs)
    yield stage
    yield from later


def _shape(call: Call, types: Types) -> tuple[int, ...]:
    return types[call.outputs[0]].shape


def _chains(stage: Sequence[Call], types: Types) -> Iterator[list[Call]]:
    """The kernels that are linked by large values."""
    root: dict[str, str] = {}

    def find(name: str) -> str:
        while root.setdefault(name, name) != name:
            root[name] = root[root[name]]
            name = root[name]
        return name

    for call in stage:
        for x in call.inputs:
            if isinstance(x, str) and types[x].shape == _shape(call, types):
                root[find(x)] = find(call.outputs[0])
    chains: dict[str, list[Call]] = {}
    for call in stage:
        chains.setdefault(find(call.outputs[0]), []).append(call)
    for chain in chains.values():
        yield from (chain[at : at + _MOST_LINKS] for at in range(0, len(chain), _MOST_LINKS))


def _run(loop: Loop, types: Sequence[TensorType], *inputs: Value) -> list[Value]:
    return list(map(Value, loop([x.data for x in inputs]), types))


def _as_loop(
    chain: Sequence[Call], leaving: Sequence[str], types: Types, compiler: Compiler | None
) -> Call:
    made = [call.outputs[0] for call in chain]
    entering = [x for x in dict.fromkeys(x for call in chain for x in call.inputs) if x not in made]
    place = {x: at for at, x in enumerate([*entering, *made])}
    links = [
        Link.of(call.kernel[0], [place[x] for x in call.inputs], call.attrs, call.kernel[1].dtype)
        for call in chain
        if call.kernel
    ]
    inputs, results = [_type(x, types) for x in entering], [types[y] for y in leaving]
    loop = Loop(results[0].shape, inputs, links, [place[y] for y in leaving], compiler)
    function = Function(partial(_run, loop, results))
    names = {"op": LOOP, "inputs": tuple(entering), "outputs": tuple(leaving)}
    return replace(chain[-1], **names, attrs={}, kernel=None, function=function)  # type: ignore[arg-type]


def with_loops(graph: Graph, types: Types, compiler: Compiler | None) -> Graph:
    """The graph must have no dead calls."""
    groups: list[Call | list[Call]] = []
    for stage in _stages(graph.calls, types):
        groups += _chains(stage, types) if isinstance(stage, list) else [stage]
    needed, calls = set(graph.outputs), []
    for group in reversed(groups):
        if isinstance(group, Call):
            call = group
        elif len(group) == 1 and group[0].inputs:
            call = group[0]
        else:
            leaving = [each.outputs[0] for each in group if each.outputs[0] in needed]
            call = _as_loop(group, leaving, types, compiler)
        needed.update(call.inputs)
        calls.append(call)
    return Graph(graph.inputs, calls[::-1], graph.outputs)
