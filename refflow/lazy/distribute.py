"""`flow.distribute`, and the casts between SBPs."""

from collections.abc import Sequence

from refflow.core import sharding
from refflow.core.errors import DistributionError
from refflow.core.sharding import B, Sbp, parse_sbp
from refflow.dist.layout import Layout
from refflow.lazy.blob import Blob, operand
from refflow.lazy.scope import current_placement
from refflow.runtime.relayout import to_layout

split = sharding.split


def broadcast() -> Sbp:
    return B


def auto() -> None:
    """No wish: the op chooses."""


def parallel_cast(
    input: Blob,
    name: str | None = None,
    distribute: Sbp | None = None,
    gradient_distribute: Sbp | None = None,
) -> Blob:
    placement = current_placement()
    if distribute is None:
        x = operand(input)
        layout = x.layout
    else:
        x, layout = input.value, Layout.of(placement, [distribute] * len(placement.mesh))
    if gradient_distribute is None:
        return Blob(to_layout(x, layout))
    return Blob(to_layout(x, layout, [gradient_distribute] * len(x.layout.sbp)))


def hierarchical_parallel_cast(
    input: Blob,
    nd_sbp: Sequence[str],
    grad_mode: str = "restore",
    grad_nd_sbp: Sequence[str] | None = None,
    name: str | None = None,
) -> Blob:
    """The gradient returns as the input lay ("restore"), as it arrives, or as `grad_nd_sbp`."""
    modes = {"restore": input.value.layout.sbp, "identity": None, "manual": grad_nd_sbp}
    if grad_mode not in modes or (grad_mode == "manual" and not grad_nd_sbp):
        raise DistributionError(
            f"grad_mode is 'restore', 'identity', or 'manual' with a grad_nd_sbp, not {grad_mode!r}"
        )
    wanted = modes[grad_mode]
    gradient = None if wanted is None else [parse_sbp(sbp) for sbp in wanted]
    return Blob(to_layout(input.value, Layout.of(current_placement(), nd_sbp), gradient))
