"""Runs a case's graph and its gradients in refflow, on whichever engine is in force."""

from collections.abc import Iterable, Mapping

from refflow.core import autodiff
from refflow.core.dtypes import Array
from refflow.core.graph import Graph
from refflow.core.value import Value
from refflow.ops.shaping import full
from refflow.runtime.graphs import run_graph
from refflow.runtime.host import from_numpy


def forward(
    graph: Graph, inputs: Mapping[str, Array], differentiate: Iterable[str]
) -> tuple[list[Value], dict[str, Value]]:
    """The graph's results, and the leaves that they can be differentiated by."""
    feeds = {name: from_numpy(array) for name, array in inputs.items()}
    leaves = {name: autodiff.track(feeds[name]) for name in differentiate}
    return run_graph(graph, feeds | leaves), leaves


def backward(
    outputs: list[Value], cotangents: Mapping[int, Array], leaves: Mapping[str, Value]
) -> dict[str, Value]:
    seeds = [(outputs[position], from_numpy(array)) for position, array in cotangents.items()]
    found = autodiff.gradients(seeds, list(leaves.values()))
    return {
        name: full(leaf.shape, 0, leaf.dtype) if gradient is None else gradient
        for (name, leaf), gradient in zip(leaves.items(), found, strict=True)
    }
