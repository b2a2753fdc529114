"""Declares an op whose values depend only on a key and on each element's logical position."""

import math
from collections.abc import Callable
from typing import Any

from refflow.core.op import Composite
from refflow.core.sharding import B, P, Shard, Signature, Window
from refflow.core.value import TensorType, Value
from refflow.ops._elementwise import broadcast_splits
from refflow.ops._shapes import replaced
from refflow.ops.arithmetic import zero_gradient
from refflow.ops.positions import flat_positions
from refflow.ops.slicing import concat

Law = Callable[..., Value]
"""Gives the values at some positions, from those, the key, the dtype and the op's attributes."""

_SMALLEST_BLOCK, _MOST_BLOCKS = 2**18, 32


def drawn(law: Law, like: Value, key: Value, shard: Shard | None = None, **attrs: Any) -> Value:
    """A law takes several 64-bit temporaries per element, so a large tensor is drawn in blocks."""
    window = shard.inputs[0] if shard else Window((0,) * like.ndim, like.shape, like.shape)

    def values_in(part: Window) -> Value:
        assert flat_positions.shard_formula
        return law(flat_positions.shard_formula(Shard((part,), ()), like), key, like.dtype, **attrs)

    count = min(like.size // _SMALLEST_BLOCK, _MOST_BLOCKS)
    if count < 2:
        return values_in(window) if shard else law(flat_positions(like), key, like.dtype, **attrs)
    size = max(like.shape)
    axis, step = like.shape.index(size), math.ceil(size / count)
    blocks = [
        window._replace(
            start=replaced(window.start, axis, window.start[axis] + start),
            shape=replaced(like.shape, axis, min(step, size - start)),
        )
        for start in range(0, size, step)
    ]
    return concat(*map(values_in, blocks), axis=axis)


def share_rules(op: Composite[Value], law: Law) -> None:
    """Each rank draws its own shard. Nothing has a gradient, since a key is an integer."""

    @op.sharding
    def _(like: TensorType, key: TensorType, **_: Any) -> list[Signature]:
        return [*broadcast_splits(like, key), Signature((P, B), (B,))]

    @op.on_shard
    def _(shard: Shard, like: Value, key: Value, **attrs: Any) -> Value:
        return drawn(law, like, key, shard, **attrs)

    op.vjp("key")(zero_gradient)
