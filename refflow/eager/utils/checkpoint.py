"""Activation checkpointing: nothing inside a function is kept, and backward runs it again."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from refflow.core import autodiff
from refflow.core.autodiff import Node
from refflow.core.context import context
from refflow.core.origin import on_behalf
from refflow.core.value import Value
from refflow.eager.tensors import Tensor
from refflow.eager.tensors.trees import map_tensors, through_function, tracked_in
from refflow.runtime.random import Generator
from refflow.training.precision import casting_to, half_dtype

States = dict[Generator, tuple[int, int]]


def checkpoint(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The second run draws the same numbers from every generator.

    If the function is a module or its method, it also leaves that module's buffers as they were.
    """
    states, precision = _random_states(), half_dtype()
    owner: Any = getattr(function, "__self__", function)
    buffers = list(owner.buffers()) if hasattr(owner, "named_buffers") else []
    kept = map_tensors(lambda x: x.wrap(x.value), (args, kwargs))
    start = autodiff.now()
    result = function(*args, **kwargs)
    outputs = [x.value for x in tracked_in(result)]
    sources = _sources(outputs, start)
    if not sources or not context.grad_enabled:
        return result

    def pullback(cotangents: list[Value | None]) -> list[Value | None]:
        is_nested = context.grad_enabled
        with (
            autodiff.recording(True),
            on_behalf("forward"),
            casting_to(precision),
            _repeating(states, buffers),
        ):
            again = tracked_in(function(*kept[0], **kept[1]))
        seeds = [(y.value, dy) for y, dy in zip(again, cotangents, strict=True) if dy is not None]
        with _as_leaves(sources):
            found = autodiff.backpropagate(seeds, sources, create_graph=is_nested, keep=is_nested)
        return [found.get(node) for node in sources]

    inputs = [Value(None, node.type, node=node) for node in sources]
    return through_function("checkpoint", result, inputs, pullback)


def _sources(outputs: Sequence[Value], start: int) -> list[Node]:
    """The nodes from before `start` that the outputs draw on directly: inputs and parameters."""
    stack = [y.node for y in outputs if y.node is not None]
    seen = dict.fromkeys(stack)
    while stack:
        if (node := stack.pop()).order >= start:
            stack += [parent for parent in node.parents if parent not in seen]
            seen |= dict.fromkeys(node.parents)
    return [node for node in seen if node.order < start]


@contextmanager
def _as_leaves(nodes: Sequence[Node]) -> Iterator[None]:
    """The outer backward pass goes on from these nodes, and is the one to call their hooks."""
    links = [(node.parents, node.hooks) for node in nodes]
    for node in nodes:
        node.parents, node.hooks = (), ()
    try:
        yield
    finally:
        for node, link in zip(nodes, links, strict=True):
            node.parents, node.hooks = link


def _random_states() -> States:
    return {generator: (generator.seed, generator.calls) for generator in list(Generator.living)}


def _restore(states: States) -> None:
    for generator, state in states.items():
        generator.seed, generator.calls = state


@contextmanager
def _repeating(states: States, buffers: Sequence[Tensor]) -> Iterator[None]:
    latest, values = _random_states(), [x.value for x in buffers]
    _restore(states)
    try:
        yield
    finally:
        _restore(latest)
        for buffer, value in zip(buffers, values, strict=True):
            buffer.rebind(value)
