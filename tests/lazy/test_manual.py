"""What the manual says of the lazy API."""

import re

import numpy as np
import pytest
from support.commands import ROOT
from support.jobs import ones, run, sgd

import refflow.lazy as flow
from refflow.lazy.jobs import function_config


def test_every_option_without_effect_is_listed():
    owners = function_config, flow.config, flow.config.collective_boxing, flow.env
    listed = re.findall(r"`(\w+)`", (ROOT / "docs/reference/lazy-compatibility.md").read_text())
    assert {name for owner in owners for name in owner.WITHOUT_EFFECT} <= set(listed)


@pytest.mark.parametrize(
    ("body", "given", "expected"),
    [
        (lambda x: x / 2, np.int32([6]), [3]),
        (flow.math.reduce_variance, np.float32([10000, 10001]), [0.25]),
        (flow.math.reduce_logsumexp, np.float32([100, 100]), [100 + np.log(2)]),
        (flow.nn.logsoftmax, np.float32([[0, 200]]), [[-200, 0]]),
        (lambda x: flow.slice(x, [-2], [2]), np.int32([1, 2, 3]), [2, 3]),
    ],
)
def test_a_listed_difference_gives_the_right_answer(body, given, expected):
    np.testing.assert_allclose(run(body, given), expected, rtol=1e-6)


def test_ctc_has_the_true_gradient_when_a_target_ends_in_the_blank():
    """Every path takes the blank twice, so the surrogate gradient is p - 1 there, and else p."""
    gradients = []

    def body(log_probs, targets, lengths):
        log_probs *= ones("one", 1)
        flow.watch_diff(log_probs, gradients.append)
        sgd(0).minimize(flow.ctc_loss(log_probs, targets, 2 * lengths, lengths, reduction="none"))

    run(
        body, np.log(np.float32([[[0.25, 0.75]]] * 2)), np.int32([[0]]), np.int32([1]), type="train"
    )
    np.testing.assert_allclose(gradients[0].numpy().ravel(), [-0.75, 0.75] * 2, rtol=1e-5)
