"""`x[index]` and `x[index] = value`."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from refflow.core import dtypes
from refflow.core.context import context
from refflow.core.errors import DistributionError, OpError, RangeError
from refflow.core.value import Shape, Value
from refflow.eager.base import Tensor, check_alike, in_place
from refflow.eager.base.promotion import as_operand
from refflow.eager.functions.creation import numbers_as
from refflow.ops import logic
from refflow.ops._shapes import broadcast_shapes
from refflow.ops.index import selection
from refflow.ops.index.indexing import checked_index
from refflow.ops.shape import shaping
from refflow.runtime import host, views
from refflow.runtime.pieces import of_first_rank
from refflow.runtime.relayout import to_layout
from refflow.runtime.views import Pick, Reshape, Slice, Step, Transpose


class _Picker(NamedTuple):
    """Positions in `width` neighbouring axes, taken as one. The first of them is `axis`."""

    axis: int
    width: int
    positions: Value


def refuse_in_graph(name: str) -> None:
    if context.trace is not None:
        raise OpError(f"the shape of {name} depends on values, which a graph does not have")


def _items(index: Any) -> tuple[Any, ...]:
    """As in OneFlow, a short list that holds more than numbers stands for a tuple."""
    if index.__class__ is tuple:
        return index
    nested = (Sequence, slice, type(...), type(None), Tensor, np.ndarray)
    is_short = isinstance(index, list) and len(index) < 32
    if isinstance(index, tuple) or (is_short and any(_is_nested(x, nested) for x in index)):
        return tuple(index)
    return (index,)


def _is_nested(item: Any, kinds: tuple[type, ...]) -> bool:
    return isinstance(item, kinds) and getattr(item, "ndim", None) != 0


def _normal(item: Any, input: Tensor) -> Any:
    """An int, a slice, None, the ellipsis, or a value of integers or of truth values."""
    if item.__class__ in (int, slice) or item is None or item is ...:
        return item
    if isinstance(item, Tensor):
        if item.is_global and input.is_local:
            raise DistributionError("a local tensor cannot be indexed by a global one")
        value = item.value
    elif isinstance(item, np.integer):
        return int(item)
    else:
        array = np.asarray(item)
        if array.dtype.kind not in "biu" and array.size:
            raise RangeError(
                "only integers, slices (`:`), ellipsis (`...`), None and integer or bool "
                f"tensors are valid indices, not {item!r}"
            )
        is_bare = not array.size and not isinstance(item, np.ndarray)
        value = host.from_numpy(array, dtypes.int64 if is_bare else None)
    if value.dtype.is_floating_point:
        raise RangeError("tensors used as indices must be of integers or of bool")
    if input.is_global and value.layout is None:
        value = of_first_rank(value, input._held.layout.placement)
    is_mask = value.dtype in (dtypes.bool_, dtypes.uint8)
    if isinstance(item, Tensor) and not (is_mask or value.ndim or context.trace is not None):
        return host.to_numpy(value).item()
    return shaping.as_dtype(value, dtypes.bool_ if is_mask else dtypes.int64)


def _axes_taken(item: Any) -> int:
    if item.__class__ is Value and item.dtype is dtypes.bool_:
        return item.ndim
    return item is not None and item is not ...


def _span(item: slice, size: int) -> range:
    try:
        if item.step is not None and operator.index(item.step) <= 0:
            raise OpError("Step must be greater than zero; see flow.flip")
        return range(*item.indices(size))
    except TypeError:
        raise OpError(f"the bounds of a slice must be integers, not {item}") from None


def _picker(item: Value, sizes: Shape, axis: int) -> _Picker:
    if item.dtype is not dtypes.bool_:
        counted = logic.where(item < 0, item + sizes[0], item)
        # An index that stays negative is reported as it was given.
        return _Picker(axis, 1, logic.where(counted < 0, item, counted))
    if item.shape != sizes:
        raise RangeError(f"a mask of shape {item.shape} does not match the sizes {sizes}")
    refuse_in_graph("a selection by a mask")
    return _Picker(axis, len(sizes) or 1, selection.flat_nonzero(item))


def _steps(input: Tensor, index: Any) -> tuple[list[Step], Shape]:
    """The steps to the indexed elements, and their shape. Only the last step can be a `Pick`."""
    shape = input._held.type.shape
    items = [_normal(item, input) for item in _items(index)]
    spare = len(shape) - sum(map(_axes_taken, items))
    if spare < 0:
        raise RangeError(f"Too many indices for tensor of dimension {len(shape)}")
    spans: list[range] = []
    kept: list[int] = []
    pickers = []
    for item in [*items, ...]:
        axis = len(spans)
        if item.__class__ is int:
            if not -shape[axis] <= item < shape[axis]:
                raise RangeError(
                    f"index out of range: {item} is out of bounds for dimension {axis} with size "
                    f"{shape[axis]}"
                )
            spans.append(range(item % shape[axis], item % shape[axis] + 1))
        elif item.__class__ is slice:
            spans.append(_span(item, shape[axis]))
            kept.append(len(spans[-1]))
        elif item is None:
            kept.append(1)
        else:
            sizes = shape[axis : axis + (spare if item is ... else _axes_taken(item))]
            if item is ...:
                spare = 0
            else:
                pickers.append(_picker(item, sizes, len(kept)))
            spans += map(range, sizes)
            kept += sizes or [1] * (item is not ...)
    sizes, result = tuple(map(len, spans)), tuple(kept)
    steps: list[Step] = []
    if sizes != shape:
        steps.append(Slice(tuple([s.start for s in spans]), sizes, tuple([s.step for s in spans])))
    if result != sizes:
        steps.append(Reshape(result))
    return _picking(steps, result, pickers) if pickers else (steps, result)


def _picking(steps: list[Step], shape: Shape, pickers: list[_Picker]) -> tuple[list[Step], Shape]:
    """The picked axes give way to the indices' shape: in place if they adjoin, or else in front."""
    axes = [axis for picker in pickers for axis in range(picker.axis, picker.axis + picker.width)]
    others = [axis for axis in range(len(shape)) if axis not in axes]
    first = axes[0]
    if axes[-1] - first >= len(axes):
        first = 0
        steps.append(Transpose((*axes, *others)))
    try:
        picked = broadcast_shapes(*(picker.positions.shape for picker in pickers))
    except OpError:
        shapes = ", ".join(str(picker.positions.shape) for picker in pickers)
        raise RangeError(f"indices of shapes {shapes} do not broadcast together") from None
    positions = None
    for axis, width, inner in pickers:
        size = math.prod(shape[axis : axis + width])
        if math.prod(picked):
            if not size:
                raise RangeError("index is out of bounds for dimension with size 0")
            inner = checked_index(inner, size=size)
        positions = inner if positions is None else positions * size + inner
    assert positions is not None
    rest = [shape[axis] for axis in others]
    result = (*rest[:first], *positions.shape, *rest[first:])
    return [*steps, Pick(first, len(axes), positions)], result


