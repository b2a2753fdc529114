"""Each random op's values against the law that it names. The keys are fixed."""

import itertools

import numpy as np
import pytest
from scipy import stats
from support.large import as_if_large
from support.shards import as_global

from refflow.core import autodiff
from refflow.core.dtypes import int64
from refflow.core.sharding import split
from refflow.core.value import literal
from refflow.dist.layout import Layout, Placement
from refflow.ops import random
from refflow.runtime.host import from_numpy, to_numpy

COUNT, KEY, LEVEL = 20_000, literal(11, int64), 1e-3
WEIGHTS = np.array([1.0, 0.0, 5.0, 2.0])


def draw(op, x, **attrs):
    return to_numpy(op(from_numpy(x), KEY, **attrs))


def assert_frequencies(outcomes, weights):
    counts = np.bincount(outcomes.ravel().astype(int), minlength=len(weights))
    possible = np.asarray(weights) > 0
    assert not counts[~possible].any()
    expected = np.asarray(weights)[possible] / np.sum(weights) * outcomes.size
    assert stats.chisquare(counts[possible], expected).pvalue > LEVEL


def test_truncated_normal():
    sample = draw(random.truncated_normal, np.zeros(COUNT), low=-0.5, high=2.0)
    assert stats.kstest(sample, stats.truncnorm(-0.5, 2).cdf).pvalue > LEVEL


def test_integers():
    sample = draw(random.random_integers, np.zeros(COUNT, np.int8), low=-3, high=4)
    assert_frequencies(sample + 3, [1] * 7)


def test_permutations():
    orders = list(itertools.permutations(range(3)))
    drawn = (to_numpy(random.random_permutation(literal(key, int64), size=3)) for key in range(600))
    assert_frequencies(np.array([orders.index(tuple(order)) for order in drawn]), [1] * 6)


def test_bernoulli():
    assert_frequencies(draw(random.bernoulli, np.full(COUNT, 0.2)), [0.8, 0.2])


def test_multinomial_with_replacement():
    assert_frequencies(draw(random.multinomial, WEIGHTS, count=COUNT, replacement=True), WEIGHTS)


def test_multinomial_without_replacement():
    first, second = draw(random.multinomial, np.tile(WEIGHTS, (COUNT, 1)), count=2).T
    pairs = np.outer(WEIGHTS / (WEIGHTS.sum() - WEIGHTS), WEIGHTS) * (1 - np.eye(4))
    assert_frequencies(4 * first + second, pairs.ravel())


def test_gumbel_softmax_picks_as_the_softmax_does():
    logits = np.tile(np.log([1.0, 5.0, 2.0]), (COUNT, 1))
    assert_frequencies(draw(random.gumbel_softmax, logits, hard=True).argmax(1), [1, 5, 2])


def test_dropout_keeps_the_mean_and_can_share_its_choice():
    y = draw(random.dropout, np.ones((COUNT, 3)), rate=0.75, shared_axes=(1,))
    assert np.unique(y, axis=0).tolist() == [[0, 0, 0], [4, 4, 4]]
    assert_frequencies(y[:, 0] > 0, [0.75, 0.25])
    assert y.mean() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    "op", [random.random_uniform, random.random_normal, random.truncated_normal]
)
def test_blocks_and_shards_change_no_value(op):
    like = np.zeros((7, 50))
    whole = draw(op, like)
    layout = Layout(Placement.of("cpu", range(6), (2, 3)), (split(1), split(0)))
    with as_if_large():
        sharded = op(autodiff.track(as_global(like, layout, None)), KEY)
        in_blocks = draw(op, like)
    assert sharded.node is None
    assert in_blocks.tolist() == to_numpy(sharded).tolist() == whole.tolist()
