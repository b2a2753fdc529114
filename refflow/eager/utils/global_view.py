"""`flow.utils.global_view`: nested tensors made global or local, and a default placement."""

import pickle
import types
import warnings
from dataclasses import dataclass
from typing import Any

from refflow.core.context import context, using
from refflow.core.errors import DistributionError
from refflow.core.trees import map_leaves
from refflow.dist.world import world
from refflow.eager.functions.creation import empty
from refflow.eager.tensors import Tensor
from refflow.eager.tensors.trees import map_tensors, tensors_in


def to_global(
    input: Any,
    placement: Any = None,
    sbp: Any = None,
    warn_on_non_tensor_leaf: bool = True,
    **kwargs: Any,
) -> Any:
    """`sbp` may be a function of the whole input and one tensor.

    A rank outside the placement may give None, and gets the nesting of the first rank inside.
    """
    if placement is not None and world().size > 1:
        input = _with_agreed_nesting(input, placement.value.ranks)

    def convert(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            if warn_on_non_tensor_leaf and leaf is not None:
                warnings.warn(f"to_global leaves a {type(leaf).__name__} as it is", stacklevel=1)
            return leaf
        own = sbp(input, leaf) if isinstance(sbp, types.FunctionType) else sbp
        options = kwargs if leaf.is_global else kwargs | {"grad_sbp": None}
        return leaf.to_global(placement, own, **options)

    return map_leaves(convert, input)


@dataclass
class _Elsewhere:
    """Stands for a tensor that another rank holds."""

    ndim: int


def _with_agreed_nesting(input: Any, ranks: tuple[int, ...]) -> Any:
    transport = world()
    if len(ranks) == transport.size or any(x.is_global for x in tensors_in(input)):
        return input
    outline = from_rank(ranks[0], map_tensors(lambda x: _Elsewhere(x.ndim), input), "to_global")
    if transport.rank in ranks:
        return input
    return map_leaves(lambda x: empty((0,) * x.ndim) if isinstance(x, _Elsewhere) else x, outline)


def from_rank(rank: int, own: Any, purpose: str) -> Any:
    """That rank's Python object, on every rank of this program."""
    transport = world()
    note = pickle.dumps(own).hex() if transport.rank == rank else None
    notes = transport.share(tuple(range(transport.size)), purpose, note)
    return own if transport.rank == rank else pickle.loads(bytes.fromhex(notes[rank]))


def to_local(input: Any, *, copy: bool = False) -> Any:
    return map_tensors(lambda x: x.to_local(copy=copy) if x.is_global else x, input)


class global_mode(using):
    """Inside, tensors that are made without a placement get this one."""

    def __init__(self, enabled: bool, placement: Any = None, sbp: Any = None) -> None:
        if enabled and (placement is None or sbp is None):
            raise DistributionError("global_mode needs both a placement and an sbp")
        super().__init__(default_layout=(placement, sbp) if enabled else None)


class current_global_mode:
    def __init__(self) -> None:
        self._default = context.default_layout

    @property
    def is_enabled(self) -> bool:
        return self._default is not None

    @property
    def placement(self) -> Any:
        return self._enabled()[0]

    @property
    def sbp(self) -> tuple[Any, ...]:
        sbp = self._enabled()[1]
        return tuple(sbp) if isinstance(sbp, list | tuple) else (sbp,)

    def _enabled(self) -> tuple[Any, Any]:
        if self._default is None:
            raise DistributionError("global mode is not enabled, so it has no placement or sbp")
        return self._default
