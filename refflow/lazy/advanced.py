"""`flow.advanced`: between one blob on a placement and a blob for each of its devices."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from refflow.core.context import context, using
from refflow.core.sharding import B, P, Sbp, split
from refflow.lazy.framework.blob import Blob, MirroredBlob
from refflow.lazy.framework.devices import each_device, joined, pieces_of
from refflow.lazy.framework.session import current_placement
from refflow.lazy.framework.tracing import checked, emit
from refflow.ops.shape.shaping import identity


def _divided(name: str, x: Blob, sbp: Sbp) -> tuple[Blob, ...]:
    cut = partial(pieces_of, placement=current_placement(), sbp=sbp)
    return tuple(emit(name, cut, [x], moves_inputs=False, is_consistent=True))


def _joined(name: str, xs: Sequence[Blob], sbp: Sbp) -> Any:
    join = partial(joined, placement=current_placement(), sbp=sbp)
    return emit(name, lambda *pieces: join(pieces), xs, moves_inputs=False, is_consistent=True)


def distribute_clone(x: Blob, name: str | None = None) -> tuple[Blob, ...]:
    return _divided("distribute_clone", x, B)


def distribute_split(x: Blob, axis: int = 0, name: str | None = None) -> tuple[Blob, ...]:
    return _divided("distribute_split", x, split(axis))


def distribute_add(xs: Sequence[Blob], name: str | None = None) -> Any:
    return _joined("distribute_add", xs, P)


def distribute_concat(xs: Sequence[Blob], axis: int = 0, name: str | None = None) -> Any:
    return _joined("distribute_concat", xs, split(axis))


def distribute_map(xs: Blob | Sequence[Blob], f: Callable[..., Any], axis: int = 0) -> Any:
    """Applies `f` on each device to its slices, and joins what it returns."""
    slices = [distribute_split(x, axis) for x in ([xs] if isinstance(xs, Blob) else xs)]
    results = []
    for device, *own in zip(each_device(current_placement()), *slices, strict=True):
        with using(placement=device):
            results.append(f(*own))
    if isinstance(results[0], Blob):
        return distribute_concat(results, axis)
    return tuple(distribute_concat(parts, axis) for parts in zip(*results, strict=True))


def cast_to_current_logical_view(x: Blob) -> Any:
    is_current = isinstance(checked(x), MirroredBlob) == context.is_mirrored
    return x if is_current else emit("identity", identity, [x], carries_integers=True)
