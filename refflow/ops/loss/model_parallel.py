"""Classifiers whose classes are split over ranks. Only a few numbers per example cross them."""

from refflow.core.cases import Case, Cases, Extent, given, indices, uniform
from refflow.core.dtypes import bool_, int32, int64
from refflow.core.errors import require
from refflow.core.op import composite
from refflow.core.sharding import B, P, Shard, Signature, Window, split
from refflow.core.traits import FLOAT32, Family, Like
from refflow.core.value import TensorType, Value
from refflow.ops._checks import refuse_where
from refflow.ops.elementwise.elementary import acos, cos, exp, log
from refflow.ops.index.indexing import gather, localized, segment_sum
from refflow.ops.index.ordering import argsort
from refflow.ops.logic import equal, where
from refflow.ops.loss.class_losses import sparse_softmax_cross_entropy
from refflow.ops.nn.per_rank import laid_out_as, own_gather, own_max
from refflow.ops.random import random_bits
from refflow.ops.reductions import reduce_max, reduce_sum
from refflow.ops.reductions.scans import cumsum
from refflow.ops.shape.positions import iota
from refflow.ops.shape.shaping import as_dtype, full_like, stop_gradient, with_unit_axes
from refflow.ops.shape.slicing import narrow

_FAMILY = Family("model_parallel", FLOAT32)


def _all_of(x: Value) -> Window:
    return Window((0,) * x.ndim, x.shape, x.shape)


def _label_mask_in(window: Window, labels: Value) -> Value:
    require(window.shape and labels.shape == window.shape[:-1], "it needs one label per row")
    columns, _ = localized(labels, window, -1)
    return equal(with_unit_axes(columns, -1), iota(size=window.shape[-1]))


@composite(family=_FAMILY, axes="*rows classes, *rows -> *rows classes")
def label_mask(like: Like, labels: Value) -> Value:
    """Whether each class, along the last axis of `like`, is its row's label. It is split alike."""
    return _label_mask_in(_all_of(like), labels)


label_mask.shards_by_axes()


@label_mask.on_shard
def label_mask_on_shard(shard: Shard, like: Value, labels: Value) -> Value:
    return _label_mask_in(shard.inputs[0], labels)


@label_mask.cases
def label_mask_cases(n: Extent) -> Cases:
    yield Case("rows", uniform(n(5), n(6)), indices(n(5), below=n(6)))


@composite(family=_FAMILY, axes="*rows [classes], *rows -> *rows", widens=True)
def distributed_sparse_softmax_cross_entropy(logits: Value, labels: Value) -> Value:
    """-log(softmax(logits)[label]), computed where the classes along the last axis lie.

    Of each row, only the largest logit, the sum of exponentials and the label's logit move.
    """
    is_label = label_mask(logits, labels)
    ranks = 1 if logits.layout is None else len(logits.layout.placement.ranks)
    largest = reduce_max(own_max(stop_gradient(logits), copies=ranks), axes=(-1,), keepdims=True)
    shifted = logits - largest
    total = reduce_sum(exp(shifted), axes=(-1,))
    return log(total) - reduce_sum(where(is_label, shifted, 0), axes=(-1,))


@distributed_sparse_softmax_cross_entropy.variant
def distributed_sparse_softmax_cross_entropy_variant(logits: Value, labels: Value) -> Value | None:
    """On one device, a library has the plain loss, which rounds its logarithms."""
    is_plain = logits.dtype.is_half and logits.layout is None
    return sparse_softmax_cross_entropy(logits, labels) if is_plain else None


@distributed_sparse_softmax_cross_entropy.cases
def distributed_sparse_softmax_cross_entropy_cases(n: Extent) -> Cases:
    yield Case("rows", uniform(n(5), n(7)), indices(n(5), below=n(7)))
    yield Case("sequence", uniform(n(2), n(3), n(4)), indices(n(2), n(3), below=n(4)).of(int32))
    far_apart = given([[500, -500, 0], [-300, -298, -299]])
    yield Case("large-logits", far_apart, given([1, 0], int64)).at_kink()
    yield Case("label-past-the-end", uniform(2, 3), given([0, 3], int64)).refused()


def _with_margin(x: Value, is_label: Value, m1: float, m2: float, m3: float) -> Value:
    cosine = reduce_sum(where(is_label, x, 0), axes=(-1,), keepdims=True)
    return where(is_label, cos(acos(cosine) * m1 + m2) - m3, x)


