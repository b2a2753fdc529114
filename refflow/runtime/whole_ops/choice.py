"""Which calls take a way of their own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refflow.core.context import context
from refflow.core.op import Attrs, Op
from refflow.core.value import Value
from refflow.engines.base import Engine
from refflow.engines.host import NumpyEngine
from refflow.runtime.inference import result_types
from refflow.runtime.whole_ops import matrices, normalizations, selection, windowed
from refflow.runtime.whole_ops.way import Types

WAYS = windowed.WAYS | matrices.WAYS | normalizations.WAYS | selection.WAYS


def _types(op: Op[Any], inputs: Sequence[Value], attrs: Attrs) -> Types:
    types = tuple([x.type for x in inputs])
    return (*types, result_types(op, types, tuple(attrs.items()))[0])


def suits(op: Op[Any], inputs: Sequence[Value], attrs: Attrs, engine: Engine) -> bool:
    """It depends on the types alone, so a compiled graph makes the same choice."""
    if op not in WAYS or engine.__class__ is not NumpyEngine:
        return False
    return bool(WAYS[op].suits(_types(op, inputs, attrs), attrs))


def has_way(op: Op[Any], inputs: Sequence[Value], attrs: Attrs, engine: Engine) -> bool:
    return not any(x.layout for x in inputs) and suits(op, inputs, attrs, engine)


def run(op: Op[Any], inputs: Sequence[Value], attrs: Attrs) -> Any:
    is_tracked = context.grad_enabled and any(x.node for x in inputs)
    if (is_tracked and not WAYS[op].keeps_gradients) or not has_way(
        op, inputs, attrs, context.engine
    ):
        return None
    with np.errstate(all="ignore"):
        return WAYS[op].run(inputs, _types(op, inputs, attrs), attrs)
