import gc
import weakref

import numpy as np
import pytest

from refflow.core import autodiff
from refflow.core.errors import RefflowError
from refflow.ops.elementwise.elementary import exp
from refflow.runtime.host import from_numpy, to_numpy


def leaf(number):
    return autodiff.track(from_numpy(np.float64(number)))


def slope(y, x, **options):
    (gradient,) = autodiff.gradients([(y, from_numpy(1.0))], [x], **options)
    return gradient


def test_a_third_derivative():
    x = leaf(2)
    y = x * x * x * x
    for _ in range(3):
        y = slope(y, x, create_graph=True, keep=True)
    assert to_numpy(y) == 48


def test_a_deep_graph_needs_no_recursion():
    y = x = leaf(1)
    for _ in range(20_000):
        y = y + x
    assert to_numpy(slope(y, x)) == 20_001


def test_an_unused_input_has_no_gradient():
    assert slope(leaf(1) * 2, leaf(1)) is None


def test_a_second_pass_needs_the_graph_kept():
    x = leaf(3)
    y = x * x
    assert to_numpy(slope(y, x, keep=True)) == to_numpy(slope(y, x)) == 6
    with pytest.raises(RefflowError, match="multiply a second time"):
        slope(y, x)


def test_recomputing_keeps_dependent_inputs_apart():
    x = leaf(3)
    inputs = [x, x * 2]
    y = from_numpy(18.0)
    pullback = autodiff.recomputing(lambda a, b: [a * b], inputs)
    autodiff.record_function("product", inputs, [y], pullback)
    assert to_numpy(slope(y, x)) == 12


def test_a_graph_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        y = exp(leaf(1))
        node = weakref.ref(y.node)
        del y
        assert node() is None
    finally:
        gc.enable()
