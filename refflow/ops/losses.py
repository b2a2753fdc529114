"""Losses. Each gives one value per example; the caller reduces them."""

from refflow.core.cases import Case, Cases, Extent, given, indices, uniform
from refflow.core.dtypes import int32, int64
from refflow.core.errors import require
from refflow.core.op import composite
from refflow.core.sharding import WHOLE, Signature, splits
from refflow.core.value import TensorType, Value
from refflow.ops.indexing import gather_along
from refflow.ops.shaping import reshape, with_unit_axes
from refflow.ops.softmax import log_softmax


@composite(widens=True)
def sparse_softmax_cross_entropy(logits: Value, labels: Value) -> Value:
    """-log(softmax(logits)[label]), with the classes along the last axis."""
    require(logits.ndim and labels.shape == logits.shape[:-1], "it needs one label per row")
    picked = gather_along(log_softmax(logits), with_unit_axes(labels, -1), axis=-1)
    return -reshape(picked, shape=labels.shape)


@sparse_softmax_cross_entropy.sharding
def _(logits: TensorType, labels: TensorType) -> list[Signature]:
    rows = range(labels.ndim)
    return splits([[*rows, WHOLE], rows], rows)


@sparse_softmax_cross_entropy.cases
def _(n: Extent) -> Cases:
    yield Case("rows", uniform(n(5), n(6)), indices(n(5), below=n(6)))
    yield Case("sequence", uniform(n(2), n(3), n(4)), indices(n(2), n(3), below=n(4)).of(int32))
    yield Case("large-logits", given([[500, -500], [300, 298]]), given([1, 0], int64)).at_kink()
    yield Case("label-past-the-end", uniform(2, 3), given([0, 3], int64)).refused()
