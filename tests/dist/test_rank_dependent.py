"""Ops that differ from one device by design, against references with the same grouping."""

import numpy as np
import pytest
import torch
from support.shards import as_global, join

from refflow.core import autodiff
from refflow.core.errors import OpError
from refflow.core.sharding import B, P, split
from refflow.dist.layout import Layout, Placement
from refflow.ops.loss.model_parallel import (
    combined_margin_loss,
    distributed_sparse_softmax_cross_entropy,
    partial_fc_sample,
)
from refflow.ops.nn.batch_normalization import batch_norm_training, normalization_add_relu
from refflow.ops.nn.convolution import convolve
from refflow.ops.nn.pooling import max_pool
from refflow.runtime.host import from_numpy, shards_of, to_numpy
from refflow.runtime.listening import Listener, listening

S0, S1 = split(0), split(1)
random = np.random.default_rng(0)


def spread(array, mesh, *sbp):
    placement = Placement.of("cpu", range(int(np.prod(mesh))), mesh)
    return autodiff.track(as_global(array, Layout(placement, sbp), random))


def integers(array, mesh, *sbp):
    return spread(np.asarray(array), mesh, *sbp).with_node(None)


def whole(value):
    return join(shards_of(value), value.layout)


class Traffic(Listener):
    """The size of the largest tensor that crossed ranks."""

    largest = 0

    def boxed(self, boxing):
        if boxing.plan.collective != "local":
            self.largest = max(self.largest, boxing.before.size)


def normalized_in_groups(x, gamma, beta, sizes):
    moments = torch.zeros(x.shape[1]).double(), torch.zeros(x.shape[1]).double()
    parts = [
        torch.nn.functional.batch_norm(part, *own, gamma, beta, training=True, momentum=1.0)
        for part, own in zip(x.split(sizes), [moments] + [(None, None)] * 4, strict=False)
    ]
    return torch.cat(parts), *moments


@pytest.mark.parametrize("cotangent_sbp", [S0, S1, B, P])
@pytest.mark.parametrize(
    ("mesh", "sbp", "sizes"),
    [
        ((3,), (S0,), [3, 2, 2]),
        ((3,), (S1,), [3, 2, 2]),
        ((3,), (P,), [3, 2, 2]),
        ((3,), (B,), [7]),
        ((2, 2), (S0, S0), [2, 2, 2, 1]),
        ((2, 2), (B, S0), [4, 3]),
    ],
)
def test_batch_norm_uses_each_ranks_statistics_both_ways(mesh, sbp, sizes, cotangent_sbp):
    arrays = [random.normal(size=shape) for shape in [(7, 4, 3), 4, 4]]
    dy, ddx = random.normal(size=(2, 7, 4, 3))
    theirs = [torch.tensor(array, requires_grad=True) for array in arrays]
    wanted = normalized_in_groups(*theirs, sizes)
    wanted += torch.autograd.grad(wanted[0], theirs, torch.tensor(dy), create_graph=True)
    wanted += torch.autograd.grad(wanted[3], theirs[:2], torch.tensor(ddx))

    ours = [spread(arrays[0], mesh, *sbp), *(spread(a, mesh, *[B] * len(mesh)) for a in arrays[1:])]
    dy, ddx = (spread(a, mesh, *[cotangent_sbp] * len(mesh)).with_node(None) for a in (dy, ddx))
    got = list(batch_norm_training(*ours))
    got += autodiff.gradients([(got[0], dy)], ours, create_graph=True, keep=True)
    got += autodiff.gradients([(got[3], ddx)], ours[:2])
    for own, other in zip(got, wanted, strict=True):
        np.testing.assert_allclose(to_numpy(own), other.detach().numpy(), atol=1e-9)


def test_batch_norm_groups_a_local_batch_alike_in_both_passes():
    x, gamma, dy = random.normal(size=(6, 2)), random.normal(size=2), random.normal(size=(6, 2))
    found = []
    for batch in (autodiff.track(from_numpy(x)), spread(x, (2,), S0)):
        y = batch_norm_training(batch, spread(gamma, (2,), B))[0]
        found.append(
            [to_numpy(z) for z in (y, *autodiff.gradients([(y, from_numpy(dy))], [batch]))]
        )
    np.testing.assert_allclose(*found, atol=1e-12)