def _getitem(self: Tensor, index: Any) -> Tensor:
    steps, _ = _steps(self, index)
    if steps and steps[-1].__class__ is Pick:
        return self.wrap(views.read(self._glimpse(), steps))
    return self.view_by(*steps)


def _setitem(self: Tensor, index: Any, source: Any) -> None:
    if isinstance(source, np.ndarray | list | tuple):
        value = numbers_as(source, self.dtype, self._held.layout)
    else:
        if isinstance(source, Tensor):
            check_alike(self, source)
        value = as_operand(source, self.dtype)
    if value.layout is not None and value.layout.placement != self._held.layout.placement:
        value = to_layout(value, self._held.layout.placement.broadcast())  # as OneFlow does
    is_mask = isinstance(index, Tensor) and index.dtype is dtypes.bool_
    if is_mask and not value.ndim and index.shape == self.shape[: index.ndim]:
        # No shape depends on the data this way, so it can be traced, and shards stay in place.
        _fill_where(self, _normal(index, self), value)
        return
    steps, shape = _steps(self, index)
    if value.shape != shape or value.is_literal:
        lead = value.ndim - len(shape)
        if lead > 0 and set(value.shape[:lead]) == {1}:
            value = shaping.reshape(value, shape=value.shape[lead:])
        value = shaping.broadcast_to(value, shape=shape)
    self.assign(value, steps)


@in_place
def _fill_where(input: Tensor, mask: Value, fill: Value) -> Tensor:
    mask = shaping.reshape(mask, shape=mask.shape + (1,) * (input.ndim - mask.ndim))
    return input.wrap(logic.where(mask, fill, input.value))


def _slices(bounds: Sequence[Sequence[int | None]]) -> tuple[slice, ...]:
    return tuple(slice(*bound) for bound in bounds)


def slice_(input: Tensor, slice_tup_list: Sequence[Sequence[int | None]]) -> Tensor:
    return input[_slices(slice_tup_list)].clone()


def slice_update(
    input: Tensor, update: Tensor, slice_tup_list: Sequence[Sequence[int | None]]
) -> Tensor:
    input[_slices(slice_tup_list)] = update
    return input


class IndexingMethods:
    __getitem__ = _getitem
    __setitem__ = _setitem
