"""The first gradient after `zero_grad` is kept as it is, and not added to zeros."""

import numpy as np
import pytest

import refflow.eager as flow
from refflow.core.context import using
from refflow.engines.counting import CountingEngine


@pytest.mark.parametrize("is_global", [False, True])
def test_gradients_accumulate_from_zero_in_the_same_tensor(is_global):
    x = flow.ones(6)
    if is_global:
        x = x.to_global(flow.placement("cpu", [0]), flow.sbp.split(0))
    x = flow.nn.Parameter(x)
    optimizer = flow.optim.SGD([x], 0.1)
    x.sum().backward()  # this gradient is a broadcast number too, but not zero
    x.sum().backward()
    held = x.grad
    np.testing.assert_array_equal(held.numpy().copy(), [2] * 6)
    optimizer.zero_grad()
    loss = (x * 3).sum()
    with using(engine=(engine := CountingEngine())):
        loss.backward()
    assert "add" not in engine.names
    x.sum().backward()
    assert x.grad is held
    np.testing.assert_array_equal(held.numpy(), [4] * 6)
