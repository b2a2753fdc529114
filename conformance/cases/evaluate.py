"""Runs a case's graph and its gradients in refflow, on whichever engine is in force.

Besides ops, a graph may hold the steps of an eager program, which `Interpreter` defines.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from refflow.core import autodiff, registry
from refflow.core.context import context
from refflow.core.dtypes import Array
from refflow.core.errors import OpError
from refflow.core.graph import Call, Graph, Reference
from refflow.core.op import Attrs, as_tuple
from refflow.core.value import TensorType, Value
from refflow.dist.layout import Layout
from refflow.dist.world import world
from refflow.io import steps
from refflow.ops.shape.shaping import full, reshape, transpose
from refflow.ops.shape.slicing import slice_update
from refflow.runtime.graph.executor import run_calls
from refflow.runtime.relayout import to_layout

VIEWS = ("slice", "transpose", "reshape")
IN_PLACE, AUTOGRAD = tuple(steps.WRITES), tuple(steps.TAPE)


def has_steps(graph: Graph) -> bool:
    return any(call.op in IN_PLACE + AUTOGRAD for call in graph.calls)


def global_value(pieces: Mapping[int, Array], type: TensorType, layout: Layout) -> Value:
    ranks = world().local_ranks(layout.placement)
    return Value({rank: context.engine.put(pieces[rank]) for rank in ranks}, type, layout)


class Interpreter:
    """Runs one case. Results are brought to the layouts that it names, and others stay."""

    def __init__(self, layouts: Mapping[str, Layout]) -> None:
        self.layouts = layouts
        self.values: dict[str, Value] = {}
        self.views: dict[str, Call] = {}
        self.leaves: dict[str, Value] = {}
        self.keepers: list[Value] = []
        self.totals: dict[autodiff.Node | None, Value] = {}

    def forward(
        self, graph: Graph, feeds: Mapping[str, Value], differentiate: Iterable[str]
    ) -> list[Value]:
        self.leaves = {name: autodiff.track(feeds[name]) for name in differentiate}
        self.values = {**feeds, **self.leaves}
        run_calls(graph.calls, self.values, self._perform)
        return [self._laid(self._read(y), f"output/{at}") for at, y in enumerate(graph.outputs)]

    def gradients(self, seeds: list[tuple[Value, Value]]) -> dict[str, Value]:
        found = autodiff.gradients(seeds, list(self.leaves.values()), keep=True)
        return {
            name: self._laid(full(x.shape, 0, x.dtype) if dx is None else dx, f"gradient/{name}")
            for (name, x), dx in zip(self.leaves.items(), found, strict=True)
        }

    def apply(self, op: str, inputs: list[Value], attrs: Attrs) -> tuple[Value, ...]:
        return as_tuple(registry.find(op)(*inputs, **attrs))

    def convert(self, x: Value, layout: Layout) -> Value:
        return to_layout(x, layout)

    def _laid(self, x: Value, name: str) -> Value:
        return self.convert(x, self.layouts[name]) if name in self.layouts else x

    def _read(self, reference: Reference) -> Value:
        return self.values[reference] if isinstance(reference, str) else reference

    def _perform(self, call: Call, inputs: Sequence[Value]) -> tuple[Value, ...]:
        if call.op in IN_PLACE:
            op = call.op.removesuffix("_in_place")
            value = inputs[1] if op == "copy" else self.apply(op, list(inputs), {})[0]
            self.write(str(call.inputs[0]), value)
            return ()
        if call.op in AUTOGRAD:
            return as_tuple(getattr(self, call.op)(*inputs))
        if call.op in VIEWS:
            self.views[call.outputs[0]] = call
        return self.apply(call.op, list(inputs), call.attrs)

    def write(self, name: str, value: Value) -> None:
        """A write to a view goes to its base, and every view of that base sees it."""
        while name in self.views:
            view = self.views[name]
            name = str(view.inputs[0])
            value = self.scattered(view, self.values[name], value)
        self.values[name] = value
        run_calls(list(self.views.values()), self.values, self._perform)

    def scattered(self, view: Call, base: Value, value: Value) -> Value:
        if view.op == "slice":
            return slice_update(base, value, starts=view.attrs["starts"], steps=view.attrs["steps"])
        if view.op == "transpose":
            return transpose(value, perm=tuple(np.argsort(view.attrs["perm"]).tolist()))
        return reshape(value, shape=base.shape)

    def track(self, x: Value) -> Value:
        """A new leaf, which accumulates its gradient."""
        self.keepers.append(autodiff.track(x))
        return self.keepers[-1]

    def retain_grad(self, x: Value) -> tuple[()]:
        """From now on x accumulates its gradient, as a leaf does already."""
        if x not in self.keepers:
            self.keepers.append(x)
        return ()

    def backward(self, y: Value, dy: Value) -> tuple[()]:
        """Adds to what has accumulated. The graph is retained."""
        found = autodiff.gradients([(y, dy)], self.keepers, keep=True)
        for x, dx in zip(self.keepers, found, strict=True):
            if dx is not None:
                self.totals[x.node] = self.totals[x.node] + dx if x.node in self.totals else dx
        return ()

    def accumulated(self, x: Value) -> Value:
        return self.totals[x.node]

    def gradient_of(self, y: Value, dy: Value, x: Value) -> Value:
        """A gradient that can be differentiated. It neither reads nor changes what accumulates."""
        dx: Value | None = autodiff.gradients([(y, dy)], [x], keep=True, create_graph=True)[0]
        if dx is None:
            raise OpError("the result does not depend on the tensor")
        return dx
