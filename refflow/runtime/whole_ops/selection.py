"""`top_k` without sorting whole rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refflow.core.dtypes import bool_, int64
from refflow.core.op import Attrs, Op
from refflow.core.value import TensorType, Value
from refflow.engines.shortcuts import LARGE
from refflow.ops.index.indexing import gather_along
from refflow.ops.index.ordering import argsort, top_k
from refflow.runtime.whole_ops.way import Types, Way, as_result, widened


def _picks_few(types: Types, attrs: Attrs) -> bool:
    x, k = types[0], attrs["k"]
    is_argmax = k == 1 and attrs["largest"]
    is_few = 0 < 16 * k <= x.shape[attrs["axis"]]
    return is_few and not is_argmax and x.size >= LARGE and x.dtype is not bool_


def _top_k(inputs: Sequence[Value], types: Types, attrs: Attrs) -> tuple[Value, Value] | None:
    """Sorts only the elements that are not beaten by the k-th of their row."""
    (x,), k, axis, largest = inputs, attrs["k"], attrs["axis"], attrs["largest"]
    rows = np.ascontiguousarray(np.moveaxis(widened(x), axis, -1))
    size = rows.shape[-1]
    at = size - k if largest else k - 1
    last = np.partition(rows, at)[..., at, None]
    places = np.flatnonzero(~(rows < last if largest else rows > last))
    if 4 * places.size > x.size:  # most of them tie
        return None
    starts = np.searchsorted(places, np.arange(0, x.size, size))
    places = places[argsort.formula(rows.take(places), axis=0, descending=largest)]
    places = places[np.argsort(places // size, kind="stable")]
    found = (places[starts[:, None] + np.arange(k)] % size).reshape(*rows.shape[:-1], k)
    index = as_result(np.moveaxis(found, -1, axis), TensorType(types[-1].shape, int64))
    return gather_along(x, index, axis=axis), index


WAYS: dict[Op[Any], Way] = {top_k: Way(_picks_few, _top_k, keeps_gradients=True)}
