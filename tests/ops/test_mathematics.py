"""What the goldens cannot show: conventions that backends are free on, and worked references."""

import itertools
import math

import numpy as np
import pytest
import scipy.special
from support.shards import as_global

from refflow.core import autodiff
from refflow.core.errors import OpError
from refflow.core.registry import OPS
from refflow.core.sharding import B, P, split
from refflow.dist.layout import Layout, Placement
from refflow.runtime.host import from_numpy, to_numpy

NAN, INF = math.nan, math.inf


def run(name, *arrays, **attrs):
    operands = [x if np.isscalar(x) else from_numpy(np.asarray(x)) for x in arrays]
    result = OPS[name](*operands, **attrs)
    return tuple(map(to_numpy, result)) if isinstance(result, tuple) else to_numpy(result)


def value_and_gradient(function, x, dy):
    leaf = autodiff.track(from_numpy(np.asarray(x)))
    y = function(leaf)
    (dx,) = autodiff.gradients([(y, from_numpy(np.asarray(dy)))], [leaf])
    return to_numpy(y), to_numpy(dx)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def test_ties_keep_their_order_and_nan_is_largest():
    x = [1.0, NAN, 0.0, 1.0, INF, NAN, 0.0]
    assert run("argsort", x).tolist() == [2, 6, 0, 3, 4, 1, 5]
    assert run("argsort", x, descending=True).tolist() == [1, 5, 4, 0, 3, 2, 6]
    assert run("argmax", x, axis=0) == run("argmin", x, axis=0) == 1
    assert run("top_k", x, k=1)[1].tolist() == [1]
    assert run("searchsorted", [0.0, INF, NAN], [INF, NAN]).tolist() == [1, 2]


def test_each_division_rounds_negative_integers_its_own_way():
    a, b = [7, -7, 7, -7, -8], [2, 2, -2, -2, 2]
    assert run("floor_divide", a, b).tolist() == [3, -4, -4, 3, -4]
    assert run("mod", a, b).tolist() == [1, 1, -1, -1, 0]
    assert run("trunc_divide", a, b).tolist() == [3, -3, -3, 3, -4]
    assert run("fmod", a, b).tolist() == [1, -1, 1, -1, 0]


@pytest.mark.parametrize(
    ("name", "operands", "message"),
    [
        ("mod", ([1, 2], 0), "mod: integer division by zero"),
        ("power", ([2, 3], [1, -1]), "power: an integer cannot be raised to a negative power"),
        ("inverse", ([[1.0, 2.0], [2.0, 4.0]],), "inverse: a matrix is singular"),
        ("bernoulli", ([NAN], 1), r"bernoulli: a probability lies outside \[0, 1\]"),
    ],
)
def test_bad_data_is_refused_with_its_cause(name, operands, message):
    with pytest.raises(OpError, match=message):
        run(name, *operands)


@pytest.mark.parametrize("order", range(4))
def test_polygamma_agrees_with_scipy_on_both_sides_of_zero(order):
    x = np.array([-7.23, -2.2, -0.1, 1e-3, 0.5, 2.5, 17.0, 1e8])
    wanted = scipy.special.polygamma(order, x)
    np.testing.assert_allclose(run("polygamma", x, order=order), wanted, rtol=1e-13)


def test_a_larger_inverse_agrees_with_lapack():
    x = normal(2, 12, 12)
    np.testing.assert_allclose(run("inverse", x), np.linalg.inv(x), atol=1e-11)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ii", [(3, 3)]),
        ("a...b,...c->c...a", [(2, 4, 1, 3), (5, 2)]),
        ("ij,jk,kl,l->i", [(2, 3), (3, 4), (4, 2), (2,)]),
        ("ij,ij->i", [(2, 1), (2, 3)]),
        (",iij->j", [(), (2, 2, 3)]),
        ("Ab, bc", [(2, 0), (0, 3)]),
    ],
)
def test_einsum_agrees_with_numpy(equation, shapes):
    operands = [normal(*shape) for shape in shapes]
    got, wanted = run("einsum", *operands, equation=equation), np.einsum(equation, *operands)
    np.testing.assert_allclose(got, wanted, atol=1e-12, strict=True)


def test_roc_auc_is_the_share_of_pairs_in_order():
    labels, scores = normal(40) > 0, np.round(normal(4, 10)).ravel()
    gaps = scores[labels][:, None] - scores[~labels]
    wanted = np.mean((gaps > 0) + 0.5 * (gaps == 0))
    assert run("roc_auc_score", labels, scores) == pytest.approx(wanted)


