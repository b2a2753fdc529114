"""`flow.distribute`, and the casts between SBPs."""

from collections.abc import Sequence
from typing import Any

from refflow.core import sharding
from refflow.core.errors import DistributionError
from refflow.core.sharding import B, Sbp, parse_sbp
from refflow.core.value import Value
from refflow.dist.layout import Layout
from refflow.lazy import scope
from refflow.lazy.framework.blob import Blob
from refflow.lazy.framework.devices import brought
from refflow.lazy.framework.tracing import emit
from refflow.lazy.framework.variables import either_spelling
from refflow.ops.shape.shaping import identity
from refflow.runtime.relayout import to_layout

split = sharding.split
mirrored_strategy, mirrored_strategy_enabled = scope.mirrored_view, scope.mirrored_view_enabled
consistent_strategy = scope.consistent_view
consistent_strategy_enabled = scope.consistent_view_enabled


def broadcast() -> Sbp:
    return B


def auto() -> None:
    """No wish: the op chooses."""


def assert_is_valid_distribute(distribute: object) -> None:
    if distribute is not None and not isinstance(distribute, Sbp):
        raise DistributionError(f"{distribute!r} is not distribute.split, broadcast or auto")


def _cast(name: str, blob: Blob, sbp: Sequence[str] | None, grad_sbp: Any) -> Any:
    """`grad_sbp` may be a function of the input's layout."""
    placement = scope.current_placement()

    def cast(x: Value) -> Value:
        x = x if sbp else brought(x, placement, blob.distribute)
        gradient = grad_sbp(x.layout) if callable(grad_sbp) else grad_sbp
        y = to_layout(x, Layout.of(placement, sbp) if sbp else x.layout, gradient)
        return identity(x) if y is x else y

    return emit(name, cast, [blob], moves_inputs=False, is_consistent=True)


def parallel_cast(
    input: Blob,
    name: str | None = None,
    distribute: Sbp | None = None,
    gradient_distribute: Sbp | None = None,
) -> Any:
    assert_is_valid_distribute(distribute)
    assert_is_valid_distribute(gradient_distribute)

    def gradient(layout: Layout) -> list[Sbp] | None:
        return None if gradient_distribute is None else [gradient_distribute] * len(layout.sbp)

    axes = len(scope.current_placement().mesh)
    return _cast("parallel_cast", input, [distribute] * axes if distribute else None, gradient)


def hierarchical_parallel_cast(
    input: Blob,
    nd_sbp: Sequence[str] | None = None,
    grad_mode: str | None = None,
    grad_nd_sbp: Sequence[str] | None = None,
    name: str | None = None,
    parallel_distribution: Sequence[str] | None = None,
    grad_parallel_distribution: Sequence[str] | None = None,
) -> Any:
    """The gradient returns as the input lay ("restore"), as it arrives, or as `grad_nd_sbp`."""
    nd_sbp = either_spelling(nd_sbp, parallel_distribution)
    grad_nd_sbp = either_spelling(grad_nd_sbp, grad_parallel_distribution)
    modes = {
        "restore": lambda layout: [B if sbp is sharding.P else sbp for sbp in layout.sbp],
        "identity": None,
        "manual": [parse_sbp(sbp) for sbp in grad_nd_sbp or ()],
    }
    mode = grad_mode or "restore"
    if mode not in modes or (mode == "manual" and not grad_nd_sbp):
        raise DistributionError(
            f"grad_mode is 'restore', 'identity', or 'manual' with a grad_nd_sbp, not {mode!r}"
        )
    return _cast("hierarchical_parallel_cast", input, list(nd_sbp or ()), modes[mode])
