"""The path of every op call: decompose it or run it, then record it for gradients and tracing."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

from refflow.core import autodiff
from refflow.core.context import context, using
from refflow.core.errors import OpError
from refflow.core.op import Attrs, Composite, Op, Primitive, as_tuple
from refflow.core.value import TensorType, Value, as_values
from refflow.engines import large
from refflow.runtime import sharded, whole_ops
from refflow.runtime.complex_tensors import AS_THEY_ARE, through_pairs
from refflow.runtime.graph import fusing
from refflow.runtime.inference import describe_call, learn_type
from refflow.runtime.listening import report_call
from refflow.runtime.relayout import Relayout, aligned
from refflow.runtime.whole_ops import WAYS


def apply(op: Op[Any], inputs: tuple[Any, ...], attrs: Attrs, is_reported: bool = False) -> Any:
    if (casting := context.casting) is not None:
        if op.inherits_precision and not (op.vjps or op.sharding_rule):
            return op.formula(*as_values(inputs), **attrs)  # each op inside is cast for itself
        with using(casting=None):
            return casting.run(op, inputs, attrs)
    is_tracked = is_sharded = False
    for x in inputs:
        if x.__class__ is not Value:
            return apply(op, as_values(inputs), attrs)
        if x.type.dtype.is_complex and op not in AS_THEY_ARE:
            return through_pairs(op, as_values(inputs), attrs)
        if x.node is not None:
            is_tracked = context.grad_enabled
        if x.layout is not None:
            is_sharded = True
    if op.defaults:
        attrs = op.defaults | attrs
    if context.listeners and not is_reported:
        return report_call(partial(apply, op, inputs, attrs, True), op, inputs, attrs)
    tracer = context.tracer

    try:
        if tracer is not None and tracer.takes_whole(op, inputs, attrs):
            with using(tracer=None):
                result = _whole(op, inputs, attrs, is_sharded)
            tracer.record(op, inputs, attrs, as_tuple(result))
        elif op.__class__ is Primitive and not is_sharded:
            result = _primitive(op, inputs, attrs)
        elif (
            isinstance(op, Composite)
            and not (is_tracked and (op.vjps or whole_ops.has_gradients(op, inputs, attrs)))
            and not (is_sharded and op.sharding_rule)
        ):
            return _decompose(op, inputs, attrs)
        else:
            result = _whole(op, inputs, attrs, is_sharded)
    except OpError as error:
        describe_call(error, op, inputs, attrs)
        raise

    if is_tracked:
        if op.vjps:
            autodiff.record(op, inputs, attrs, result)
        elif isinstance(op, Composite):
            pullback = whole_ops.pullback(op, inputs, attrs, partial(_op_by_op, op, attrs))
            autodiff.record_function(op.name, inputs, as_tuple(result), pullback)
    return result


def _primitive(op: Primitive, inputs: Sequence[Value], attrs: Attrs) -> Value:
    # Every call pays for this function, and a comprehension costs more than a tiny op's numpy.
    types: tuple[TensorType, ...]
    if (count := len(inputs)) == 2:
        types = inputs[0].type, inputs[1].type
    else:
        types = (inputs[0].type,) if count == 1 else tuple([x.type for x in inputs])
    key = (types, *attrs.items()) if attrs else types
    type = op.known_types.get(key) or learn_type(op, types, attrs, key)
    data = context.engine.run(op, inputs, attrs, type)
    if op.is_dynamic and data is not None:
        type = TensorType(data.shape, type.dtype)
    return Value(data, type)


def _whole(op: Op[Any], inputs: Sequence[Value], attrs: Attrs, is_sharded: bool) -> Any:
    """Runs an op as one unit. Its results are fresh, and nothing inside it is differentiated."""
    if isinstance(op, Relayout):
        return op.formula(*inputs, **attrs)
    if is_sharded and (isinstance(op, Primitive) or op.sharding_rule):
        return sharded.run(op, inputs, attrs)
    if isinstance(op, Primitive):
        return _primitive(op, inputs, attrs)
    assert isinstance(op, Composite)
    return _decompose(op, [x.with_node(None) for x in inputs], attrs)


def _decompose(op: Composite[Any], inputs: Sequence[Value], attrs: Attrs) -> Any:
    if op in WAYS and (result := whole_ops.run(op, inputs, attrs)) is not None:
        return result
    for x in inputs:
        if prod(x.type.shape) >= large.LARGE:
            if (result := fusing.composite(op, inputs, attrs)) is not None:
                return result
            break
    return context.engine.decompose(op, inputs, attrs)


def _op_by_op(op: Composite[Any], attrs: Attrs, *inputs: Value) -> tuple[Value, ...]:
    """Decomposes a composite that ran as one unit, so that its gradient can be taken."""
    if op.sharding_rule and any(x.layout is not None for x in inputs):
        inputs = aligned(op, inputs, attrs)
    return as_tuple(context.engine.decompose(op, inputs, attrs))