def test_layerwise_rates_follow_their_worked_steps():
    weight, zeros = [3.0, 4.0], [0.0, 0.0]
    # The trust ratio is 0.5 * 5 / (1 + 13 + 1.2 * 5) = 1/8, so the rate is 1/4.
    lars = {"epsilon": 1.0, "coefficient": 0.5, "weight_decay": 1.2, "beta": 0.5}
    moved, velocity = run("lars_update", weight, [5.0, -12.0], [2.0, 2.0], 2.0, **lars)
    np.testing.assert_allclose([velocity, moved], [[-0.25, 4], [1.85, 6.8]])
    # Adam's first step is the sign of the gradient, whose norm is the root of 2.
    step = run("lamb_update", weight, [7.0, -2.0], zeros, zeros, 0.1, 0.1, 0.001, epsilon=0.0)
    np.testing.assert_allclose(step[0], [3 - 0.5 / 2**0.5, 4 + 0.5 / 2**0.5])


@pytest.mark.parametrize("sbps", [(B, split(0)), (P, split(1)), (split(0), P), (B, B), (P, P)])
def test_the_global_norm_counts_each_element_once(sbps):
    layout, random = Layout(Placement.of("cpu", range(6), (2, 3)), sbps), np.random.default_rng(0)
    gradients = normal(5, 4), normal(2, 7)
    wanted = math.hypot(*map(np.linalg.norm, gradients))
    spread = [as_global(x, layout, random) for x in gradients]
    first, _, norm = map(to_numpy, OPS["clip_by_global_norm"](*spread, limit=1.0))
    assert norm == pytest.approx(wanted)
    np.testing.assert_allclose(first, gradients[0] / wanted)


def test_ctc_sums_the_paths_that_read_as_the_target():
    log_probs, targets = normal(5, 1, 3), [2, 2, 1]
    total = sum(
        np.exp(log_probs[range(5), 0, path].sum())
        for path in itertools.product(range(3), repeat=5)
        if [label for label, _ in itertools.groupby(path) if label] == targets
    )
    assert run("ctc_loss", log_probs, targets, [5], [3], reduction="sum") == pytest.approx(
        -np.log(total)
    )


def test_the_ctc_surrogate_adds_the_probabilities_of_live_steps():
    log_probs, integers = normal(4, 2, 3), [from_numpy(x) for x in ([1, 2, 1], [4, 3], [2, 1])]

    def gradient(logit_gradient):
        def loss(x):
            return OPS["ctc_loss"](x, *integers, reduction="sum", logit_gradient=logit_gradient)

        return value_and_gradient(loss, log_probs, 1.0)[1]

    added = np.exp(log_probs)
    added[3, 1] = 0
    np.testing.assert_allclose(gradient(True), gradient(False) + added)


def test_fake_quantisation_rounds_to_even_and_passes_its_gradient_unchanged():
    scale, zero_point, dy = from_numpy(np.array([0.5])), from_numpy(np.array([0.0])), normal(5)

    def quantized(x):
        return OPS["fake_quantize"](x, scale, zero_point, bits=3)

    y, dx = value_and_gradient(quantized, [0.25, 0.75, -1.25, 9.0, -9.0], dy)
    assert y.tolist() == [0, 1, -1, 1.5, -2]
    assert dx.tolist() == dy.tolist()


@pytest.mark.parametrize("scheme", ["symmetric", "affine"])
def test_an_observed_grid_moves_no_element_by_more_than_half_a_level(scheme):
    x = np.stack([normal(50), normal(50) + 9, np.zeros(50), np.full(50, 3.0)])
    scale, zero_point = run("min_max_observer", x, bits=4, scheme=scheme, per_layer=False)
    y = run("fake_quantize", x, scale, zero_point, bits=4, scheme=scheme)
    assert (np.abs(y - x) <= scale[:, None] / 2 + 1e-12).all()
    assert 8 <= len(np.unique(y[0])) <= 16


def test_a_hard_gumbel_softmax_has_the_gradient_of_the_soft_one():
    def sampled(hard):
        return value_and_gradient(
            lambda x: OPS["gumbel_softmax"](x, from_numpy(5), hard=hard),
            normal(6, 4),
            normal(24).reshape(6, 4),
        )

    (soft, soft_gradient), (hard, hard_gradient) = sampled(False), sampled(True)
    assert hard.tolist() == np.eye(4)[soft.argmax(1)].tolist()
    assert hard_gradient.tolist() == soft_gradient.tolist()
