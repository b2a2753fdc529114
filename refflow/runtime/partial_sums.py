"""Finds the partial sums that do not add up to what one device would give.

An op that is linear in real numbers is not always so in floats. Infinity times (2 - 1) is not
2 * infinity - infinity, and summands can overflow where their sum would not. Either way a summand
of the result is not finite, and the op must be run again on whole tensors.
"""

from collections.abc import Sequence
from typing import Any

from refflow.core.context import context
from refflow.core.dtypes import float16
from refflow.core.op import Kind, Op, Primitive
from refflow.core.sharding import B, P, Signature
from refflow.core.traits import Role
from refflow.core.value import TensorType, Value
from refflow.dist.choice import Candidate
from refflow.dist.world import world


def has_strayed(
    signature: Candidate, op: Op[Any], inputs: Sequence[Value], results: Sequence[Value]
) -> bool:
    """All the ranks of the placement get the same answer."""
    if op.is_rank_dependent or (isinstance(op, Primitive) and op.kind in (Kind.VIEW, Kind.COPY)):
        return False
    # The wider floats overflow only where one device might, by adding in another order.
    if not (any(y.dtype is float16 for y in results) or _has_a_factor(signature, op, inputs)):
        return False
    transport, ranks = world(), results[0].layout.placement.ranks
    if len(ranks) == 1 or not results[0].shards:
        return False
    strays = not all(
        context.engine.is_finite(Value(shard, TensorType(shard.shape, y.dtype)))
        for y in results
        for shard in y.shards.values()
    )
    return any(transport.share(ranks, op.name, strays)) if transport.size > 1 else strays


def _has_a_factor(signature: Candidate, op: Op[Any], inputs: Sequence[Value]) -> bool:
    """Whether summands meet a float that may be infinite, or a divisor that may be zero."""
    return any(
        sbp is not P and x.dtype.is_floating_point and not _is_harmless(x, op.role(position))
        for axis in signature.axes
        if P in axis.inputs
        for position, (x, sbp) in enumerate(zip(inputs, axis.inputs, strict=True))
    )


def _is_harmless(x: Value, role: Role) -> bool:
    if not x.is_literal:
        return role is Role.LIKE
    return float(x.dtype.limits.smallest_normal) <= abs(x.number) <= float(x.dtype.limits.max)


def without_summands(signature: Candidate) -> Candidate:
    """The signature with everything broadcast along each mesh axis that gives a partial result."""
    return Candidate(
        tuple(
            Signature((B,) * len(s.inputs), (B,) * len(s.outputs)) if P in s.outputs else s
            for s in signature.axes
        )
    )
