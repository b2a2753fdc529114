"""Boxing that a program asks for: an op that graphs record and gradients pass through."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from refflow.core.op import Attrs, Op
from refflow.core.sharding import Sbp
from refflow.core.traits import FOLLOWS
from refflow.core.value import Value
from refflow.dist.layout import Layout, Placement
from refflow.runtime.movement import box
from refflow.runtime.sharded import choice_for, common_placement

Sbps = tuple[str, ...]


class Relayout(Op[Value]):
    """An op whose formula moves shards. It is no part of the op set that backends compute."""


@partial(Relayout, precision=FOLLOWS)
def relayout(
    x: Value,
    *,
    device: str,
    ranks: tuple[int, ...],
    mesh: tuple[int, ...],
    sbp: Sbps,
    grad_sbp: Sbps | None = None,
) -> Value:
    """x on another placement, or under other SBPs. A local x counts as held by every rank.

    The gradient returns to the placement of x as `grad_sbp`. By default it keeps the SBP with
    which it arrives, or takes that of x if the two meshes differ in their number of axes.
    """
    if grad_sbp is not None and x.layout is not None:
        Layout.of(x.layout.placement, grad_sbp).check_fits(x.shape)
    return box(x, Layout.of(Placement(device, ranks, mesh), sbp))


@relayout.vjp("x")
def relayout_gradient(dy: Value, x_layout: Layout | None, grad_sbp: Sbps | None) -> Value:
    if x_layout is None:
        return dy
    if grad_sbp is not None:
        return to_layout(dy, Layout.of(x_layout.placement, grad_sbp))
    if dy.layout is None:
        return dy
    is_alike = len(dy.layout.sbp) == len(x_layout.sbp)
    return to_layout(dy, Layout(x_layout.placement, dy.layout.sbp) if is_alike else x_layout)


def to_layout(x: Value, layout: Layout | None, grad_sbp: Sequence[Sbp] | None = None) -> Value:
    """Without a layout, as for the place of a local tensor, x stays as it is."""
    if layout is None or (x.layout == layout and grad_sbp is None):
        return x
    gradient = None if grad_sbp is None else tuple(grad_sbp)
    return relayout(x, **layout.placement._asdict(), sbp=layout.sbp, grad_sbp=gradient)


def aligned(op: Op[Any], inputs: Sequence[Value], attrs: Attrs) -> tuple[Value, ...]:
    """The global inputs, boxed to the signature that the op takes for them."""
    placement, wanted = common_placement(inputs), choice_for(op, inputs, attrs).winner.inputs
    return tuple(
        x if x.layout is None else to_layout(x, Layout(placement, sbp))
        for x, sbp in zip(inputs, wanted, strict=True)
    )