def test_batch_norm_allows_an_empty_shard():
    x, addend = random.normal(size=(2, 2, 3, 4))
    inputs = spread(x, (3,), S0), spread(addend, (3,), S0)
    y, mean, _ = normalization_add_relu(*inputs, epsilon=0)
    standardized = (x - x.mean(2, keepdims=True)) / x.std(2, keepdims=True)
    np.testing.assert_allclose(whole(y), np.maximum(standardized + addend, 0), atol=1e-12)
    np.testing.assert_allclose(whole(mean), x[0].mean(1))
    (dx,) = autodiff.gradients([(y, inputs[1].with_node(None))], inputs[:1])
    assert np.isfinite(whole(dx)).all()


def test_a_data_parallel_network_moves_no_activation():
    x = spread(random.normal(size=(8, 2, 6, 6)), (4,), S0)
    weight, gamma = spread(random.normal(size=(3, 2, 3, 3)), (4,), B), spread(np.ones(3), (4,), B)
    pairs = {"kernel": (2, 2), "strides": (2, 2), "pads": ((1, 1),) * 2, "dilations": (1, 1)}
    with listening(traffic := Traffic()):
        y = max_pool(batch_norm_training(convolve(x, weight, gamma), gamma)[0], **pairs)
        dx, dweight, _ = autodiff.gradients([(y, y.with_node(None))], [x, weight, gamma])
    assert traffic.largest <= gamma.size
    assert (dx.layout.sbp, dweight.layout.sbp) == ((S0,), (P,))


@pytest.mark.parametrize(
    ("mesh", "sbp", "label_sbp"), [((4,), (S1,), (B,)), ((2, 2), (S0, S1), (S0, B))]
)
def test_a_split_classifier_moves_only_statistics_of_rows(mesh, sbp, label_sbp):
    cosines, labels = random.uniform(-0.9, 0.9, (8, 51)), random.integers(51, size=8)
    theirs = torch.tensor(cosines, requires_grad=True)
    is_label = torch.nn.functional.one_hot(torch.tensor(labels), 51).bool()
    logits = 64 * torch.where(is_label, torch.cos(torch.acos(theirs) + 0.5), theirs)
    wanted = torch.nn.functional.cross_entropy(logits, torch.tensor(labels), reduction="none")
    wanted.sum().backward()

    x, labels = spread(cosines, mesh, *sbp), integers(labels, mesh, *label_sbp)
    with listening(traffic := Traffic()):
        margined = combined_margin_loss(x, labels, m2=0.5)
        loss = distributed_sparse_softmax_cross_entropy(margined * 64, labels)
        (dx,) = autodiff.gradients([(loss, from_numpy(np.ones(8)))], [x])
    assert traffic.largest <= 8 * 4
    assert dx.layout == x.layout
    np.testing.assert_allclose(to_numpy(loss), wanted.detach().numpy())
    np.testing.assert_allclose(to_numpy(dx), theirs.grad.numpy(), atol=1e-12)


def test_partial_fc_samples_each_ranks_own_classes():
    rows, labels = random.normal(size=(31, 16)), np.array([30, 4, 12, 4, 1, 25])
    weight, drawn = spread(rows, (3,), S0), set()
    for key in range(8):
        with listening(traffic := Traffic()):
            places, classes, sampled = partial_fc_sample(
                weight, integers(labels, (3,), B), from_numpy(key), samples=12
            )
            (gradient,) = autodiff.gradients([(sampled, sampled.with_node(None))], [weight])
        assert traffic.largest == 0
        assert sampled.layout == gradient.layout == weight.layout
        pieces = list(shards_of(classes).values())
        for piece, own in zip(pieces, np.array_split(np.arange(31), 3), strict=True):
            named = np.intersect1d(labels, own)
            assert len(set(piece) & set(own)) == 4
            assert piece[: len(named)].tolist() == named.tolist()
        classes = whole(classes)
        assert classes[whole(places)].tolist() == labels.tolist()
        np.testing.assert_array_equal(whole(sampled), rows[classes])
        np.testing.assert_array_equal(whole(gradient), rows * np.isin(range(31), classes)[:, None])
        drawn.add(tuple(classes))
    assert len(drawn) == 8


def test_partial_fc_refuses_labels_that_crowd_one_rank():
    weight, labels = spread(np.ones((12, 2)), (2,), S0), integers([0, 1, 2], (2,), B)
    with pytest.raises(OpError, match="more classes than the 2 a rank keeps"):
        partial_fc_sample(weight, labels, from_numpy(0), samples=4)
