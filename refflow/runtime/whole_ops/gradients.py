"""The backward pass of a composite whose way computes all its gradients at once."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from refflow.core import autodiff
from refflow.core.autodiff import Pullback
from refflow.core.context import context
from refflow.core.graph import Function
from refflow.core.op import Attrs, Op
from refflow.core.sharding import B, P
from refflow.core.value import TensorType, Value
from refflow.dist.layout import Layout
from refflow.ops.shape.shaping import full
from refflow.runtime.movement import Shards, stored
from refflow.runtime.relayout import aligned, to_layout
from refflow.runtime.whole_ops.choice import WAYS, suits

Formula = Callable[..., Sequence[Value]]


def has_gradients(op: Op[Any], inputs: Sequence[Value], attrs: Attrs) -> bool:
    """Tools that listen, and hooks on saved tensors, see the formula's own backward pass."""
    if op not in WAYS or WAYS[op].gradients is None or context.listeners or context.saving:
        return False
    if any(x.layout for x in inputs) and not (op.sharding_rule and inputs[0].layout):
        return False
    return suits(op, inputs, attrs, context.trace.runner if context.trace else context.engine)


def pullback(op: Op[Any], inputs: Sequence[Value], attrs: Attrs, formula: Formula) -> Pullback:
    """`formula` runs the op in a way that can be differentiated, any number of times."""
    by_formula = autodiff.recomputing(formula, inputs)
    if not has_gradients(op, inputs, attrs):
        return by_formula

    def pull(cotangents: list[Value | None]) -> Sequence[Value | None]:
        if context.grad_enabled or (dy := cotangents[0]) is None:
            return by_formula(cotangents)
        return _gradients(op, attrs, formula, dy, *[x.with_node(None) for x in inputs])

    return pull


def _gradients(
    op: Op[Any], attrs: Attrs, formula: Formula, dy: Value, *inputs: Value
) -> Sequence[Value]:
    """In a graph this is one call, which may run on another engine or while a tool listens."""
    if not dy.size:  # an empty shard has no statistics, and adds nothing to the sums
        return [full(x.shape, 0, x.dtype) for x in inputs]
    if not has_gradients(op, inputs, attrs):
        with autodiff.recording(True):
            leaves = list(map(autodiff.track, inputs))
            y = formula(*leaves)[0]
        return autodiff.gradients([(y, dy)], leaves)
    if inputs[0].layout is not None:
        inputs = aligned(op, inputs, attrs)
        dy = to_layout(dy, inputs[0].layout)
    again = partial(_gradients, op, attrs, formula)
    results = _like(inputs)
    if context.tracer is not None:
        name = f"{op.name}_gradients"
        return context.tracer.record_function(name, Function(again), [dy, *inputs], results)
    if dy.layout is not None:
        return _on_shards(again, [dy, *inputs], results)
    gradients = WAYS[op].gradients
    assert gradients is not None
    with np.errstate(all="ignore"):
        return gradients(Value(stored(dy), dy.type), inputs, attrs)


def _like(inputs: Sequence[Value]) -> list[Value]:
    """The gradients, without data. Where x is split, those of the others are partial sums."""
    x, *others = inputs
    sums = x.layout and Layout(x.layout.placement, tuple(B if s is B else P for s in x.layout.sbp))
    return [Value(Shards(), x.type, x.layout), *(Value(Shards(), y.type, sums) for y in others)]


def _on_shards(function: Formula, inputs: list[Value], results: list[Value]) -> list[Value]:
    """Ranks with the same inputs share one result."""
    computed: dict[tuple[int, ...], Sequence[Value]] = {}
    for rank in inputs[0].shards:
        data = [x.array if x.layout is None else x.shards[rank] for x in inputs]
        if (key := tuple(map(id, data))) not in computed:
            pairs = zip(data, inputs, strict=True)
            computed[key] = function(
                *(Value(own, TensorType(own.shape, x.dtype)) for own, x in pairs)
            )
        for result, own in zip(results, computed[key], strict=True):
            result.shards[rank] = own.data
    return results