@composite(family=_FAMILY, axes="*rows classes, *rows -> *rows classes", widens=True)
def combined_margin_loss(
    x: Value, labels: Value, *, m1: float = 1.0, m2: float = 0.0, m3: float = 0.0
) -> Value:
    """The cosines x, with cos(m1 * acos(x) + m2) - m3 in place of each row's label's."""
    return _with_margin(x, label_mask(x, labels), m1, m2, m3)


combined_margin_loss.shards_by_axes()


@combined_margin_loss.on_shard
def combined_margin_loss_on_shard(shard: Shard, x: Value, labels: Value, **margins: float) -> Value:
    wide = as_dtype(x, x.dtype.accumulator)
    return as_dtype(_with_margin(wide, _label_mask_in(shard.inputs[0], labels), **margins), x.dtype)


@combined_margin_loss.cases
def combined_margin_loss_cases(n: Extent) -> Cases:
    x, labels = uniform(n(5), n(7), low=-0.9, high=0.9), indices(n(5), below=n(7))
    yield Case("all-margins", x, labels, m1=1.25, m2=0.3, m3=0.2)
    yield Case("others-at-one", given([[1, 0.5, -1]]), given([1], int32), m2=0.5).at_kink()
    yield Case("label-past-the-end", uniform(2, 3), given([0, 3], int64)).refused()


def _chosen(classes: Window, kept: Window, labels: Value, key: Value) -> tuple[Value, Value]:
    """Of the labels that other shards hold, the new numbers are zero."""
    held, count = classes.shape[0], kept.shape[0]
    require(labels.ndim == 1, "the labels must be a vector")
    require(0 <= count <= held, "there are more samples than classes")
    index, is_held = localized(labels, classes, 0)
    index = where(is_held, index, held)
    is_named = as_dtype(segment_sum(full_like(index, 1), index, size=held + 1), bool_)
    places = where(is_held, gather(cumsum(as_dtype(is_named, int64), axis=0) - 1, index), -1)
    refuse_where(places >= count, f"the labels name more classes than the {count} a rank keeps")
    own = iota(size=held) + classes.start[0]
    turns = where(narrow(is_named, 0, 0, held), own - 2**62, random_bits(own, key, count=53))
    chosen = gather(own, narrow(argsort(turns), 0, 0, count))
    places = where(is_held, places + kept.start[0], 0)
    return as_dtype(places, labels.dtype), as_dtype(chosen, labels.dtype)


@composite(family=_FAMILY, axes="classes *_, [batch], *_ -> batch, samples", is_rank_dependent=True)
def partial_fc_classes(
    like: Like, labels: Value, key: Value, *, samples: int
) -> tuple[Value, Value]:
    """Chooses `samples` rows of `like`: those that the labels name, in order, then random ones.

    It gives each label's place among them, and the rows' numbers. If the rows are split, each rank
    chooses its share from its own.
    """
    require(like.ndim, "there must be a row for each class")
    return _chosen(_all_of(like), Window((0,), (samples,), (samples,)), labels, key)


@partial_fc_classes.sharding
def partial_fc_classes_sharding(*inputs: TensorType, samples: int) -> list[Signature]:
    return [Signature((split(0), B, B), (P, split(0)))]


@partial_fc_classes.on_shard
def partial_fc_classes_on_shard(
    shard: Shard, like: Value, labels: Value, key: Value, *, samples: int
) -> tuple[Value, Value]:
    return _chosen(shard.inputs[0], shard.outputs[1], labels, key)


@composite(
    family=_FAMILY,
    axes="classes [*width], [batch], *_ -> batch, samples, samples *width",
    is_rank_dependent=True,
)
def partial_fc_sample(
    weight: Value, labels: Value, key: Value, *, samples: int
) -> tuple[Value, Value, Value]:
    """The results of `partial_fc_classes`, and those rows of the weight. No row changes rank."""
    places, chosen = partial_fc_classes(weight, labels, key, samples=samples)
    return places, chosen, own_gather(laid_out_as(weight, chosen), chosen)


@partial_fc_classes.cases
@partial_fc_sample.cases
def partial_fc_cases(n: Extent) -> Cases:
    weight, labels, key = uniform(12, n(3)), given([7, 2, 7, 11], int32), given(20, int64)
    yield Case("only-the-labels", weight, labels, key, samples=3)
    yield Case("with-others", weight, labels, key, samples=6)
    yield Case("too-few-samples", weight, labels, key, samples=2).refused()
