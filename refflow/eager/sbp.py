"""`flow.sbp`."""

from collections.abc import Sequence

from refflow.core import sharding
from refflow.core.sharding import B, P, Sbp


class sbp:
    def __init__(self, value: Sbp) -> None:
        self.value = value

    def __call__(self) -> "sbp":
        """Older programs write `flow.sbp.broadcast()`."""
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, sbp) and self.value == other.value

    def __hash__(self) -> int:
        return hash(self.value)

    def __repr__(self) -> str:
        if self.value.axis is not None:
            return f"oneflow.sbp.split(dim={self.value.axis})"
        return "oneflow.sbp.broadcast" if self.value == B else "oneflow.sbp.partial_sum"


broadcast, partial_sum = sbp(B), sbp(P)


def split(dim: int | None = None, *, axis: int = 0) -> sbp:
    return sbp(sharding.split(int(axis if dim is None else dim)))


def per_axis(given: sbp | Sequence[sbp]) -> tuple[Sbp, ...]:
    """One SBP or several, as the core's."""
    if isinstance(given, sbp):
        return (given.value,)
    items = given if isinstance(given, Sequence) else [given]
    if not all(isinstance(item, sbp) for item in items):
        raise TypeError(f"sbp must be a flow.sbp or a sequence of them, not {given!r}")
    return tuple([item.value for item in items])
